# The agent's image: the static binary and its licences, and nothing else.
#
#   cargo xtask dist
#   docker buildx build --platform linux/arm64 -f deploy/Dockerfile -t npusan:0.1.0 target/dist

FROM scratch AS amd64
COPY npusan-*-x86_64-linux/ /usr/

FROM scratch AS arm64
COPY npusan-*-aarch64-linux/ /usr/

# It names one of the stages above, which have no tag.
# hadolint ignore=DL3006
FROM ${TARGETARCH}
EXPOSE 9466
ENTRYPOINT ["/usr/bin/npusan"]
CMD ["watch"]
