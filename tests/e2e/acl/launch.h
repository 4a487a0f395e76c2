/* Launches a kernel of two tensors by any of CANN's functions, packed as Inductor packs them. */
#include <string.h>

#include "sim_acl.h"

/* The first ways are Inductor's; the last ones give no block that the host can read. */
enum { MAX_HIDDEN = 3, INDUCTORS_WAYS = 3, READABLE_WAYS = 13, WAYS = 20, BLOCKS = 8 };

struct kernel {
    const char *name;
    void *binary, *function;
    /* Only its address matters. */
    char stub;
};

static inline void register_kernel(struct kernel *kernel, const char *name) {
    static rtDevBinary_t code;
    char stub_name[64];
    kernel->name = name;
    snprintf(stub_name, sizeof stub_name, "%s_0", name);
    CHECK(rtDevBinaryRegister(&code, &kernel->binary));
    CHECK(rtFunctionRegister(kernel->binary, &kernel->stub, stub_name, name, 0));
    CHECK(aclrtBinaryGetFunction(kernel->binary, name, &kernel->function));
}

static inline void *appended(void *function, char *block, size_t size) {
    void *handle, *parameter;
    CHECK(aclrtKernelArgsInit(function, &handle));
    for (size_t at = 0; at + 8 <= size; at += 8)
        CHECK(aclrtKernelArgsAppend(handle, block + at, 8, &parameter));
    CHECK(aclrtKernelArgsFinalize(handle));
    return handle;
}

static inline void launch_kernel(const struct kernel *kernel, int way, int hidden, void *in,
                                 void *out, aclrtStream stream) {
    struct __attribute__((packed, aligned(8))) {
        void *hidden[MAX_HIDDEN], *in;
        int32_t count;
        float scale;
        void *out;
        int64_t stride;
        int32_t grid[3];
    } all = {.in = in, .count = 64, .scale = 0.5f, .out = out, .stride = 1, .grid = {BLOCKS, 1, 1}};
    /* The cores' sync address, a lock that this kernel has no use for, and a workspace. */
    void *sync;
    CHECK(aclrtGetHardwareSyncAddr(&sync));
    all.hidden[0] = sync, all.hidden[2] = (char *)sync + 4096;
    char *block = (char *)&all + (MAX_HIDDEN - hidden) * sizeof(void *);
    uint32_t size = (char *)&all + offsetof(typeof(all), grid) + sizeof all.grid - block;

    rtArgsEx_t ex = {.args = block, .argsSize = size};
    rtArgsEx_t on_device = {.args = in, .argsSize = size, .isNoNeedH2DCopy = 1};
    dim3 grid = {BLOCKS, 1, 1}, cores = {32, 1, 1};
    rtAicpuArgsEx_t cpu = {.args = block, .argsSize = size};
    void *f = kernel->function, *binary = kernel->binary;
    const void *stub = &kernel->stub;
    int next = 0;
#define WAY(call)                                                                                  \
    if (way == next++) CHECK(call)
    WAY(rtKernelLaunch(stub, BLOCKS, block, size, NULL, stream));
    WAY(rtKernelLaunchWithFlagV2(stub, BLOCKS, &ex, NULL, stream, 0, NULL));
    WAY(aclrtLaunchKernelWithHostArgs(f, BLOCKS, stream, NULL, block, size, NULL, 0));

    WAY(aclrtLaunchSIMTKernelWithHostArgs(f, grid, cores, 0, stream, NULL, block, size, NULL, 0));
    WAY(aclrtLaunchKernelWithConfig(f, BLOCKS, stream, NULL, appended(f, block, size), NULL));
    WAY(rtsLaunchKernelWithConfig(f, BLOCKS, stream, NULL, appended(f, block, size), NULL));
    WAY(rtsLaunchKernelWithHostArgs(f, BLOCKS, stream, NULL, block, size, NULL, 0));
    WAY(rtKernelLaunchWithFlag(stub, BLOCKS, &ex, NULL, stream, 0));
    WAY(rtVectorCoreKernelLaunch(stub, BLOCKS, &ex, NULL, stream, 0, NULL));
    WAY(rtLaunchKernelByFuncHandleV3(f, BLOCKS, &ex, stream, NULL));
    WAY(rtKernelLaunchWithHandle(binary, 0, BLOCKS, &ex, NULL, stream, NULL));
    WAY(rtKernelLaunchWithHandleV2(binary, 0, BLOCKS, &ex, NULL, stream, NULL));
    WAY(rtVectorCoreKernelLaunchWithHandle(binary, 0, BLOCKS, &ex, NULL, stream, NULL));

    WAY(aclrtLaunchKernel(f, BLOCKS, in, size, stream));
    WAY(rtLaunchKernelByFuncHandleV3(f, BLOCKS, &on_device, stream, NULL));
    WAY(aclrtLaunchSIMTKernelWithArgsArray(f, grid, cores, 0, stream, NULL, NULL));
    WAY(aclrtLaunchKernelV2(f, BLOCKS, in, size, NULL, stream));
    WAY(rtsLaunchKernelWithDevArgs(f, BLOCKS, stream, NULL, in, size, NULL));
    WAY(aclrtLaunchKernelWithArgsArray(f, BLOCKS, stream, NULL, NULL));
    WAY(rtAicpuKernelLaunchExWithArgs(0, kernel->name, BLOCKS, &cpu, NULL, stream, 0));
}
