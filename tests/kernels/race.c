/* A plain ACL program in which one stream copies a tensor that another is still writing.
 *
 * Usage: race bug|fixed [ROUNDS]. It prints its PID after each round. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sim_acl.h"

enum { ELEMENTS = 256, BYTES = ELEMENTS * sizeof(float), WORKSPACE = 1 << 20 };

static void add_one(void *data, void *workspace, aclrtStream stream) {
    int64_t shape = ELEMENTS, stride = 1;
    float value = 1;
    aclTensor *tensor =
        aclCreateTensor(&shape, 1, ACL_FLOAT, &stride, 0, ACL_FORMAT_ND, &shape, 1, data);
    aclScalar *one = aclCreateScalar(&value, ACL_FLOAT);
    uint64_t needed;
    aclOpExecutor *executor;
    CHECK(aclnnInplaceAddsGetWorkspaceSize(tensor, one, one, &needed, &executor));
    CHECK(needed > WORKSPACE);
    CHECK(aclnnInplaceAdds(workspace, needed, executor, stream));
    CHECK(aclDestroyScalar(one));
    CHECK(aclDestroyTensor(tensor));
}

int main(int argc, char **argv) {
    int fixed = argc > 1 && strcmp(argv[1], "fixed") == 0;
    int rounds = argc > 2 ? atoi(argv[2]) : INT32_MAX;
    aclrtStream producer, consumer;
    aclrtEvent written;
    void *source, *copy, *workspace;

    CHECK(aclInit(NULL));
    CHECK(aclrtSetDevice(0));
    CHECK(aclrtCreateStream(&producer));
    CHECK(aclrtCreateStream(&consumer));
    CHECK(aclrtCreateEventExWithFlag(&written, ACL_EVENT_SYNC));
    CHECK(aclrtMalloc(&source, BYTES, ACL_MEM_MALLOC_HUGE_FIRST));
    CHECK(aclrtMalloc(&copy, BYTES, ACL_MEM_MALLOC_HUGE_FIRST));
    CHECK(aclrtMalloc(&workspace, WORKSPACE, ACL_MEM_MALLOC_HUGE_FIRST));

    for (int round = 0; round < rounds; round++) {
        add_one(source, workspace, producer);
        if (fixed) {
            CHECK(aclrtRecordEvent(written, producer));
            CHECK(aclrtStreamWaitEvent(consumer, written));
        }
        CHECK(aclrtMemcpyAsync(copy, BYTES, source, BYTES, ACL_MEMCPY_DEVICE_TO_DEVICE, consumer));
        CHECK(aclrtSynchronizeStream(producer));
        CHECK(aclrtSynchronizeStream(consumer));
        printf("%d\n", getpid());
        fflush(stdout);
        usleep(300 * 1000);
    }
    return 0;
}
