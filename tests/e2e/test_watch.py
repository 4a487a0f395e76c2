"""`npusan watch` on a cgroup of the test's own, a real Prometheus, and the deployment files."""

import http.client
import json
import re
import shutil
import signal
import socket
import subprocess
import urllib.parse
from pathlib import Path

import pytest
import yaml
from observe import PROGRAMS, eventually, line_of
from service import own_cgroup

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
POD = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "POD_NAME": "llm-0", "POD_NAMESPACE": "serving"}


def tool(name):
    assert shutil.which(name), f"{name} is needed"
    return name


def get(port, path, method="GET"):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


@pytest.fixture
def cgroup():
    with own_cgroup() as path:
        yield path


@pytest.fixture
def watch(npusan, start, cgroup):
    """watch(*options) gives the agent, once it is healthy, and its port."""

    def watch(*options, wrapper=()):
        words = [npusan.path, "watch", "--cgroup", cgroup, "--listen", "127.0.0.1:0", *options]
        agent = start([*wrapper, *words])
        errors = eventually(agent.errors, lambda text: re.search("npusan: (attached|error)", text))
        assert "npusan: attached" in errors, errors
        port = int(re.search(r"serving http://127.0.0.1:(\d+)/metrics", errors)[1])
        eventually(lambda: get(port, "/healthz") == (200, "ok\n"))
        return agent, port

    return watch


def start_service(start_torch, cgroup, env=None):
    service = start_torch(PROGRAMS / "service.py", env=env)
    (cgroup / "cgroup.procs").write_text(str(service.pid))
    service.expect()
    return service


def sample(port, pattern):
    """The sum of the samples that match."""
    lines = get(port, "/metrics")[1].splitlines()
    return sum(float(line.rsplit(" ", 1)[1]) for line in lines if re.match(pattern, line))


class Prometheus:
    def __init__(self, start, folder, agent_port):
        job = {"job_name": "npusan", "static_configs": [{"targets": [f"127.0.0.1:{agent_port}"]}]}
        every = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config = {
            "global": every,
            "rule_files": [str(DEPLOY / "alerts.yml")],
            "scrape_configs": [job],
        }
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
        server = start([tool("prometheus"), *options, "--web.listen-address=127.0.0.1:0"])
        log = eventually(server.errors, lambda it: "Server is ready" in it and "Listening on" in it)
        self.port = int(re.search(r'"Listening on" address=127.0.0.1:(\d+)', log)[1])

    def query(self, text):
        status, body = get(self.port, "/api/v1/query?" + urllib.parse.urlencode({"query": text}))
        assert status == 200, body
        return json.loads(body)["data"]["result"]


def test_prometheus_scrapes_a_finding_and_fires_its_alert(
    watch, cgroup, start, start_torch, tmp_path
):
    agent, port = watch()
    prometheus = Prometheus(start, tmp_path, port)
    outsider = start_torch(PROGRAMS / "service.py")
    service = start_service(start_torch, cgroup, {**POD, "ASCEND_RT_VISIBLE_DEVICES": "1"})

    finding = json.loads("{" + agent.expect("{"))
    assert (finding["kind"], finding["pids"]) == ("data_race", [service.pid])
    lines = {access["stack"][0]["line"] for access in finding["accesses"]}
    assert lines == {line_of("service.py", "write"), line_of("service.py", "read")}

    [alert] = eventually(lambda: prometheus.query('ALERTS{alertstate="firing"}'))
    expected = {
        "alertname": "NpusanFinding",
        "kind": "data_race",
        "namespace": "serving",
        "pod_name": "llm-0",
        "id": "1",
    }
    assert expected.items() <= alert["metric"].items()
    assert [it["value"][1] for it in prometheus.query("npusan_processes")] == ["1"]
    assert [it["value"][1] for it in prometheus.query("npusan_max_overhead_ratio")] == ["0.02"]
    eventually(
        lambda: prometheus.query('npusan_sampled_host_seconds_count{name="aclnnMatmul"} > 0')
    )

    for panel in json.loads((DEPLOY / "dashboard.json").read_text())["panels"]:
        query = panel["targets"][0]["expr"].replace("$__rate_interval", "1m")
        query = re.sub(r"\$\w+", ".*", query)
        eventually(lambda query=query: (query, prometheus.query(query)), lambda pair: pair[1])

    page = get(port, "/metrics")[1]
    lint = subprocess.run(
        [tool("promtool"), "check", "metrics"], input=page, text=True, capture_output=True
    )
    assert lint.returncode == 0, lint.stderr
    assert "0x" not in page
    documented = (DEPLOY.parent / "docs/reference/metrics.md").read_text() + (
        DEPLOY / "alerts.yml"
    ).read_text()
    served = set(re.findall(r"# TYPE (\w+)", page))
    assert set(re.findall(r"\b(?:npusan|process)_\w+", documented)) == served

    service.finish()
    eventually(lambda: sample(port, "npusan_processes") == 0)
    assert sample(port, "npusan_findings") == 1
    agent.kill(signal.SIGTERM)
    assert (agent.finish(), agent.status) == ("", 66)
    outsider.finish()
    assert (service.status, outsider.status) == (0, 0)


