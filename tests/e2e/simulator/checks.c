/* Checks of the simulator through CANN's C interface: `checks NAME`; with no name, lists them.
 * Most run in at-sync mode, where what has and has not run is exact. */
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "sim_acl.h"

enum { SIZE = 16, D2D = ACL_MEMCPY_DEVICE_TO_DEVICE, D2H = ACL_MEMCPY_DEVICE_TO_HOST };

static aclrtStream a, b;
static float *x, *y;
static void *binary, *bump_function;
static const char bump_stub;

static float *allocate(void) {
    void *pointer;
    CHECK(aclrtMalloc(&pointer, SIZE, 0));
    return pointer;
}

static float peek(const float *device) {
    float value;
    CHECK(aclrtMemcpy(&value, sizeof value, device, sizeof value, D2H));
    return value;
}

static int bump_body(const void *args, size_t size) {
    if (size) **(float *const *)args += 1;
    return 0;
}

static void bump(float *target, aclrtStream stream) {
    CHECK(rtKernelLaunch(&bump_stub, 1, &target, sizeof target, NULL, stream));
}

static void copy(float *to, const float *from, aclrtStream stream) {
    CHECK(aclrtMemcpyAsync(to, SIZE, from, SIZE, D2D, stream));
}

static int is_done(aclrtEvent event) {
    int status;
    CHECK(aclrtQueryEventStatus(event, &status));
    return status;
}

static aclrtEvent event_ex(void) {
    aclrtEvent event;
    CHECK(aclrtCreateEventExWithFlag(&event, ACL_EVENT_SYNC));
    return event;
}

static void order(aclrtStream first, aclrtStream second) {
    aclrtEvent event = event_ex();
    CHECK(aclrtRecordEvent(event, first));
    CHECK(aclrtStreamWaitEvent(second, event));
    CHECK(aclrtDestroyEvent(event));
}

static aclTensor *tensor(float *data) {
    int64_t count = SIZE / sizeof *data;
    return aclCreateTensor(&count, 1, ACL_FLOAT, NULL, 0, ACL_FORMAT_ND, &count, 1, data);
}

