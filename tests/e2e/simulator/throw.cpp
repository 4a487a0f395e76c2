// Exits with 0 if a C++ exception passes out through both of libnnopbase's run functions.
#include <initializer_list>
#include <stdexcept>

#include "sim_acl.h"

int main() {
    int caught = 0;
    sim_set_run_hook([] { throw std::runtime_error("planted"); });
    for (auto run : {aclnnAdd, aclnnAddCustom}) {
        try {
            run(nullptr, 0, nullptr, nullptr);
        } catch (const std::runtime_error &) {
            caught++;
        }
    }
    return caught != 2;
}
