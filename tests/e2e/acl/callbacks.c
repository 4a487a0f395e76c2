/* Host callbacks, which copy and free as msprobe's and a video pipeline's do. */
#include <semaphore.h>

#include "probed.h"
#include "twins.h"

static aclmdlRI old_graph;
static sem_t called;

static void save_tensor(void *from) {
    /* The thread of a callback has no context until it sets one. */
    CHECK(aclrtSetDevice(0));
    download(from);
    sem_post(&called);
}

static void save_and_free(void *from) {
    save_tensor(from);
    CHECK(aclrtFree(from));
}

static void wake(void *unused) {
    (void)unused;
    sem_post(&called);
}

static void set_up(void) {
    CHECK(sem_init(&called, 0, 0));
    begin_capture(a);
    CHECK(aclrtLaunchHostFunc(a, save_tensor, x));
    old_graph = end_capture(a);
}

static void *serve_callbacks(void *unused) {
    CHECK(aclrtSetDevice(0));
    /* It fails until the thread has been subscribed. */
    for (;;) {
        if (aclrtProcessReport(-1)) usleep(1000);
    }
    return unused;
}

/* Variant 0 runs on a thread of the runtime, and variant 1 on one of the program's. */
static void call_back(void (*function)(void *), void *argument, aclrtStream stream) {
    static pthread_t server;
    if (variant == 0) {
        CHECK(aclrtLaunchHostFunc(stream, function, argument));
        return;
    }
    if (!server) {
        CHECK(pthread_create(&server, NULL, serve_callbacks, NULL));
        CHECK(aclrtSubscribeReport(server, a) || aclrtSubscribeReport(server, b));
    }
    CHECK(aclrtLaunchCallback(function, argument, ACL_CALLBACK_BLOCK, stream));
}

static void introduce(void (*function)(void *)) {
    uint32_t unprobed = first_instruction(function);
    call_back(function, allocate(SIZE), a);
    CHECK(aclrtSynchronizeStream(a));
    sem_wait(&called);
    if (attached) await_probe(function, unprobed);
}

CASE(a_callback_beside_a_capture_is_no_node_of_it, RACE) {
    introduce(save_tensor);
    begin_capture(b);
    fill(y, b);
    fill(x, a);
    CHECK(aclrtLaunchHostFunc(a, save_tensor, x));
    end_capture(b);
    if (fixed) order(a, b);
    fill(x, b);
}

CASES(a_copy_happens_at_its_place_in_the_stream, 2, RACE, RACE) {
    fill(x, fixed ? a : b);
    call_back(save_tensor, x, a);
    if (fixed) fill(x, a);
}

CASES(later_work_races_with_a_copy, 2, RACE, RACE) {
    call_back(save_tensor, x, a);
    if (fixed) order(a, b);
    fill(x, b);
}

CASES(each_copy_goes_to_its_own_callback, 2, RACE, RACE) {
    introduce(save_tensor);
    fill(x, a), fill(y, b);
    call_back(save_tensor, fixed ? x : y, a);
    call_back(save_tensor, fixed ? y : x, b);
    CHECK(aclrtSynchronizeStream(b));
}

CASES(a_callback_frees_what_its_stream_is_done_with, 2, FREED, FREED) {
    introduce(save_and_free);
    fill(x, a);
    call_back(save_and_free, x, a);
    if (!fixed) copy(y, x, a);
}

CASES(a_callback_tells_the_host_that_work_is_done, 2, RACE, RACE) {
    introduce(wake);
    CHECK(sim_set_mode("prompt"));
    if (fixed) fill(x, a);
    call_back(wake, NULL, a);
    if (!fixed) fill(x, a);
    sem_wait(&called);
    fill(x, b);
}

CASE(a_thread_has_copies_of_its_own_after_its_callbacks, RACE) {
    CHECK(sim_set_mode("prompt"));
    CHECK(aclrtSubscribeReport(pthread_self(), a));
    CHECK(aclrtLaunchCallback(save_tensor, y, ACL_CALLBACK_BLOCK, a));
    CHECK(aclrtProcessReport(-1));
    fill(x, a);
    if (fixed) CHECK(aclrtSynchronizeStream(a));
    download(x);
}

CASES(a_dump_runs_at_each_replay, 2, RACE, RACE) {
    introduce(save_tensor);
    begin_capture(a);
    fill(y, a);
    call_back(save_tensor, y, a);
    call_back(save_tensor, x, a);
    fill(y, a);
    call_back(save_tensor, y, a);
    aclmdlRI graph = end_capture(a);
    for (int step = 0; step < 3; step++) CHECK(aclmdlRIExecuteAsync(graph, a));
    if (fixed) order(a, b);
    fill(x, b);
}

/* After an attach, the graph's copies cannot be placed, so neither twin can be proved. */
CASES(a_dump_in_an_old_graph, 1, RACE, WARNING(RACE)) {
    if (attached) fixed_verdict = WARNING(RACE);
    fill(x, fixed ? a : b);
    CHECK(aclmdlRIExecuteAsync(old_graph, a));
    CHECK(aclrtSynchronizeStream(a));
}