def test_sampling_is_told_and_operator_names_are_capped(watch, cgroup, start_torch):
    # A process that started after the agent would be watched in full while it warmed up.
    start_service(start_torch, cgroup)
    _, port = watch("--max-overhead", "0.2%", "--max-operator-names", "2")
    eventually(lambda: sample(port, "npusan_unobserved_seconds_total") > 0)
    names = set(re.findall(r'metric="(?:launch|queue)",name="([^"]+)"', get(port, "/metrics")[1]))
    assert len(names) == 3 and "(other)" in names


def test_slow_and_bad_clients_hold_nothing_up(watch, cgroup, start_torch):
    _, port = watch("--max-overhead", "100%")
    start_service(start_torch, cgroup)

    def send(request):
        client = socket.create_connection(("127.0.0.1", port), timeout=60)
        client.sendall(request)
        return client

    stalled = [
        send(request) for request in 40 * [b"", b"GET /met", b"GET /metrics HTTP/1.1\r\n\r\n"]
    ]
    launches = eventually(lambda: sample(port, "npusan_sampled_launches_total"))
    eventually(lambda: sample(port, "npusan_sampled_launches_total") > launches)
    assert stalled[0].recv(1) == b""
    assert send(b"\0\xff\r\n\r\n").recv(100).startswith(b"HTTP/1.1 400 ")
    assert send(b"GET /".ljust(16 * 1024, b"a")).recv(100).startswith(b"HTTP/1.1 431 ")
    assert get(port, "/metrics", "POST")[0] == 405
    assert get(port, "/nothing")[0] == 404
    assert get(port, "/healthz?probe=1", "HEAD") == (200, "")
    assert sample(port, "npusan_lost_records_total") == 0


def test_a_port_in_use_is_refused(npusan, cgroup):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = npusan.call("watch", "--cgroup", cgroup, "--listen", address)
    assert done.returncode == 1 and f"cannot listen on {address}" in done.stderr


def test_the_shipped_capabilities_are_enough_for_another_users_process(watch, cgroup, start_torch):
    _, daemonset = yaml.safe_load_all((DEPLOY / "daemonset.yaml").read_text())
    [container] = daemonset["spec"]["template"]["spec"]["containers"]
    capabilities = container["securityContext"]["capabilities"]["add"]
    unit = (DEPLOY / "npusan.service").read_text()
    assert re.findall(r"CAP_(\w+)", unit) == capabilities

    only = ",".join(["-all", *(f"+{name.lower()}" for name in capabilities)])
    agent, _ = watch(
        wrapper=[tool("setpriv"), "--bounding-set", only, "--inh-caps", "-all", "--no-new-privs"]
    )
    service = start_torch(PROGRAMS / "service.py", 65534)
    service.expect()
    (cgroup / "cgroup.procs").write_text(str(service.pid))
    finding = json.loads("{" + agent.expect("{"))
    assert finding["accesses"][0]["stack"][0]["file"].endswith("service.py")


@pytest.mark.parametrize("words", ["check rules alerts.yml", "test rules alerts.test.yml"])
def test_promtool_accepts_the_rules(words):
    done = subprocess.run(
        [tool("promtool"), *words.split()], cwd=DEPLOY, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
