/* Programs that go beneath ACL, as GE and HIXL do, and what CANN's own libraries do inside a call. */
#include "twins.h"

static HcclComm communicator;
static float *old_pinned;
static _Alignas(4096) float old_registered[1024];

static void set_up(void) {
    HcclRootInfo info;
    void *on_device;
    CHECK(HcclGetRootInfo(&info) || HcclCommInitRootInfo(2, &info, 0, &communicator));
    old_pinned = pin();
    CHECK(aclrtHostRegister(old_registered, sizeof old_registered, 0, &on_device));
}

CASES(an_event_of_libruntime_orders_streams, 2, RACE, RACE) {
    aclrtEvent event = new_event();
    fill(x, a);
    CHECK(rtEventRecord(event, a));
    if (fixed) CHECK(variant ? rtsEventWait(b, event, 0) : rtStreamWaitEvent(b, event));
    fill(x, b);
}

CASE(a_flag_of_libruntime_can_be_awaited_first, RACE) {
    aclrtEvent event = new_event();
    if (fixed) CHECK(rtEventCreateWithFlag(&event, ACL_EVENT_SYNC));
    CHECK(rtStreamWaitEvent(b, event));
    copy(y, x, b);
    fill(x, a);
    CHECK(rtEventRecord(event, a));
}

CASES(a_sync_of_libruntime_orders_the_host, 3, RACE, RACE) {
    aclrtEvent event = new_event();
    fill(x, a);
    CHECK(aclrtRecordEvent(event, a));
    if (fixed && variant == 0) CHECK(rtStreamSynchronizeWithTimeout(a, -1));
    if (fixed && variant == 1) CHECK(rtEventSynchronize(event));
    while (variant == 2 && rtStreamQuery(a) && fixed) {}
    download(x);
}

CASES(work_of_libruntime_is_checked, 2, RACE, RACE) {
    CHECK(variant ? rtMemsetAsync(x, SIZE, 0, SIZE, a) : rtMemcpyAsync(x, SIZE, y, SIZE, D2D, a));
    if (fixed) order(a, b);
    fill(x, b);
}

CASES(a_blocking_call_of_libruntime_waits_for_no_stream, 2, RACE, RACE) {
    fill(x, a);
    if (fixed) CHECK(aclrtSynchronizeStream(a));
    CHECK(variant ? rtMemset(x, SIZE, 0, SIZE) : rtMemcpy(y, SIZE, x, SIZE, D2D));
}

CASES(work_on_a_bound_stream_does_not_run, 2, RACE, RACE) {
    aclmdlRI model;
    CHECK(variant ? aclmdlRIBuildBegin(&model, 0) : rtModelCreate(&model, 0));
    CHECK(variant ? aclmdlRIBindStream(model, a, 0) : rtModelBindStream(model, a, 0));
    if (fixed) fill(x, a);
    CHECK(variant ? aclmdlRIBuildEnd(model, NULL) : rtModelLoadComplete(model));
    if (!fixed) fill(x, a);
    fill(x, b);
}

CASE(a_graph_is_replayed_by_libruntime, RACE) {
    begin_capture(a);
    fill(x, a);
    CHECK(rtModelExecute(end_capture(a), a, 0));
    if (fixed) order(a, b);
    fill(x, b);
}

/* The added stream's work runs at the replay, whose end waits for it. */
CASE(a_stream_is_added_to_a_capture, RACE) {
    aclmdlRI graph;
    int status;
    begin_capture(a);
    CHECK(aclmdlRICaptureGetInfo(a, &status, &graph) || rtStreamAddToModel(b, graph));
    fill(x, b);
    end_capture(a);
    download(x);
    CHECK(aclmdlRIExecuteAsync(graph, a));
    if (fixed) CHECK(aclrtSynchronizeStream(a));
    download(x);
}

CASES(libruntime_gives_a_freed_address_again, 3, FREED, FREED) {
    void *again = x;
    CHECK(aclrtFree(x));
    if (fixed && variant == 0) CHECK(rtMalloc(&again, SIZE, 0, 0));
    if (fixed && variant == 1) CHECK(rtMallocCached(&again, SIZE, 0, 0));
    if (fixed && variant == 2) CHECK(rtsMalloc(&again, SIZE, 0, 0, NULL));
    EXPECT(true, again == x);
    fill(x, a);
}

