// A program without PyTorch. In an mstx range, it makes three launches that throw and five that
// return.
#include <cassert>
#include <cstdio>
#include <stdexcept>

#include "sim_acl.h"

static void square(aclTensor *tensor, aclrtStream stream) {
    uint64_t size;
    aclOpExecutor *executor;
    assert(!aclnnMulGetWorkspaceSize(tensor, tensor, tensor, &size, &executor));
    assert(!aclnnMul(nullptr, size, executor, stream));
}

int main() {
    aclrtStream stream;
    void *data;
    int64_t items = 16, stride = 1;
    assert(!aclInit(nullptr) && !aclrtSetDevice(0) && !aclrtCreateStream(&stream));
    assert(!aclrtMalloc(&data, 64, 0));
    aclTensor *x = aclCreateTensor(&items, 1, ACL_FLOAT, &stride, 0, ACL_FORMAT_ND, &items, 1, data);

    char name[] = "mstx \x1b[2J";
    uint64_t range = mstxRangeStartA(name, stream);
    int caught = 0;
    sim_set_run_hook([] { throw std::runtime_error("planted"); });
    for (int i = 0; i < 3; i++) {
        try {
            square(x, stream);
        } catch (const std::runtime_error &) {
            caught++;
        }
    }
    sim_set_run_hook(nullptr);
    for (int i = 0; i < 5; i++) square(x, stream);
    mstxRangeEnd(range);
    square(x, stream);
    assert(!aclrtSynchronizeStream(stream));
    printf("caught %d\n", caught);
}
