/* What orders work in CANN, and what only seems to. */
#include "twins.h"

static aclrtEvent old_event;
static aclrtNotify old_notify;
/* Every copy of a batch goes from the device to the host. */
static aclrtMemcpyBatchAttr kind = {.from.type = 1};
static size_t first;

static void set_up(void) {
    old_event = new_event();
    CHECK(aclrtCreateNotify(&old_notify, 0));
}

CASE(the_null_stream_orders_nothing, RACE) {
    fill(x, NULL);
    if (fixed) order(NULL, a);
    copy(y, x, a);
}

CASE(the_null_stream_has_a_handle_too, RACE) {
    aclrtStream same;
    CHECK(aclrtCtxGetCurrentDefaultStream(&same));
    fill(x, NULL);
    copy(y, x, fixed ? same : a);
}

CASES(a_blocking_call_waits_for_no_stream, 5, RACE, RACE) {
    float host[ITEMS];
    void *to = host, *from = x;
    size_t size = SIZE;
    fill(x, NULL);
    if (fixed) CHECK(aclrtSynchronizeStream(NULL));
    if (variant == 0) download(x);
    if (variant == 1) CHECK(aclrtMemcpy(x, SIZE, host, SIZE, H2D));
    if (variant == 2) CHECK(aclrtMemset(x, SIZE, 0, SIZE));
    if (variant == 3) CHECK(aclrtMemcpy2d(host, 16, x, 32, 16, 4, D2H));
    if (variant == 4) CHECK(aclrtMemcpyBatch(&to, &size, &from, &size, 1, &kind, &first, 1, NULL));
}

CASES(only_a_pageable_copy_syncs_its_stream, 2, RACE, RACE) {
    float pageable[ITEMS];
    void *to = fixed ? pageable : pin(), *from = y;
    size_t size = SIZE;
    fill(x, a);
    if (variant == 0) CHECK(aclrtMemcpyAsync(to, SIZE, y, SIZE, D2H, a));
    if (variant) CHECK(aclrtMemcpyBatchAsyncV2(&to, &size, &from, &size, 1, &kind, &first, 1, a));
    fill(x, b);
}

CASE(a_pitched_copy_touches_only_its_rows, RACE) {
    CHECK(aclrtMemcpy2dAsync(x, 32, y, 32, 16, 4, D2D, a));
    CHECK(aclrtMemcpy2dAsync(x + (fixed ? 4 : 3), 32, y, 32, 16, 4, D2D, b));
}

CASE(a_pinned_source_is_refilled, REFILL) {
    float *host = pin();
    for (int step = 0; step < 2; step++) {
        if (fixed) CHECK(aclrtSynchronizeStream(a));
        host[0] = step;
        CHECK(aclrtMemcpyAsync(x, SIZE, host, SIZE, H2D, a));
    }
}

CASES(a_sync_that_times_out_proves_nothing, 2, RACE, RACE) {
    int limit = fixed ? -1 : 1;
    CHECK(sim_set_stream_delay(a, fixed ? 0 : 2000000));
    fill(x, a);
    CHECK(aclrtRecordEvent(old_event, a));
    if (variant == 0) EXPECT(fixed ? 0 : 507046, aclrtSynchronizeStreamWithTimeout(a, limit));
    if (variant == 1) EXPECT(fixed ? 0 : 507047, aclrtSynchronizeEventWithTimeout(old_event, limit));
    fill(x, b);
    CHECK(aclrtDestroyStreamForce(a));
}

CASE(a_sync_that_fails_proves_nothing, RACE) {
    sim_set_fault("aclrtMemcpyAsync");
    copy(y, z, a);
    fill(x, a);
    EXPECT(507015, aclrtSynchronizeStream(a));
    if (fixed) CHECK(aclrtSynchronizeStream(a));
    fill(x, b);
}

