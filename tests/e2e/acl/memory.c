/* The runtime frees at once, and waits for nothing. */
#include "twins.h"

static void set_up(void) {}

CASES(a_buffer_is_freed_under_pending_work, 4, FREED, FREED) {
    copy(y, x, a);
    if (fixed && variant == 0) CHECK(aclrtSynchronizeStream(a));
    if (fixed && variant == 1) CHECK(aclrtDestroyStream(a));
    if (fixed && variant == 2) CHECK(aclrtStreamAbort(a) || aclrtDestroyStreamForce(a));
    CHECK(fixed && variant == 3 ? aclrtFreeWithDevSync(x) : aclrtFree(x));
}

CASE(a_pinned_buffer_is_freed_under_its_download, FREED) {
    float *host = pin();
    CHECK(aclrtMemcpyAsync(host, SIZE, x, SIZE, D2H, a));
    CHECK(fixed ? aclrtFreeHostWithDevSync(host) : aclrtFreeHost(host));
}

CASE(registered_memory_is_unpinned_under_its_upload, FREED) {
    static _Alignas(4096) float host[1024];
    void *on_device;
    CHECK(aclrtHostRegister(host, sizeof host, 0, &on_device));
    CHECK(aclrtMemcpyAsync(x, SIZE, host + ITEMS, SIZE, H2D, a));
    if (fixed) CHECK(aclrtSynchronizeStream(a));
    CHECK(aclrtHostUnregister(host));
}

CASE(memory_is_unmapped_under_pending_work, FREED) {
    enum { PAGE = 2 << 20 };
    void *range, *physical;
    uint64_t properties[8] = {0};
    CHECK(aclrtReserveMemAddress(&range, PAGE, 0, NULL, 0));
    CHECK(aclrtMallocPhysical(&physical, PAGE, properties, 0));
    CHECK(aclrtMapMem(range, PAGE, 0, physical, 0));
    fill((char *)range + SIZE, a);
    if (fixed) CHECK(aclrtSynchronizeStream(a));
    CHECK(aclrtUnmapMem(range));
}

/* The same address comes back from aclrtMalloc, or from a pool. */
CASES(freed_memory_is_used, 2, FREED, FREED) {
    void *pool, *again;
    CHECK(aclrtMemPoolCreate(&pool, NULL));
    CHECK(aclrtFree(x));
    if (fixed) {
        if (variant == 0) CHECK(aclrtMalloc(&again, SIZE, 0));
        if (variant == 1) CHECK(aclrtMemPoolMallocAsync(&again, SIZE, pool, a));
        EXPECT(true, again == x);
    }
    fill(x, a);
}

CASE(a_graph_outlives_its_memory, FREED) {
    begin_capture(a);
    copy(y, x, a);
    aclmdlRI graph = end_capture(a);
    CHECK(aclrtFree(fixed ? z : x));
    CHECK(aclmdlRIExecuteAsync(graph, a));
}

CASE(destroying_a_graph_waits_for_its_replays, FREED) {
    begin_capture(a);
    fill(x, a);
    aclmdlRI graph = end_capture(a);
    CHECK(aclmdlRIExecuteAsync(graph, b));
    if (fixed) CHECK(aclmdlRIDestroy(graph));
    CHECK(aclrtFree(x));
}

CASES(words_are_filled_and_reduced, 4, RACE, RACE) {
    enum { SUM = ACL_RT_MEMCPY_SDMA_AUTOMATIC_SUM, WORDS = 8 };
    /* The bug touches the last word that the call does, and its twin the word after. */
    CHECK(aclrtMemsetAsync(x + WORDS - !fixed, 4, 0, 4, b));
    if (variant == 0) CHECK(aclrtMemsetD32(x, SIZE, 1, WORDS));
    if (variant == 1) CHECK(aclrtMemsetD32Async(x, SIZE, 1, WORDS, a));
    if (variant == 2) CHECK(aclrtReduceAsync(x, y, 4 * WORDS, SUM, ACL_FLOAT, a, NULL));
    if (variant == 3) CHECK(aclrtReduceAsync(y, x, 4 * WORDS, SUM, ACL_FLOAT, a, NULL));
}