/* The simulator shares no memory between processes, so this stands in for the import. */
int rtsIpcMemImportByKey(void **pointer, const char *key) {
    *pointer = x;
    return key == NULL;
}

CASE(imported_memory_lands_at_a_freed_address, FREED) {
    void *again;
    x = allocate(2 * SIZE);
    CHECK(aclrtFree(x));
    if (fixed) CHECK(rtsIpcMemImportByKey(&again, "key"));
    fill(x + ITEMS, a);
}

CASE(libruntime_frees_under_pending_work, FREED) {
    void *memory;
    CHECK(rtMalloc(&memory, SIZE, 0, 0));
    fill(memory, a);
    if (fixed) CHECK(aclrtSynchronizeStream(a));
    CHECK(rtFree(memory));
}

CASE(an_old_driver_does_not_sync_for_a_pageable_copy, RACE) {
    static float pageable[ITEMS];
    if (!fixed) setenv("NPUSAN_SIM_OLD_DRIVER", "1", 1);
    fill(x, a);
    CHECK(aclrtMemcpyAsync(pageable, SIZE, y, SIZE, D2H, a));
    fill(x, b);
}

CASES(old_pinned_memory_is_no_reason_for_a_sync, 2, RACE, RACE) {
    fill(x, a);
    CHECK(aclrtMemcpyAsync(variant ? old_registered : old_pinned, SIZE, y, SIZE, D2H, a));
    if (fixed) order(a, b);
    fill(x, b);
}

/* HIXL's transfer: its kernel records the notify, and the host polls a word that is downloaded
 * after that. It then frees the word with no sync. The host's loads are not seen, so that is no
 * finding, and cannot be proved right either. */
CASE(a_transfer_is_polled_in_pinned_memory, WARNING(FREED)) {
    int sim_record_on_device(aclrtNotify, aclrtStream);
    aclrtNotify done;
    volatile uint64_t *flag = (uint64_t *)pin();
    CHECK(sim_set_mode("prompt") || aclrtCreateNotify(&done, 0) || aclrtMemset(x, SIZE, 1, SIZE));
    CHECK(aclrtWaitAndResetNotify(done, a, 0) || sim_record_on_device(done, b));
    CHECK(aclrtMemcpyAsync((void *)flag, 8, x, 8, D2H, a));
    while (!*flag) usleep(100);
    if (fixed) CHECK(aclrtSynchronizeStream(a));
    CHECK(aclrtFreeHost((void *)flag));
}

static void reduce_on_the_ai_cpu(float *buffer, aclrtStream stream) {
    setenv("HCCL_OP_EXPANSION_MODE", "AI_CPU", 1);
    CHECK(HcclAllReduce(buffer, buffer, ITEMS, HCCL_DATA_TYPE_FP32, 0, communicator, stream));
}

/* The later sync of `b` must not hide the race. Variant 1 runs the collective in a graph. */
CASES(ai_cpu_collective_is_followed_by_a_race, 2, RACE, RACE) {
    if (variant) begin_capture(a);
    reduce_on_the_ai_cpu(y, a);
    fill(x, a);
    if (variant) CHECK(aclmdlRIExecuteAsync(end_capture(a), a));
    if (fixed) order(a, b);
    fill(x, b);
    CHECK(aclrtSynchronizeStream(b));
}

/* Both collectives pass through the communicator's own stream, which proves no order. Another rank
 * could order them, so the conflict is a warning. */
CASE(ai_cpu_collectives_do_not_order_their_streams, WARNING(RACE)) {
    fill(x, a);
    reduce_on_the_ai_cpu(y, a);
    reduce_on_the_ai_cpu(z, b);
    if (fixed) order(a, b);
    fill(x, b);
}

static aclrtStream second, running;

/* As an operator does that runs on the vector cores of a second stream, which all of them share. */
static void fork_and_join(void) {
    order(running, second);
    order(second, running);
}

static void run_forking(float *data, aclrtStream stream) {
    running = stream;
    square(data, stream);
}

CASE(operators_that_fork_do_not_order_their_streams, RACE) {
    CHECK(aclrtCreateStream(&second));
    sim_set_run_hook(fork_and_join);
    fill(x, a);
    run_forking(y, a);
    run_forking(z, b);
    if (fixed) order(a, b);
    fill(x, b);
}