CASE(a_wait_that_fails_orders_nothing, RACE) {
    aclrtEvent event;
    CHECK(aclrtCreateEventExWithFlag(&event, fixed ? ACL_EVENT_SYNC : ACL_EVENT_TIME_LINE));
    fill(x, a);
    CHECK(aclrtRecordEvent(event, a));
    EXPECT(fixed ? 0 : 207000, aclrtStreamWaitEvent(b, event));
    fill(x, b);
}

static bool is_done(aclrtEvent event) {
    int status;
    if (variant == 0) CHECK(aclrtStreamQuery(a, &status));
    if (variant == 1) CHECK(aclrtQueryEventStatus(event, &status));
    if (variant == 2) CHECK(aclrtQueryEvent(event, &status));
    if (variant == 3) CHECK(aclrtQueryEventWaitStatus(event, &status));
    return status == (variant == 1);
}

CASES(only_a_query_that_says_done_is_a_sync, 4, RACE, RACE) {
    aclrtEvent event;
    CHECK(aclrtCreateEvent(&event));
    fill(x, a);
    CHECK(aclrtRecordEvent(event, a));
    CHECK(aclrtStreamWaitEvent(b, event));
    EXPECT(false, is_done(event));
    while (fixed && !is_done(event)) {}
    download(x);
}

CASE(the_wait_status_is_no_sync_unless_a_stream_has_waited, RACE) {
    int status;
    aclrtEvent event = new_event();
    fill(x, a);
    CHECK(aclrtRecordEvent(event, a));
    if (fixed) CHECK(aclrtStreamWaitEvent(b, event));
    do CHECK(aclrtQueryEventWaitStatus(event, &status));
    while (status);
    download(x);
}

CASE(a_sync_can_be_made_in_libruntime, RACE) {
    int rtStreamSynchronize(aclrtStream);
    fill(x, a);
    CHECK(rtStreamSynchronize(fixed ? a : b));
    download(x);
}

CASE(a_device_sync_covers_one_context, RACE) {
    aclrtContext first, second;
    aclrtStream stream;
    CHECK(aclrtCreateContext(&first, 0));
    CHECK(aclrtCreateStream(&stream));
    fill(x, stream);
    CHECK(aclrtCreateContext(&second, 0));
    if (fixed) CHECK(aclrtSetCurrentContext(first));
    CHECK(aclrtSynchronizeDevice());
    download(x);
}

CASE(each_context_has_its_own_null_stream, RACE) {
    aclrtContext first, second;
    CHECK(aclrtCreateContext(&first, 0));
    fill(x, NULL);
    CHECK(aclrtCreateContext(&second, 0));
    if (fixed) CHECK(aclrtSetCurrentContext(first));
    fill(x, NULL);
}

CASE(destroying_a_context_waits_for_its_own_work, RACE) {
    aclrtContext first, second;
    CHECK(aclrtCreateContext(&first, 0));
    fill(x, NULL);
    CHECK(aclrtCreateContext(&second, 0));
    CHECK(aclrtDestroyContext(fixed ? first : second));
    CHECK(aclrtSetDevice(0));
    download(x);
}

CASE(a_sync_skips_a_device_only_stream, RACE) {
    aclrtStream stream;
    CHECK(aclrtCreateStreamWithConfig(&stream, 0, fixed ? 0 : ACL_STREAM_DEVICE_USE_ONLY));
    fill(x, stream);
    CHECK(aclrtSynchronizeStream(stream));
    CHECK(aclrtSynchronizeDevice());
    download(x);
}

CASE(only_the_plain_destroy_waits, RACE) {
    fill(x, a);
    CHECK(fixed ? aclrtDestroyStream(a) : aclrtDestroyStreamForce(a));
    download(x);
}

/* An Ex event and a plain one. */
CASES(a_wait_binds_to_the_latest_record, 2, RACE, RACE) {
    aclrtEvent event = old_event;
    if (variant) CHECK(aclrtCreateEvent(&event));
    CHECK(aclrtRecordEvent(event, a));
    if (!fixed) CHECK(aclrtStreamWaitEvent(b, event));
    fill(x, a);
    CHECK(aclrtRecordEvent(event, a));
    if (fixed) CHECK(aclrtStreamWaitEventWithTimeout(b, event, 0));
    copy(y, x, b);
}

