// An exception passes out through each function that is named on the command line, as bad_alloc
// can, and through the creation of a stream from a callback of the program's own. The race after
// that shows that the program is still being checked.
#include <dlfcn.h>

#include <new>
#include <stdexcept>

#include "sim_acl.h"

int main(int count, char **names) {
    aclrtStream a, b, never;
    void *x, *words[64] = {};
    CHECK(aclrtSetDevice(0) || aclrtCreateStream(&a) || aclrtCreateStream(&b));
    CHECK(aclrtMalloc(&x, 64, 0));
    puts("ready");
    fflush(stdout);
    getchar();

    auto refuse = [](aclrtStream, int, void *) { throw std::runtime_error("callback"); };
    CHECK(aclrtRegStreamStateCallback("test", refuse, nullptr));
    try {
        aclrtCreateStream(&never);
    } catch (const std::runtime_error &error) {
        puts(error.what());
    }

    sim_set_call_hook([](const char *) { throw std::bad_alloc(); });
    for (int index = 1; index < count; index++) {
        auto function = reinterpret_cast<int (*)(...)>(dlsym(RTLD_DEFAULT, names[index]));
        try {
            void *any = words;
            function(any, any, any, any, any, any, any, any, any, any);
        } catch (const std::bad_alloc &) {
            puts(names[index]);
        }
    }
    sim_set_call_hook(nullptr);
    CHECK(aclrtMemsetAsync(x, 64, 0, 64, a) || aclrtMemsetAsync(x, 64, 0, 64, b));
    CHECK(aclrtSynchronizeDevice());
}
