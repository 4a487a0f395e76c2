/* Graphs as only the C interface can make them. torch_npu's are in ../graphs. */
#include "twins.h"

static aclmdlRI old_graph;

static void set_up(void) {
    begin_capture(a);
    fill(x, a);
    old_graph = end_capture(a);
}

/* After an attach, all that shows is that the copy writes memory which may be the graph's input. */
CASES(a_graph_from_before_an_attach_is_opaque, 1, RACE, WARNING(RACE)) {
    CHECK(aclmdlRIExecuteAsync(old_graph, a));
    if (fixed) order(a, b);
    copy(y, x, b);
}

CASE(two_branches_race, RACE) {
    begin_capture(a);
    if (!fixed) order(a, b);
    fill(x, a);
    if (fixed) order(a, b);
    copy(y, x, b);
    order(b, a);
    CHECK(aclmdlRIExecuteAsync(end_capture(a), b));
}

CASE(a_flag_holds_a_replay_for_its_update, RACE) {
    aclrtEvent gate;
    aclrtTaskGrp group;
    CHECK(aclrtCreateEventWithFlag(&gate, ACL_EVENT_EXTERNAL));
    begin_capture(a);
    CHECK(aclrtStreamWaitEvent(a, gate));
    CHECK(aclrtResetEvent(gate, a));
    CHECK(aclmdlRICaptureTaskGrpBegin(a));
    square(x, a);
    CHECK(aclmdlRICaptureTaskGrpEnd(a, &group));
    CHECK(aclmdlRIExecuteAsync(end_capture(a), a));
    CHECK(aclmdlRICaptureTaskUpdateBegin(b, group));
    square(y, b);
    CHECK(aclmdlRICaptureTaskUpdateEnd(b));
    CHECK(aclrtRecordEvent(gate, b));
    fill(fixed ? x : y, NULL);
}

CASE(an_ordinary_event_is_recorded_as_external, RACE) {
    aclrtEvent event = new_event();
    begin_capture(a);
    fill(x, a);
    CHECK(aclrtRecordEventWithFlag(event, a, 1));
    CHECK(aclmdlRIExecuteAsync(end_capture(a), a));
    if (fixed) CHECK(aclrtStreamWaitEvent(b, event));
    copy(y, x, b);
}

CASE(a_failed_capture_runs_nothing, RACE) {
    aclmdlRI graph;
    begin_capture(a);
    order(a, b);
    fill(x, b);
    EXPECT(107025, aclmdlRICaptureEnd(a, &graph));
    if (!fixed) fill(x, b);
    download(x);
}
