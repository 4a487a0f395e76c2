// An exception passes out through each of libnnopbase's run functions. The race after it shows that
// the program is still being checked.
#include <initializer_list>
#include <stdexcept>

#include "sim_acl.h"

int main() {
    aclrtStream a, b;
    void *x;
    CHECK(aclrtSetDevice(0) || aclrtCreateStream(&a) || aclrtCreateStream(&b));
    CHECK(aclrtMalloc(&x, 64, 0));
    sim_set_run_hook([] { throw std::runtime_error("planted"); });
    puts("ready");
    fflush(stdout);
    getchar();
    for (int round = 0; round < 50; round++) {
        for (auto run : {aclnnAdd, aclnnAddCustom}) {
            try {
                run(nullptr, 0, nullptr, a);
            } catch (const std::runtime_error &error) {
                puts(error.what());
            }
        }
    }
    CHECK(aclrtMemsetAsync(x, 64, 0, 64, a) || aclrtMemsetAsync(x, 64, 0, 64, b));
    CHECK(aclrtSynchronizeDevice());
}
