/* A plain ACL program that reads a download before it has landed, which only a watchpoint sees.
 *
 * Usage: download bug|fixed. It prints its PID after each round. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "sim_acl.h"

enum { WORDS = 16, BYTES = WORDS * sizeof(uint64_t) };

int main(int argc, char **argv) {
    int fixed = argc > 1 && strcmp(argv[1], "fixed") == 0;
    aclrtStream stream;
    void *device, *host;

    CHECK(aclInit(NULL));
    CHECK(aclrtSetDevice(0));
    CHECK(aclrtCreateStream(&stream));
    CHECK(aclrtMalloc(&device, BYTES, ACL_MEM_MALLOC_HUGE_FIRST));
    CHECK(aclrtMallocHost(&host, BYTES));

    for (;;) {
        CHECK(aclrtMemcpyAsync(host, BYTES, device, BYTES, ACL_MEMCPY_DEVICE_TO_HOST, stream));
        if (fixed) CHECK(aclrtSynchronizeStream(stream));
        for (int index = 0; index < WORDS; index++) (void)((volatile uint64_t *)host)[index];
        CHECK(aclrtSynchronizeStream(stream));
#ifdef __aarch64__
        /* A watchpoint keeps an exclusive store from succeeding until the kernel turns it off. */
        uint64_t value;
        uint32_t failed;
        __asm__ volatile("1: ldxr %0, [%2]; stxr %w1, %0, [%2]; cbnz %w1, 1b"
                         : "=&r"(value), "=&r"(failed)
                         : "r"(host)
                         : "memory");
#endif
        printf("%d\n", getpid());
        fflush(stdout);
        usleep(100 * 1000);
    }
}
