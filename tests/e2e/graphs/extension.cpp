// What Inductor's wrapper and msprobe add to a torch_npu program, for ctypes to call.
#include <functional>
#include <string>

#include "../acl/launch.h"
#include "../acl/probed.h"

namespace at_npu::native {
// libtorch_npu defines this. It puts the call in the task queue, if there is one.
struct OpCommand {
    static void RunOpApiV2(const std::string &name, const std::function<int()> &call, bool sync);
};
} // namespace at_npu::native

extern "C" kernel *load_kernel(const char *name) {
    auto *loaded = new kernel();
    register_kernel(loaded, strdup(name));
    return loaded;
}

extern "C" void launch(kernel *loaded, int way, int hidden, void *in, void *out, aclrtStream stream,
                       bool queued) {
    auto call = [=] { return launch_kernel(loaded, way, hidden, in, out, stream), 0; };
    if (queued) {
        at_npu::native::OpCommand::RunOpApiV2(loaded->name, call, false);
    } else {
        call();
    }
}

extern "C" void save_tensor(void *from) {
    int mode = ACL_MODEL_RI_CAPTURE_MODE_RELAXED;
    float host[16];
    CHECK(aclrtSetDevice(0));
    CHECK(aclmdlRICaptureThreadExchangeMode(&mode));
    CHECK(aclrtMemcpy(host, sizeof host, from, sizeof host, ACL_MEMCPY_DEVICE_TO_HOST));
    CHECK(aclmdlRICaptureThreadExchangeMode(&mode));
}

static const uint32_t unprobed = first_instruction(save_tensor);

extern "C" void await_save_probe() {
    await_probe(save_tensor, unprobed);
}

extern "C" void acl_save(void *from, aclrtStream stream) {
    CHECK(aclrtLaunchHostFunc(stream, save_tensor, from));
}