CASE(only_a_flag_can_be_awaited_before_its_record, RACE) {
    aclrtEvent event = new_event();
    if (fixed) CHECK(aclrtCreateEventWithFlag(&event, ACL_EVENT_SYNC));
    CHECK(aclrtStreamWaitEvent(b, event));
    copy(y, x, b);
    fill(x, a);
    CHECK(aclrtRecordEvent(event, a));
}

CASE(a_flag_stays_set_until_it_is_reset, RACE) {
    aclrtEvent flag;
    CHECK(aclrtCreateEventWithFlag(&flag, ACL_EVENT_SYNC));
    for (int round = 0; round < 2; round++) {
        fill(x, a);
        CHECK(aclrtRecordEvent(flag, a));
        CHECK(aclrtStreamWaitEvent(b, flag));
        if (fixed) CHECK(aclrtResetEvent(flag, b));
        copy(y, x, b);
        CHECK(aclrtSynchronizeDevice());
    }
}

CASE(a_notify_releases_one_wait, RACE) {
    aclrtNotify notify;
    CHECK(aclrtCreateNotify(&notify, 0));
    CHECK(aclrtWaitAndResetNotify(notify, b, 0));
    if (fixed) CHECK(aclrtWaitAndResetNotify(notify, b, 0));
    copy(y, x, b);
    CHECK(aclrtRecordNotify(notify, a));
    fill(x, a);
    CHECK(aclrtRecordNotify(notify, a));
}

CASE(an_old_notify_can_be_awaited_first, RACE) {
    if (fixed) CHECK(aclrtWaitAndResetNotify(old_notify, b, 0));
    copy(y, x, b);
    fill(x, a);
    CHECK(aclrtRecordNotify(old_notify, a));
}

/* After an attach, the value may already have been there. */
CASES(a_value_wait_follows_the_write_that_ends_it, 1, RACE, WARNING(RACE)) {
    CHECK(aclrtValueWait(z, fixed ? 2 : 1, ACL_STREAM_WAIT_VALUE_GEQ, b));
    copy(y, x, b);
    CHECK(aclrtValueWrite(z, 1, 0, a));
    fill(x, a);
    CHECK(aclrtValueWrite(z, 2, 0, a));
}

static void *download_on_a_thread(void *unused) {
    CHECK(aclrtSetDevice(0));
    CHECK(aclrtSynchronizeStream(fixed ? a : b));
    download(x);
    return unused;
}

CASE(another_thread_syncs_the_wrong_stream, RACE) {
    pthread_t thread;
    fill(x, a);
    CHECK(pthread_create(&thread, NULL, download_on_a_thread, NULL));
    CHECK(pthread_join(thread, NULL));
}

static aclrtEvent ipc_event(void) {
    aclrtEvent event;
    setenv("NPUSAN_SIM_IPC_EVENTS", "1", 1);
    CHECK(aclrtCreateEventExWithFlag(&event, 0x40));
    return event;
}

CASE(an_ipc_event_that_is_kept_is_an_ordinary_one, RACE) {
    aclrtEvent event = ipc_event();
    fill(x, a);
    if (fixed) CHECK(aclrtRecordEvent(event, a));
    CHECK(aclrtStreamWaitEvent(b, event));
    fill(x, b);
}

CASE(another_process_may_record_an_exported_event, WARNING(RACE)) {
    char key[64];
    aclrtEvent event = ipc_event();
    if (fixed) fill(x, a);
    CHECK(aclrtRecordEvent(event, a));
    if (!fixed) fill(x, a);
    CHECK(aclrtIpcGetEventHandle(event, key));
    CHECK(aclrtStreamWaitEvent(b, event));
    fill(x, b);
}
