/* Launches that declare their tensors: aclnn, ATB, legacy operators and compiled models. */
#include "twins.h"

static aclScalar *one;
static aclOpExecutor *old_executor;
static void *context, *add;

/* Both phases of an operator that needs no workspace. */
#define RUN(name, stream, ...)                                                                     \
    do {                                                                                           \
        uint64_t size;                                                                             \
        aclOpExecutor *executor;                                                                   \
        CHECK(name##GetWorkspaceSize(__VA_ARGS__, &size, &executor));                              \
        CHECK(name(NULL, size, executor, stream));                                                 \
    } while (0)

static aclOpExecutor *prepare_mul(aclTensor *in, aclTensor *out) {
    uint64_t size;
    aclOpExecutor *executor;
    CHECK(aclnnMulGetWorkspaceSize(in, in, out, &size, &executor));
    return executor;
}

static aclTensorList *list(float *first, float *second) {
    return aclCreateTensorList((aclTensor *[]){tensor(first), tensor(second)}, 2);
}

static void set_up(void) {
    one = aclCreateScalar(&(float){1}, ACL_FLOAT);
    old_executor = prepare_mul(tensor(x), tensor(y));
    CHECK(aclSetAclOpExecutorRepeatable(old_executor));
    CHECK(atbCreateContext(&context));
    CHECK(atbSetExecuteStream(context, a));
    CHECK(atbCreateElewise(&(atbElewiseParam){.elewiseType = ATB_ELEWISE_ADD}, &add));
}

/* Races with a launch on `a` that reads x and writes y. Two reads are no race. */
static void rival(void) {
    copy(z, fixed ? x : y, b);
}

CASES(aclnn_writes_its_output, 7, RACE, RACE) {
    float *spare = allocate(2 * SIZE);
    if (variant == 0) RUN(aclnnAdd, a, tensor(x), tensor(x), one, tensor(y));
    if (variant == 1) RUN(aclnnInplaceAdds, a, tensor(y), one, one);
    if (variant == 2) RUN(aclnnInplaceCopy, a, tensor(y), tensor(x));
    if (variant == 3) RUN(aclnnInplaceFillScalar, a, tensor(y), one);
    if (variant == 4) RUN(aclnnForeachNeg, a, list(x, x), list(spare, y));
    if (variant == 5) RUN(aclnnAddCustom, a, tensor(x), tensor(x), tensor(y));
    if (variant == 6) RUN(aclnnScaleListCustom, a, list(x, x), 2.0, list(spare, y));
    rival();
}

CASE(aclnn_touches_only_its_view, RACE) {
    const int64_t shape[] = {8, 4}, strides[] = {8, 1}, whole = ITEMS;
    aclTensor *left = aclCreateTensor(shape, 2, ACL_FLOAT, strides, 0, 2, &whole, 1, x);
    aclTensor *right = aclCreateTensor(shape, 2, ACL_FLOAT, strides, 3 + fixed, 2, &whole, 1, x);
    RUN(aclnnInplaceMuls, a, left, one);
    RUN(aclnnInplaceMuls, b, right, one);
}

CASE(aclnn_writes_its_workspace, RACE) {
    float *workspace = allocate(SIZE);
    sim_set_workspace(SIZE);
    CHECK(aclnnMul(workspace, SIZE, prepare_mul(tensor(x), tensor(y)), a));
    CHECK(aclnnMul(fixed ? allocate(SIZE) : workspace, SIZE, prepare_mul(tensor(x), tensor(z)), b));
}

static void *run_on_a(void *executor) {
    CHECK(aclrtSetDevice(0));
    CHECK(aclnnMul(NULL, 0, executor, a));
    return NULL;
}

CASE(aclnn_phases_join_across_threads, RACE) {
    pthread_t thread;
    aclOpExecutor *first = prepare_mul(tensor(x), tensor(y));
    prepare_mul(tensor(x), tensor(x));
    CHECK(pthread_create(&thread, NULL, run_on_a, first));
    CHECK(pthread_join(thread, NULL));
    rival();
}

CASES(aclnn_repeats_at_a_new_address, 3, RACE, RACE) {
    aclTensor *out = tensor(x);
    aclOpExecutor *executor = prepare_mul(tensor(x), out);
    CHECK(aclSetAclOpExecutorRepeatable(executor));
    CHECK(aclnnMul(NULL, 0, executor, a));
    CHECK(aclrtSynchronizeStream(a));
    if (variant == 0) CHECK(aclSetOutputTensorAddr(executor, 0, out, y));
    if (variant == 1) CHECK(aclSetTensorAddr(executor, 2, out, y));
    if (variant == 2) CHECK(aclSetRawTensorAddr(out, y));
    CHECK(aclnnMul(NULL, 0, executor, a));
    CHECK(aclDestroyAclOpExecutor(executor));
    rival();
}

CASE(aclnn_repeats_with_a_list_member_moved, RACE) {
    uint64_t size;
    aclOpExecutor *executor;
    aclTensorList *outs = list(allocate(SIZE), x);
    CHECK(aclnnForeachNegGetWorkspaceSize(list(x, x), outs, &size, &executor));
    CHECK(aclSetAclOpExecutorRepeatable(executor));
    CHECK(aclSetDynamicOutputTensorAddr(executor, 0, 1, outs, y));
    CHECK(aclnnForeachNeg(NULL, size, executor, a));
    rival();
}

/* After an attach its tensors are not known, and are not those of the last first phase. */
CASES(aclnn_repeats_an_old_executor, 1, RACE, CLEAN) {
    prepare_mul(tensor(x), tensor(z));
    CHECK(aclnnMul(NULL, 0, old_executor, a));
    rival();
}

static atbVariantPack *pack(void) {
    static atbVariantPack pack = {.in.size = 2, .out.size = 1};
    atbTensor in = {.shape = {ITEMS}, .rank = 1, .deviceData = x, .dataSize = SIZE}, out = in;
    out.deviceData = y;
    pack.in.storage[0] = pack.in.storage[1] = in;
    pack.out.storage[0] = out;
    return &pack;
}

static void execute(const atbVariantPack *tensors) {
    uint64_t size;
    CHECK(atbSetup(add, tensors, &size, context));
    CHECK(atbExecute(add, tensors, NULL, 0, context));
}

CASE(atb_writes_its_outputs, RACE) {
    execute(pack());
    rival();
}

CASE(atb_reads_a_vector_from_the_heap, RACE) {
    atbVariantPack *tensors = pack();
    atbTensor out = tensors->out.storage[0];
    tensors->out.storage[0].deviceData = x;
    tensors->out.heap = &out;
    execute(tensors);
    rival();
}

CASE(atb_runs_on_the_stream_of_its_index, RACE) {
    aclrtStream streams[] = {a, b};
    CHECK(atbSetExecuteStreams(context, (aclrtStream *[]){streams, streams + 2}));
    CHECK(atbSetExecuteStreamId(add, fixed));
    execute(pack());
    fill(y, b);
}

CASE(atb_split_in_two_runs_at_its_second_call, RACE) {
    CHECK(atbSetExecuteType(context, ATB_EXECUTE_PRELAUNCH));
    execute(pack());
    fill(x, b);
    if (fixed) order(b, a);
    CHECK(atbSetExecuteType(context, ATB_EXECUTE_LAUNCH));
    CHECK(atbExecute(add, pack(), NULL, 0, context));
}

CASES(aclop_writes_its_outputs, 2, RACE, RACE) {
    aclDataBuffer *in = aclCreateDataBuffer(x, SIZE), *out = aclCreateDataBuffer(y, SIZE);
    aclopExecuteFunction *run = variant ? aclopCompileAndExecuteV2 : aclopCompileAndExecute;
    CHECK(run("Relu", 1, NULL, &in, 1, NULL, &out, NULL, 0, 0, NULL, a));
    rival();
}

CASE(aclop_is_done_with_a_pageable_input_at_once, RACE) {
    float constant[ITEMS] = {0}, *input = fixed ? constant : pin();
    aclDataBuffer *in = aclCreateDataBuffer(input, SIZE), *out = aclCreateDataBuffer(y, SIZE);
    CHECK(aclopCompileAndExecute("Fill", 1, NULL, &in, 1, NULL, &out, NULL, 0, 0, NULL, a));
    CHECK(aclrtMemcpy(input, SIZE, x, SIZE, D2H));
}

CASE(a_model_writes_its_outputs, RACE) {
    uint32_t model;
    aclmdlDataset *inputs = aclmdlCreateDataset(), *outputs = aclmdlCreateDataset();
    aclDataBuffer *out = aclCreateDataBuffer(x, SIZE);
    CHECK(aclmdlLoadFromFile("model.om", &model));
    CHECK(aclmdlAddDatasetBuffer(inputs, aclCreateDataBuffer(x, SIZE)));
    CHECK(aclmdlAddDatasetBuffer(outputs, out));
    CHECK(aclUpdateDataBuffer(out, y, SIZE));
    CHECK(aclmdlExecuteAsync(model, inputs, outputs, a));
    rival();
}