static long long micros(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static void a_sync_runs_only_what_it_covers(void) {
    bump(x, a), bump(y, b), bump(y, NULL);
    EXPECT(0, peek(x));
    CHECK(aclrtSynchronizeStream(a));
    EXPECT(1, peek(x));
    EXPECT(0, peek(y));
    CHECK(aclrtSynchronizeStream(NULL));
    EXPECT(1, peek(y));
    CHECK(aclrtSynchronizeDevice());
    EXPECT(2, peek(y));
}

static void a_wait_binds_to_the_latest_record(void) {
    aclrtEvent event = event_ex();
    EXPECT(1, is_done(event));
    CHECK(aclrtStreamWaitEvent(b, event));
    bump(x, a);
    CHECK(aclrtRecordEvent(event, a));
    CHECK(aclrtStreamWaitEvent(b, event));
    bump(x, a);
    CHECK(aclrtRecordEvent(event, a));
    CHECK(aclrtSynchronizeStream(b));
    EXPECT(1, peek(x));
    EXPECT(0, is_done(event));
    while (!is_done(event)) {}
    EXPECT(2, peek(x));
    EXPECT(207000, aclrtResetEvent(event, a));
}

static void a_flag_event_holds_a_wait_that_came_first(void) {
    aclrtEvent event;
    CHECK(aclrtCreateEventWithFlag(&event, ACL_EVENT_SYNC));
    EXPECT(0, is_done(event));
    for (int round = 1; round <= 2; round++) {
        CHECK(aclrtStreamWaitEvent(b, event));
        copy(y, x, b);
        CHECK(aclrtResetEvent(event, b));
        EXPECT(507046, aclrtSynchronizeStreamWithTimeout(b, 5));
        bump(x, a);
        CHECK(aclrtRecordEvent(event, a));
        CHECK(aclrtSynchronizeStream(b));
        EXPECT(round, peek(y));
    }
}

static void some_waits_are_refused(void) {
    aclrtEvent plain, timer;
    CHECK(aclrtCreateEvent(&plain));
    EXPECT(0, is_done(plain));
    EXPECT(107000, aclrtStreamWaitEvent(a, plain));
    CHECK(aclrtRecordEvent(plain, b));
    CHECK(aclrtStreamWaitEvent(a, plain));
    CHECK(aclrtCreateEventExWithFlag(&timer, ACL_EVENT_TIME_LINE));
    EXPECT(207000, aclrtStreamWaitEvent(a, timer));
}

static void a_notify_releases_one_wait(void) {
    aclrtNotify notify;
    CHECK(aclrtCreateNotify(&notify, 0));
    for (int round = 0; round < 2; round++) {
        CHECK(aclrtWaitAndResetNotify(notify, b, 0));
        bump(x, b);
    }
    CHECK(aclrtRecordNotify(notify, a));
    EXPECT(507046, aclrtSynchronizeStreamWithTimeout(b, 5));
    while (peek(x) == 0) {}
    EXPECT(1, peek(x));
    CHECK(aclrtRecordNotify(notify, a));
    CHECK(aclrtSynchronizeStream(b));
    EXPECT(2, peek(x));
}

static void a_value_wait_holds_until_the_write(void) {
    float *flag = allocate();
    CHECK(aclrtValueWait(flag, 7, ACL_STREAM_WAIT_VALUE_EQ, b));
    copy(y, x, b);
    bump(x, a);
    CHECK(aclrtValueWrite(flag, 7, 0, a));
    bump(x, a);
    CHECK(aclrtSynchronizeStream(b));
    EXPECT(1, peek(y));
    EXPECT(1, peek(x));
}

static void only_a_pageable_copy_syncs_its_stream(void) {
    float pageable = 0, *pinned;
    CHECK(aclrtMallocHost((void **)&pinned, SIZE));
    bump(x, a);
    CHECK(aclrtMemcpyAsync(pinned, SIZE, x, SIZE, D2H, a));
    EXPECT(0, *pinned);
    CHECK(aclrtMemcpyAsync(&pageable, 4, x, 4, D2H, a));
    EXPECT(1, pageable);
    EXPECT(1, *pinned);
}

static void copies_take_rows_and_batches(void) {
    CHECK(aclrtMemsetAsync(x, SIZE, 1, SIZE, a));
    CHECK(aclrtMemcpy2dAsync(y, 8, x, 4, 2, 2, D2D, a));
    void *to[] = {(char *)y + 15}, *from[] = {x};
    size_t sizes[] = {1};
    size_t first = 0;
    aclrtMemcpyBatchAttr attributes = {.to.type = 1, .from.type = 1};
    EXPECT(107000, aclrtMemcpyBatchAsyncV2(to, sizes, from, sizes, 1, NULL, NULL, 0, a));
    CHECK(aclrtMemcpyBatchAsyncV2(to, sizes, from, sizes, 1, &attributes, &first, 1, a));
    char got[SIZE];
    CHECK(aclrtMemcpyAsync(got, SIZE, y, SIZE, D2H, a));
    CHECK(memcmp(got, "\1\1\0\0\0\0\0\0\1\1\0\0\0\0\0\1", SIZE));
    EXPECT(107000, aclrtMemcpy(y, 4, x, 8, D2D));
}

static void a_device_sync_covers_one_context(void) {
    aclrtStream special;
    CHECK(aclrtCreateStreamWithConfig(&special, 0, ACL_STREAM_DEVICE_USE_ONLY));
    bump(x, a), bump(y, special);
    CHECK(aclrtSetDevice(1));
    CHECK(aclrtSynchronizeDevice());
    EXPECT(0, peek(x));
    EXPECT(107003, aclrtRecordEvent(event_ex(), a));
    EXPECT(107001, aclrtSetDevice(2));
    CHECK(aclrtSetDevice(0));
    CHECK(aclrtSynchronizeDevice());
    CHECK(aclrtSynchronizeStream(special));
    EXPECT(1, peek(x));
    EXPECT(0, peek(y));
}

static void only_the_plain_destroy_waits(void) {
    bump(x, a), bump(y, b);
    CHECK(aclrtDestroyStream(a));
    CHECK(aclrtDestroyStreamForce(b));
    CHECK(aclrtSynchronizeDevice());
    EXPECT(1, peek(x));
    EXPECT(0, peek(y));
}

static void pending_work_outlives_its_memory(void) {
    bump(x, a);
    CHECK(aclrtFree(x));
    EXPECT(107000, aclrtFree(x));
    EXPECT(1, allocate() == x);
    CHECK(aclrtSynchronizeStream(a));
    EXPECT(1, peek(x));
    void *huge;
    sim_set_memory(1);
    EXPECT(207001, aclrtMalloc(&huge, 1 << 20, 0));
}

static void a_fault_shows_at_the_next_sync(void) {
    CHECK(aclrtSetStreamFailureMode(a, 1));
    bump(x, a);
    sim_set_fault("bump");
    bump(x, a), bump(x, a);
    CHECK(aclrtSynchronizeStream(b));
    EXPECT(507015, aclrtSynchronizeStream(a));
    EXPECT(1, peek(x));
}

static void delays_hold_the_device_or_the_host(void) {
    aclrtEvent start = event_ex(), end = event_ex();
    CHECK(sim_set_mode("prompt"));
    CHECK(sim_set_stream_delay(b, 60000000));
    sim_set_delay("bump", 20000);
    bump(y, b);
    CHECK(aclrtRecordEvent(start, a));
    bump(x, a);
    CHECK(aclrtRecordEvent(end, a));
    CHECK(aclrtSynchronizeEvent(end));
    float millis;
    CHECK(aclrtEventElapsedTime(&millis, start, end));
    EXPECT(1, millis >= 19.9);
    EXPECT(0, peek(y));

    sim_set_host_delay("aclrtSynchronizeStream", 20000);
    long long before = micros(CLOCK_MONOTONIC), spent = micros(CLOCK_PROCESS_CPUTIME_ID);
    CHECK(aclrtSynchronizeStreamWithTimeout(a, -1));
    EXPECT(1, micros(CLOCK_MONOTONIC) - before >= 20000);
    /* Neither the sleep nor the delayed stream spins. */
    EXPECT(1, micros(CLOCK_PROCESS_CPUTIME_ID) - spent < 10000);
}

static void noop_mode_drops_kernels(void) {
    CHECK(sim_set_mode("noop"));
    bump(x, a);
    CHECK(aclrtMemsetAsync(y, SIZE, 0x40, SIZE, a));
    CHECK(aclrtSynchronizeStream(a));
    EXPECT(0, peek(x));
    EXPECT(3, peek(y));
}

static void a_graph_runs_at_each_replay(void) {
    aclmdlRI graph;
    CHECK(sim_set_stream_delay(b, 2000));
    CHECK(aclmdlRICaptureBegin(a, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL));
    order(a, b);
    bump(x, b);
    order(b, a);
    copy(y, x, a);
    EXPECT(107027, aclrtSynchronizeStream(b));
    EXPECT(107030, aclrtMemset(x, SIZE, 0, SIZE));
    CHECK(aclmdlRICaptureEnd(a, &graph));
    CHECK(aclrtSynchronizeDevice());
    EXPECT(0, peek(x));
    EXPECT(107000, aclmdlRIExecute(graph, -1));
    for (int round = 0; round < 3; round++) CHECK(aclmdlRIExecuteAsync(graph, a));
    CHECK(aclmdlRIDestroy(graph));
    EXPECT(3, peek(y));
}

static void a_replay_on_the_null_stream_crashes(void) {
    aclmdlRI graph;
    int status;
    CHECK(aclmdlRICaptureBegin(a, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL));
    CHECK(aclmdlRICaptureEnd(a, &graph));
    if (fork() == 0) exit(aclmdlRIExecuteAsync(graph, NULL));
    wait(&status);
    EXPECT(SIGABRT, WTERMSIG(status));
}

static void a_built_model_runs_when_it_is_executed(void) {
    aclmdlRI model;
    CHECK(aclmdlRIBuildBegin(&model, 0) || aclmdlRIBindStream(model, a, 0));
    bump(x, a);
    CHECK(aclmdlRIBuildEnd(model, NULL) || aclrtSynchronizeDevice());
    EXPECT(0, peek(x));
    CHECK(aclmdlRIExecute(model, -1));
    EXPECT(1, peek(x));
}

static void the_wait_status_says_nothing_of_the_record(void) {
    int status;
    aclrtEvent event = event_ex();
    bump(x, a);
    CHECK(aclrtRecordEvent(event, a) || aclrtQueryEventWaitStatus(event, &status));
    EXPECT(0, status || peek(x));
    CHECK(aclrtStreamWaitEvent(b, event) || aclrtQueryEventWaitStatus(event, &status));
    EXPECT(1, status);
}

static void a_capture_must_be_joined_and_closed_off(void) {
    aclmdlRI graph;
    aclrtEvent outside = event_ex();
    CHECK(aclrtRecordEvent(outside, b));
    EXPECT(207000, aclmdlRICaptureBegin(NULL, ACL_MODEL_RI_CAPTURE_MODE_RELAXED));
    CHECK(aclmdlRICaptureBegin(a, ACL_MODEL_RI_CAPTURE_MODE_RELAXED));
    CHECK(aclrtMemset(x, SIZE, 0, SIZE));
    EXPECT(107024, aclrtStreamWaitEvent(a, outside));
    order(a, b);
    bump(x, b);
    EXPECT(107025, aclmdlRICaptureEnd(a, &graph));
}

static void an_update_overtakes_a_gated_replay(void) {
    aclmdlRI graph;
    aclrtTaskGrp group;
    aclrtEvent gate;
    CHECK(sim_set_mode("prompt"));
    CHECK(aclrtCreateEventWithFlag(&gate, ACL_EVENT_EXTERNAL));
    CHECK(aclmdlRICaptureBegin(a, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL));
    CHECK(aclrtStreamWaitEvent(a, gate));
    CHECK(aclrtResetEvent(gate, a));
    CHECK(aclmdlRICaptureTaskGrpBegin(a));
    EXPECT(507009, aclrtMemsetAsync(x, SIZE, 0, SIZE, a));
    bump(x, a);
    CHECK(aclmdlRICaptureTaskGrpEnd(a, &group));
    CHECK(aclmdlRICaptureEnd(a, &graph));
    CHECK(aclmdlRIExecuteAsync(graph, a));
    CHECK(aclmdlRICaptureTaskUpdateBegin(b, group));
    bump(y, b);
    CHECK(aclmdlRICaptureTaskUpdateEnd(b));
    CHECK(aclrtRecordEvent(gate, b));
    CHECK(aclrtSynchronizeDevice());
    EXPECT(0, peek(x));
    EXPECT(1, peek(y));
}

static pthread_t caller;
static pthread_barrier_t subscribed;

static void add_up(void *total) {
    static _Thread_local bool has_context;
    if (!has_context) EXPECT(107002, aclrtMemcpy(total, sizeof(float), x, sizeof(float), D2H));
    CHECK(aclrtSetDevice(0));
    has_context = true;
    caller = pthread_self();
    *(float *)total += peek(x);
}

static void *process_reports(void *count) {
    pthread_barrier_wait(&subscribed);
    for (intptr_t left = (intptr_t)count; left; left--) CHECK(aclrtProcessReport(-1));
    EXPECT(507012, aclrtProcessReport(1));
    return NULL;
}

static void host_functions_run_in_order_at_each_replay(void) {
    float by_runtime = 0, by_subscriber = 0;
    aclmdlRI graph;
    pthread_t thread;
    EXPECT(107015, aclrtLaunchCallback(add_up, &by_subscriber, ACL_CALLBACK_BLOCK, a));
    EXPECT(107012, aclrtProcessReport(1));
    CHECK(pthread_barrier_init(&subscribed, NULL, 2));
    CHECK(pthread_create(&thread, NULL, process_reports, (void *)3));
    CHECK(aclrtSubscribeReport(thread, a));
    pthread_barrier_wait(&subscribed);
    CHECK(aclmdlRICaptureBegin(a, ACL_MODEL_RI_CAPTURE_MODE_RELAXED));
    bump(x, a);
    CHECK(aclrtLaunchHostFunc(a, add_up, &by_runtime));
    bump(x, a);
    CHECK(aclrtLaunchCallback(add_up, &by_subscriber, ACL_CALLBACK_BLOCK, a));
    CHECK(aclmdlRICaptureEnd(a, &graph));
    for (int round = 0; round < 3; round++) CHECK(aclmdlRIExecuteAsync(graph, b));
    CHECK(aclrtSynchronizeStream(b));
    EXPECT(1 + 3 + 5, by_runtime);
    EXPECT(2 + 4 + 6, by_subscriber);
    EXPECT(1, caller == thread);
    CHECK(pthread_join(thread, NULL));
}

static void every_raw_launch_reaches_its_kernel(void) {
    rtArgsEx_t ex = {.args = &x, .argsSize = sizeof x};
    rtAicpuArgsEx_t cpu = {.args = &x, .argsSize = sizeof x};
    void *block, *parameter, *on_device = allocate(), *function = bump_function;
    CHECK(aclrtMemcpy(on_device, SIZE, &x, sizeof x, ACL_MEMCPY_HOST_TO_DEVICE));
    CHECK(aclrtKernelArgsInit(function, &block));
    CHECK(aclrtKernelArgsAppend(block, &x, sizeof x, &parameter));
    CHECK(aclrtKernelArgsFinalize(block));
    sim_set_kernel("kernel_5", bump_body);
    CHECK(aclrtLaunchKernel(function, 1, on_device, sizeof x, a));
    CHECK(aclrtLaunchKernelV2(function, 1, on_device, sizeof x, NULL, a));
    CHECK(aclrtLaunchKernelWithConfig(function, 1, a, NULL, block, NULL));
    CHECK(aclrtLaunchKernelWithHostArgs(function, 1, a, NULL, &x, sizeof x, NULL, 0));
    CHECK(rtKernelLaunchWithFlag(&bump_stub, 1, &ex, NULL, a, 0));
    CHECK(rtKernelLaunchWithFlagV2(&bump_stub, 1, &ex, NULL, a, 0, NULL));
    CHECK(rtVectorCoreKernelLaunch(&bump_stub, 1, &ex, NULL, a, 0, NULL));
    CHECK(rtKernelLaunchWithHandle(binary, 5, 1, &ex, NULL, a, NULL));
    CHECK(rtKernelLaunchWithHandleV2(binary, 5, 1, &ex, NULL, a, NULL));
    CHECK(rtVectorCoreKernelLaunchWithHandle(binary, 5, 1, &ex, NULL, a, NULL));
    CHECK(rtAicpuKernelLaunchExWithArgs(0, "bump", 1, &cpu, NULL, a, 0));
    CHECK(aclrtLaunchKernelWithArgsArray(function, 1, a, NULL, NULL));
    CHECK(aclrtSynchronizeStream(a));
    EXPECT(11, peek(x));
}

static void old_operators_and_models_launch_on_their_buffers(void) {
    aclDataBuffer *in = aclCreateDataBuffer(x, SIZE), *out = aclCreateDataBuffer(y, SIZE);
    aclmdlDataset *inputs = aclmdlCreateDataset(), *outputs = aclmdlCreateDataset();
    uint32_t model;
    sim_set_kernel("Relu", bump_body), sim_set_kernel("aclmdlExecuteAsync", bump_body);
    CHECK(aclopCompileAndExecute("Relu", 1, NULL, &in, 1, NULL, &out, NULL, 0, 0, NULL, a));
    CHECK(aclopCompileAndExecuteV2("Relu", 1, NULL, &in, 1, NULL, &out, NULL, 0, 0, NULL, a));
    CHECK(aclmdlAddDatasetBuffer(inputs, in));
    CHECK(aclmdlAddDatasetBuffer(outputs, out));
    CHECK(aclmdlLoadFromFile("model.om", &model));
    CHECK(aclmdlExecuteAsync(model, inputs, outputs, a));
    CHECK(aclrtSynchronizeStream(a));
    EXPECT(3, peek(x));
}

static void only_a_repeatable_executor_runs_twice(void) {
    float two = 2;
    aclScalar *scalar = aclCreateScalar(&two, ACL_FLOAT);
    aclTensor *target = tensor(x);
    aclOpExecutor *executor;
    uint64_t size;
    CHECK(aclnnInplaceAddsGetWorkspaceSize(target, scalar, scalar, &size, &executor));
    CHECK(aclnnInplaceAdds(NULL, size, executor, a));
    EXPECT(161001, aclnnInplaceAdds(NULL, size, executor, a));
    CHECK(aclnnInplaceAddsGetWorkspaceSize(target, scalar, scalar, &size, &executor));
    CHECK(aclSetAclOpExecutorRepeatable(executor));
    CHECK(aclnnInplaceAdds(NULL, size, executor, a));
    CHECK(aclSetInputTensorAddr(executor, 0, target, y));
    CHECK(aclnnInplaceAdds(NULL, size, executor, a));
    CHECK(aclDestroyAclOpExecutor(executor));
    CHECK(aclrtSynchronizeStream(a));
    EXPECT(8, peek(x));
    EXPECT(4, peek(y));
}

static void custom_operators_compute(void) {
    aclTensor *in = tensor(x), *out = tensor(y);
    aclTensorList *ins = aclCreateTensorList(&in, 1), *outs = aclCreateTensorList(&out, 1);
    aclOpExecutor *executor;
    uint64_t size;
    bump(x, a);
    CHECK(aclnnScaleListCustomGetWorkspaceSize(ins, 5.0, outs, &size, &executor));
    CHECK(aclnnScaleListCustom(NULL, size, executor, a));
    sim_set_workspace(SIZE);
    CHECK(aclnnAddCustomGetWorkspaceSize(in, out, out, &size, &executor));
    EXPECT(SIZE, size);
    CHECK(aclnnAddCustom(allocate(), size, executor, a));
    CHECK(aclrtSynchronizeStream(a));
    EXPECT(6, peek(y));
}

static void atb_runs_on_its_contexts_stream(void) {
    static atbVariantPack pack = {.in.size = 2, .out.size = 1};
    atbTensor in = {.shape = {4}, .rank = 1, .deviceData = x, .dataSize = SIZE};
    pack.in.storage[0] = pack.in.storage[1] = pack.out.storage[0] = in;
    void *context, *add;
    uint64_t size;
    CHECK(atbCreateContext(&context));
    CHECK(atbSetExecuteStream(context, b));
    CHECK(atbCreateElewise(&(atbElewiseParam){.elewiseType = ATB_ELEWISE_ADD}, &add));
    CHECK(atbSetup(add, &pack, &size, context));
    bump(x, b);
    for (int type = ATB_EXECUTE_NORMAL; type <= ATB_EXECUTE_LAUNCH; type++) {
        CHECK(atbSetExecuteType(context, type));
        CHECK(atbExecute(add, &pack, NULL, 0, context));
    }
    CHECK(aclrtSynchronizeStream(b));
    EXPECT(4, peek(x));
}

static void collectives_copy_in_stream_order(void) {
    enum { F32 = HCCL_DATA_TYPE_FP32 };
    HcclRootInfo info;
    HcclComm comm;
    const uint64_t zero = 0, one = 1;
    float *at[9] = {x};
    for (int index = 1; index < 9; index++) at[index] = allocate();
    CHECK(HcclGetRootInfo(&info));
    CHECK(HcclCommInitRootInfo(1, &info, 0, &comm));
    bump(x, a);
    CHECK(HcclAllReduce(at[0], at[1], 1, F32, 0, comm, a));
    CHECK(HcclReduce(at[1], at[2], 1, F32, 0, 0, comm, a));
    CHECK(HcclAllGather(at[2], at[3], 1, F32, comm, a));
    CHECK(HcclReduceScatter(at[3], at[4], 1, F32, 0, comm, a));
    CHECK(HcclScatter(at[4], at[5], 1, F32, 0, comm, a));
    CHECK(HcclAlltoAll(at[5], 1, F32, at[6], 1, F32, comm, a));
    CHECK(HcclAlltoAllV(at[6], &one, &zero, F32, at[7], &one, &one, F32, comm, a));
    CHECK(HcclReduceScatterV(at[7], &one, &one, at[8], 1, F32, 0, comm, a));
    CHECK(HcclAllGatherV(at[8], 1, y, &one, &zero, F32, comm, a));
    CHECK(HcclBroadcast(y, 1, F32, 0, comm, a));
    CHECK(HcclSend(y, 1, F32, 0, comm, a));
    CHECK(HcclRecv(y, 1, F32, 0, comm, a));
    CHECK(HcclBatchSendRecv(&(HcclSendRecvItem){0, y, 1, F32, 0}, 1, comm, a));
    EXPECT(0, peek(y));
    CHECK(aclrtSynchronizeStream(a));
    EXPECT(1, peek(y));
}

static void mstx_ranges_have_ids_of_their_own(void) {
    uint64_t outer = mstxRangeStartA("outer", a);
    uint64_t inner = mstxDomainRangeStartA(mstxDomainCreateA("domain"), "inner", NULL);
    EXPECT(1, outer != 0 && inner != 0 && outer != inner);
    mstxRangeEnd(outer);
}

#define NAMED(check) {#check, check}
static const struct {
    const char *name;
    void (*run)(void);
} CHECKS[] = {
    NAMED(a_sync_runs_only_what_it_covers),
    NAMED(a_wait_binds_to_the_latest_record),
    NAMED(a_flag_event_holds_a_wait_that_came_first),
    NAMED(some_waits_are_refused),
    NAMED(a_notify_releases_one_wait),
    NAMED(a_value_wait_holds_until_the_write),
    NAMED(only_a_pageable_copy_syncs_its_stream),
    NAMED(copies_take_rows_and_batches),
    NAMED(a_device_sync_covers_one_context),
    NAMED(only_the_plain_destroy_waits),
    NAMED(pending_work_outlives_its_memory),
    NAMED(a_fault_shows_at_the_next_sync),
    NAMED(delays_hold_the_device_or_the_host),
    NAMED(noop_mode_drops_kernels),
    NAMED(a_graph_runs_at_each_replay),
    NAMED(a_replay_on_the_null_stream_crashes),
    NAMED(a_built_model_runs_when_it_is_executed),
    NAMED(the_wait_status_says_nothing_of_the_record),
    NAMED(a_capture_must_be_joined_and_closed_off),
    NAMED(an_update_overtakes_a_gated_replay),
    NAMED(host_functions_run_in_order_at_each_replay),
    NAMED(every_raw_launch_reaches_its_kernel),
    NAMED(old_operators_and_models_launch_on_their_buffers),
    NAMED(only_a_repeatable_executor_runs_twice),
    NAMED(custom_operators_compute),
    NAMED(atb_runs_on_its_contexts_stream),
    NAMED(collectives_copy_in_stream_order),
    NAMED(mstx_ranges_have_ids_of_their_own),
};

int main(int count, char **words) {
    alarm(60);
    CHECK(sim_set_mode("at-sync"));
    CHECK(aclrtSetDevice(0));
    CHECK(aclrtCreateStream(&a));
    CHECK(aclrtCreateStream(&b));
    x = allocate(), y = allocate();
    CHECK(rtDevBinaryRegister(&(rtDevBinary_t){0}, &binary));
    CHECK(rtFunctionRegister(binary, &bump_stub, "bump", "bump", 0));
    CHECK(aclrtBinaryGetFunction(binary, "bump", &bump_function));
    sim_set_kernel("bump", bump_body);
    for (size_t index = 0; index < sizeof CHECKS / sizeof *CHECKS; index++) {
        if (count == 1) {
            puts(CHECKS[index].name);
        } else if (!strcmp(words[1], CHECKS[index].name)) {
            CHECKS[index].run();
            return 0;
        }
    }
    return count != 1;
}
