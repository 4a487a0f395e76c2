/* A profiler's preloaded library, which defines CANN's names. Built with -O2, one function calls
 * CANN's through a pointer, and the other jumps to it. */
#define _GNU_SOURCE
#include <dlfcn.h>

static int (*record)(void *, void *), (*wait)(void *, void *);
int failed_records;

__attribute__((constructor)) static void find(void) {
    record = dlsym(RTLD_NEXT, "aclrtRecordEvent");
    wait = dlsym(RTLD_NEXT, "aclrtStreamWaitEvent");
}

int aclrtRecordEvent(void *event, void *stream) {
    int status = record(event, stream);
    failed_records += status != 0;
    return status;
}

int aclrtStreamWaitEvent(void *stream, void *event) {
    if (!wait) return 1;
    return wait(stream, event);
}
