// Launches aclnn operators as the extensions of vLLM-Ascend, SGLang and MindSpeed do, for ctypes to
// call. They convert all arguments in one expression, run the first phase on the calling thread,
// and queue the second as a custom handler. No tensor passes through torch_npu's executor cache.
#include <dlfcn.h>

#include <functional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "sim_acl.h"

namespace at_npu::native {
// libtorch_npu defines this class. Only its size is left open here.
class OpCommand {
    alignas(16) char fields[4096];

  public:
    OpCommand();
    ~OpCommand();
    OpCommand &Name(const std::string &name);
    OpCommand &SetCustomHandler(std::function<int()> handler);
    void Run();
};
} // namespace at_npu::native

namespace {

// Each tensor is this many floats, and is absent if its pointer is null.
constexpr int64_t ITEMS = 16, STRIDE = 1;
using Tensor = float *;
using List = std::vector<Tensor>;

template <class Plain> Plain convert(Plain value) {
    return value;
}

aclTensor *convert(Tensor data) {
    return data ? aclCreateTensor(&ITEMS, 1, ACL_FLOAT, &STRIDE, 0, 2, &ITEMS, 1, data) : nullptr;
}

aclTensorList *convert(const List &list) {
    std::vector<aclTensor *> members;
    for (Tensor member : list) members.push_back(convert(member));
    return members.empty() ? nullptr : aclCreateTensorList(members.data(), members.size());
}

void *find(const std::string &name) {
    for (const char *library : {"libcust_opapi.so", "libopapi.so"}) {
        if (void *function = dlsym(dlopen(library, RTLD_LAZY), name.c_str())) return function;
    }
    throw std::runtime_error(name + " is not there");
}

template <class... Arguments> void launch(const char *name, void *stream, Arguments... arguments) {
    uint64_t size = 0;
    aclOpExecutor *executor = nullptr;
    auto converted = std::make_tuple(convert(arguments)..., &size, &executor);
    using First = int (*)(decltype(convert(arguments))..., uint64_t *, aclOpExecutor **);
    auto first = reinterpret_cast<First>(find(std::string(name) + "GetWorkspaceSize"));
    if (std::apply(first, converted) != 0 || size != 0) throw std::runtime_error(name);

    auto second = reinterpret_cast<int (*)(void *, uint64_t, aclOpExecutor *, void *)>(find(name));
    at_npu::native::OpCommand command;
    command.Name(name).SetCustomHandler([=] { return second(nullptr, 0, executor, stream); }).Run();
}

constexpr int64_t ONE = 1;
constexpr void *NO_ARRAY = nullptr;
const char *const TEXT = "";

} // namespace

// Exports `launch_NAME(stream, t)`, where `t` has a pointer for each tensor.
#define OPERATOR(name, ...)                                                                        \
    extern "C" void launch_##name(void *stream, Tensor *t) {                                       \
        launch(#name, stream, __VA_ARGS__);                                                        \
    }

// vLLM-Ascend
OPERATOR(aclnnAddRmsNormBias, t[0], t[1], t[2], t[3], 1e-6, t[4], t[5], t[6])
OPERATOR(aclnnCausalConv1d, t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], ONE, ONE, ONE, t[8])
OPERATOR(aclnnLoadIndexKvCache, t[0], t[1], ONE, t[2], t[3])
OPERATOR(aclnnMoeInitRoutingCustom, t[0], t[1], t[2], t[3], ONE, ONE, ONE, ONE, ONE, true, ONE,
         NO_ARRAY, ONE, t[4], t[5], t[6], t[7])

// SGLang
OPERATOR(aclnnDispatchLayout, t[0], ONE, ONE, ONE, ONE, ONE, 1, 1, t[1], t[2], t[3], t[4], t[5])
OPERATOR(aclnnMoeLowLatencyCombineV2, t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], t[8], t[9],
         t[10], t[11], TEXT, ONE, ONE, ONE, TEXT, ONE, ONE, ONE, ONE, ONE, ONE, ONE, ONE, ONE, TEXT,
         t[12], t[13])

// MindSpeed, which calls CANN's own operators
OPERATOR(aclnnApplyAdamWV2, t[0], t[1], t[2], t[3], t[4], t[5], .1f, .9f, .9f, .1f, .1f, false, false)
OPERATOR(aclnnGroupedMatmulV4, List{t[0]}, List{t[1], t[2]}, List{}, List{}, List{}, List{}, List{},
         List{}, t[3], List{}, List{}, List{}, ONE, ONE, ONE, ONE, List{t[4]}, List{}, List{})
OPERATOR(aclnnMoeTokenUnpermute, t[0], t[1], t[2], false, NO_ARRAY, t[3])

// Those that operators.toml describes
OPERATOR(aclnnAddCustom, t[0], t[1], t[2])
OPERATOR(aclnnMatmulAbftVerify, t[0], t[1], t[2], t[3], t[4])
