/* Replays a graph of 2,000 operators 10,000 times, with an upload before each and a reader on a
 * second stream after it. It says `ready` three times, and waits for a line each time: before the
 * capture, after 1,000 replays and after the last. */
#include "sim_acl.h"

enum { NODES = 2000, REPLAYS = 10000, EARLY = 1000, BYTES = 256 };

static void pause_here(void) {
    CHECK(aclrtSynchronizeDevice());
    puts("ready");
    fflush(stdout);
    for (int next = 0; next != EOF && next != '\n';) next = getchar();
}

static aclTensor *row(char *rows, int index) {
    int64_t count = BYTES / sizeof(float);
    void *data = rows + index * BYTES;
    return aclCreateTensor(&count, 1, ACL_FLOAT, NULL, 0, ACL_FORMAT_ND, &count, 1, data);
}

static aclmdlRI capture(char *rows, aclrtStream stream) {
    aclmdlRI graph;
    CHECK(aclmdlRICaptureBegin(stream, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL));
    for (int node = 0; node < NODES; node++) {
        uint64_t size;
        aclOpExecutor *executor;
        aclTensor *in = row(rows, node), *out = row(rows, node + 1);
        CHECK(aclnnMulGetWorkspaceSize(in, in, out, &size, &executor));
        CHECK(aclnnMul(NULL, size, executor, stream));
        CHECK(aclDestroyTensor(in) || aclDestroyTensor(out));
    }
    CHECK(aclmdlRICaptureEnd(stream, &graph));
    return graph;
}

int main(void) {
    aclrtStream main, side;
    aclrtEvent done;
    void *rows, *host;
    CHECK(sim_set_mode("noop") || aclrtSetDevice(0));
    CHECK(aclrtCreateStream(&main) || aclrtCreateStream(&side));
    CHECK(aclrtCreateEventExWithFlag(&done, ACL_EVENT_SYNC));
    pause_here();
    CHECK(aclrtMalloc(&rows, (NODES + 1) * BYTES, 0) || aclrtMallocHost(&host, 2 * BYTES));
    aclmdlRI graph = capture(rows, main);
    char *result = (char *)rows + NODES * BYTES, *sampled = (char *)host + BYTES;
    for (int replay = 1; replay <= REPLAYS; replay++) {
        CHECK(aclrtMemcpyAsync(rows, BYTES, host, BYTES, ACL_MEMCPY_HOST_TO_DEVICE, main));
        CHECK(aclmdlRIExecuteAsync(graph, main));
        CHECK(aclrtRecordEvent(done, main) || aclrtStreamWaitEvent(side, done));
        CHECK(aclrtMemcpyAsync(sampled, BYTES, result, BYTES, ACL_MEMCPY_DEVICE_TO_HOST, side));
        CHECK(aclrtRecordEvent(done, side) || aclrtStreamWaitEvent(main, done));
        if (replay == EARLY || replay == REPLAYS) pause_here();
    }
}
