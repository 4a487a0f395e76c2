/* A pluggable allocator for torch_npu that hands out each address once. */
#include <sim_acl.h>

void *allocate(size_t size, int device, aclrtStream stream) {
    void *pointer = NULL;
    aclrtMalloc(&pointer, size + 32, 0);
    return pointer;
}

void release(void *pointer, size_t size, int device, aclrtStream stream) {}
