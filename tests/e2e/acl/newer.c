/* Calls of recent releases that the simulator lacks. npusan finds a function in whichever file
 * exports it, so this program defines them itself, out of the calls of libruntime. */
#include "twins.h"

int rtStreamBeginCapture(aclrtStream, int mode);

int aclmdlRICaptureToModelRIBegin(aclrtStream stream) {
    return rtStreamBeginCapture(stream, ACL_MODEL_RI_CAPTURE_MODE_RELAXED);
}

int aclmdlRIUpdate(aclmdlRI graph) {
    return graph == NULL;
}

int aclrtCntNotifyRecord(aclrtEvent counter, aclrtStream stream) {
    return rtEventRecord(counter, stream);
}

int aclrtCntNotifyWaitWithTimeout(aclrtEvent counter, aclrtStream stream) {
    return rtStreamWaitEvent(stream, counter);
}

int aclInitTensor(aclTensor *handle, const int64_t *shape, uint64_t rank, int dtype,
                  const int64_t *strides, int64_t offset, int format, const int64_t *storage_shape,
                  uint64_t storage_rank, void *data) {
    (void)shape, (void)rank, (void)dtype, (void)strides, (void)offset, (void)format;
    (void)storage_shape, (void)storage_rank;
    return !handle || !data;
}

static void set_up(void) {}

CASE(the_body_of_a_conditional_node_does_not_run, RACE) {
    CHECK(aclmdlRICaptureToModelRIBegin(a));
    if (fixed) fill(x, a);
    end_capture(a);
    if (!fixed) fill(x, a);
    fill(x, b);
}

CASE(an_edited_graph_is_opaque, RACE) {
    begin_capture(a);
    fill(x, a);
    aclmdlRI graph = end_capture(a);
    if (fixed) CHECK(aclmdlRIUpdate(graph));
    CHECK(aclmdlRIExecuteAsync(graph, a));
    fill(x, b);
}

CASE(a_counting_notify_orders_streams, RACE) {
    aclrtEvent counter = new_event();
    fill(x, a);
    CHECK(aclrtCntNotifyRecord(counter, a));
    if (fixed) CHECK(aclrtCntNotifyWaitWithTimeout(counter, b));
    fill(x, b);
}

CASE(a_tensor_handle_is_given_another_meaning, RACE) {
    uint64_t size;
    int64_t count = ITEMS;
    aclOpExecutor *executor;
    aclTensor *out = tensor(x);
    CHECK(aclInitTensor(out, &count, 1, ACL_FLOAT, NULL, 0, ACL_FORMAT_ND, &count, 1, y));
    CHECK(aclnnMulGetWorkspaceSize(tensor(z), tensor(z), out, &size, &executor));
    CHECK(aclnnMul(NULL, size, executor, a));
    fill(fixed ? x : y, b);
}
