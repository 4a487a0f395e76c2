// Makes races with no Python frame in sight. It is built without frame pointers, as a program and
// as a library whose thread runs inside Python.

#include <cstddef>
#include <cstdlib>
#include <thread>
#include <unistd.h>

extern "C" {
int aclInit(const char *);
int aclrtSetDevice(int);
int aclrtCreateStream(void **);
int aclrtMalloc(void **, size_t, int);
int aclrtMemsetAsync(void *, size_t, int, size_t, void *);
}

namespace model {

void *streams[2];

void check(int status) {
    if (status != 0) abort();
}

// Each ROUND is a function of its own, so each round is a finding of its own.
template <int ROUND> [[gnu::noipa]] void fill(void *memory) {
    check(aclrtMemsetAsync(memory, 64, ROUND, 64, streams[0]));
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

[[gnu::noipa]] void serve() {
    aclInit(nullptr);
    check(aclrtSetDevice(0));
    for (auto &stream : streams) check(aclrtCreateStream(&stream));
    void (*volatile rounds[])(void *) = {fill<0>, fill<1>};
#pragma GCC unroll 1
    for (auto &round : rounds) {
        void *memory;
        check(aclrtMalloc(&memory, 64, 0));
        round(memory);
        forward(memory, 100);
        // By the second round the probe has learnt to unwind this stack itself.
        usleep(300'000);
    }
}

} // namespace model

extern "C" void serve_on_a_thread() { std::thread(model::serve).join(); }

int main() {
    model::serve();
    return 0;
}
