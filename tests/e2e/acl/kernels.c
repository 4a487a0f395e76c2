/* Raw kernels. kernels.toml describes `axpy`; nothing describes `mystery`. */
#include "launch.h"
#include "twins.h"

static struct kernel axpy, mystery;

static void set_up(void) {
    register_kernel(&mystery, "mystery");
}

enum { MATRIX = INDUCTORS_WAYS * (MAX_HIDDEN + 1) };

/* Reads x and writes y, on `a`. A kernel is known by name only if its registration was seen. */
static void launch_axpy(int way, int hidden) {
    register_kernel(&axpy, "axpy");
    launch_kernel(&axpy, way, hidden, x, y, a);
}

CASES(matrix_described, MATRIX, RACE, RACE) {
    launch_axpy(variant % INDUCTORS_WAYS, variant / INDUCTORS_WAYS);
    copy(z, fixed ? x : y, b);
}

CASES(matrix_undescribed, MATRIX, WARNING(RACE), WARNING(RACE)) {
    launch_kernel(&mystery, variant % INDUCTORS_WAYS, variant / INDUCTORS_WAYS, x, y, a);
    if (fixed) order(a, b);
    fill(y, b);
}

CASES(matrix_freed, MATRIX, FREED, FREED) {
    launch_kernel(&mystery, variant % INDUCTORS_WAYS, variant / INDUCTORS_WAYS, x, y, a);
    if (fixed) CHECK(aclrtSynchronizeStream(a));
    CHECK(aclrtFree(y));
}

CASES(other_ways, READABLE_WAYS - INDUCTORS_WAYS, WARNING(RACE), WARNING(RACE)) {
    launch_kernel(&mystery, INDUCTORS_WAYS + variant, 1, x, y, a);
    if (fixed) order(a, b);
    fill(y, b);
}

/* After an attach, two words that point at no known allocation could as well be equal numbers. */
CASES(hidden_pointers_and_scalars_are_no_tensors, 1, WARNING(RACE), CLEAN) {
    launch_kernel(&mystery, 0, MAX_HIDDEN, x, x, a);
    launch_kernel(&mystery, 0, MAX_HIDDEN, y, fixed ? y : x, b);
}

CASE(a_description_can_give_an_extent, RACE) {
    launch_axpy(0, 1);
    CHECK(aclrtMemsetAsync(y + 16 - !fixed, 4, 0, 4, b));
}

CASE(a_kernel_is_a_node_of_its_graph, RACE) {
    begin_capture(a);
    launch_axpy(1, 2);
    CHECK(aclmdlRIExecuteAsync(end_capture(a), a));
    copy(z, fixed ? x : y, b);
}

/* For the coverage: one launch by each function. */
CASE(each_way_once, CLEAN) {
    for (int way = 0; way < WAYS && !fixed; way++) launch_kernel(&mystery, way, 1, x, y, a);
}
