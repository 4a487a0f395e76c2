// Makes a race with no Python frame in sight. It is built without frame pointers, as a program and
// as a library whose thread runs inside Python.

#include <cstdlib>
#include <thread>
#include <unistd.h>

#include "sim_acl.h"

namespace model {

aclrtStream streams[2];

void check(int status) {
    if (status != 0) abort();
}

template <typename T> [[gnu::noipa]] void fill(void *memory) {
    check(aclrtMemsetAsync(memory, 64, 0, sizeof(T), streams[0]));
}

[[gnu::noipa]] void attend(void *memory) {
    volatile char large[6000];
    large[0] = 1;
    check(aclrtMemsetAsync(memory, 64, large[0], 64, streams[1]));
}

[[gnu::noipa]] void forward(void *memory, int size) {
    auto sized = static_cast<volatile char *>(alloca(size));
    attend(memory);
    sized[0] = 0;
}

// Only the last round races. In the first, npusan unwinds a copy of the stack; by the second, the
// probe has learnt to unwind it itself.
[[gnu::noipa]] void serve(int rounds) {
    aclInit(nullptr);
    check(aclrtSetDevice(0));
    for (auto &stream : streams) check(aclrtCreateStream(&stream));
    for (volatile int left = rounds; left > 0; left = left - 1) {
        void *memory;
        check(aclrtMalloc(&memory, 64, 0));
        fill<float>(memory);
        if (left > 1) check(aclrtSynchronizeStream(streams[0]));
        forward(memory, 100);
        if (left > 1) usleep(500'000);
    }
}

} // namespace model

extern "C" void serve_on_a_thread() { std::thread(model::serve, 1).join(); }

int main(int, char **words) {
    model::serve(atoi(words[1]));
    return 0;
}
