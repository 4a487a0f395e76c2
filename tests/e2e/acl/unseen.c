/* Ways in which a call escapes npusan: `unseen NAME`. None of them has a race. */
#include <setjmp.h>
#include <string.h>

#include "sim_acl.h"

static aclrtStream stream;
static void *x;
static jmp_buf before;

static void fill(void) {
    CHECK(aclrtMemsetAsync(x, 64, 0, 64, stream));
}

static void jump_out(const char *name) {
    (void)name;
    sim_set_call_hook(NULL);
    longjmp(before, 1);
}

static int succeed(void) {
    return 0;
}

int (*volatile implementation)(void) = succeed;

/* Built with -O2, it leaves by a jump through a pointer unless `name` is null. */
__attribute__((noipa)) int aclopExecuteV2(const char *name) {
    return name ? implementation() : 1;
}

/* libms_tools_ext hands each range to the profiler that is loaded, through a pointer. */
__attribute__((noipa)) uint64_t mstxRangeStartA(const char *message, aclrtStream on) {
    return message && on ? ((uint64_t (*)(void))(void (*)(void))implementation)() : 0;
}

/* It is of a release that is yet to come. */
__attribute__((noipa)) int aclrtShuffleAsync(void *memory, aclrtStream on) {
    return !memory || !on;
}

/* A call from here is deeper in the stack than one from `main`, as one inside that call would be. */
__attribute__((noipa)) static void fill_from_deeper(void) {
    volatile char room[256];
    room[0] = 0;
    fill();
    (void)room[0];
}

int main(int count, char **words) {
    const char *name = count > 1 ? words[1] : "";
    CHECK(aclrtSetDevice(0) || aclrtCreateStream(&stream) || aclrtMalloc(&x, 64, 0));
    fill();
    if (!strcmp(name, "longjmp") && !setjmp(before)) {
        sim_set_call_hook(jump_out);
        aclrtMemsetAsync(x, 64, 0, 64, stream);
    }
    if (!strcmp(name, "pointer")) CHECK(aclopExecuteV2("Relu"));
    if (!strcmp(name, "range")) mstxRangeStartA("step", stream);
    if (!strcmp(name, "listed")) CHECK(rtGetDeviceSatStatus(x, 64, stream));
    if (!strcmp(name, "future")) CHECK(aclrtShuffleAsync(x, stream));
    if (!strcmp(name, "model")) {
        aclmdlRI model;
        aclrtStream bound;
        CHECK(aclrtCreateStreamWithConfig(&bound, 0, ACL_STREAM_PERSISTENT));
        CHECK(rtModelCreate(&model, 0) || rtModelBindStream(model, bound, 0));
        CHECK(rtMemsetAsync(x, 64, 0, 64, bound) || rtModelLoadComplete(model));
        CHECK(rtModelExecute(model, stream, 0));
    }
    if (!strcmp(name, "pointer")) fill_from_deeper();
    CHECK(aclrtMemsetAsync(x, 64, 0, 64, stream));
    return aclrtSynchronizeDevice();
}
