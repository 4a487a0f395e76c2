/* Every HCCL call, as rank 1 of 4. Each bug touches the last item that the call does, and its twin
 * the item after. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "twins.h"

enum { RANKS = 4, RANK = 1, COUNT = 4, ALL = RANKS * COUNT, F32 = HCCL_DATA_TYPE_FP32 };

static HcclComm old_communicator;

static HcclComm communicator(void) {
    HcclRootInfo info;
    HcclComm made;
    CHECK(HcclGetRootInfo(&info));
    CHECK(HcclCommInitRootInfo(RANKS, &info, RANK, &made));
    return made;
}

static void set_up(void) {
    old_communicator = communicator();
}

/* How many items a call spans of x, which it reads, and of y, which it writes. */
struct extents {
    int read, written;
};

enum { CALLS = 15 };

static struct extents call(int which, HcclComm comm) {
    /* The last rank's two items end at 22. */
    static const uint64_t sizes[RANKS] = {1, 3, 0, 2}, firsts[RANKS] = {0, 4, 12, 20};
    /* Nothing can be read after this array, as can happen on the heap. */
    size_t page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + page, page, PROT_NONE);
    const uint64_t *counts = memcpy(pages + page - sizeof sizes, sizes, sizeof sizes);
    static const uint64_t matrix[RANKS * RANKS] = {1, 4, 0, 0, 1, 2, 3, 4, 0, 0, 0, 0, 9, 1, 9, 9};
    HcclSendRecvItem items[] = {{0, x, COUNT, F32, 0}, {1, y, 2 * COUNT, F32, 2}};
    HcclOneSideOpDesc put = {x, z, COUNT, F32}, get[] = {{y, z, 1, F32}, {y + 4, z, 2, F32}};
#define SPANS(index, call, ...)                                                                    \
    if (which == index) {                                                                          \
        CHECK(call);                                                                               \
        return (struct extents){__VA_ARGS__};                                                      \
    }
    SPANS(0, HcclAllReduce(x, y, COUNT, F32, 0, comm, a), COUNT, COUNT)
    SPANS(1, HcclAllReduce(x, y, COUNT, HCCL_DATA_TYPE_FP16, 0, comm, a), COUNT / 2, COUNT / 2)
    SPANS(2, HcclReduce(x, y, COUNT, F32, 0, RANK, comm, a), COUNT, COUNT)
    SPANS(3, HcclBroadcast(x, COUNT, F32, RANK, comm, a) || HcclBroadcast(y, 2, F32, 0, comm, a),
          COUNT, 2)
    SPANS(4, HcclAllGather(x, y, COUNT, F32, comm, a), COUNT, ALL)
    SPANS(5, HcclReduceScatter(x, y, COUNT, F32, 0, comm, a), ALL, COUNT)
    SPANS(6, HcclScatter(x, y, COUNT, F32, RANK, comm, a), ALL, COUNT)
    SPANS(7, HcclSend(x, COUNT, F32, 0, comm, a) || HcclRecv(y, 2, F32, 0, comm, a), COUNT, 2)
    SPANS(8, HcclBatchSendRecv(items, 2, comm, a), COUNT, 2 * COUNT)
    SPANS(9, HcclAlltoAll(x, COUNT, F32, y, COUNT, F32, comm, a), ALL, ALL)
    SPANS(10, HcclAlltoAllV(x, counts, firsts, F32, y, counts, firsts, F32, comm, a), 22, 22)
    SPANS(11, HcclAllGatherV(x, 3, y, counts, firsts, F32, comm, a), 3, 22)
    SPANS(12, HcclReduceScatterV(x, counts, firsts, y, 3, F32, 0, comm, a), 22, 3)
    SPANS(13, HcclAlltoAllVC(x, matrix, F32, y, F32, comm, a), 10, 7)
    SPANS(14, HcclBatchPut(comm, 0, &put, 1, a) || HcclBatchGet(comm, 0, get, 2, a), COUNT, 6)
    abort();
}

CASES(reads_its_input, CALLS, RACE, RACE) {
    struct extents extents = call(variant, communicator());
    copy(z, x, b);
    CHECK(aclrtMemsetAsync(x + extents.read - !fixed, 4, 0, 4, b));
}

CASES(writes_its_output, CALLS, RACE, RACE) {
    struct extents extents = call(variant, communicator());
    CHECK(aclrtMemcpyAsync(z, 4, y + extents.written - !fixed, 4, D2D, b));
}

CASE(only_the_root_has_a_reduction_or_a_source_to_scatter, RACE) {
    HcclComm comm = communicator();
    CHECK(HcclReduce(z, y, COUNT, F32, 0, fixed ? 0 : RANK, comm, a));
    CHECK(HcclScatter(y, x, COUNT, F32, 0, comm, a));
    fill(y, b);
}

CASE(an_old_communicator_has_at_least_one_rank, RACE) {
    CHECK(HcclAllGather(x, y, COUNT, F32, old_communicator, a));
    if (fixed) order(a, b);
    fill(y, b);
}

CASE(an_old_communicator_broadcasts_in_either_direction, RACE) {
    CHECK(HcclBroadcast(x, COUNT, F32, 0, old_communicator, a));
    if (fixed) order(a, b);
    fill(x, b);
}

CASE(an_old_communicator_can_be_asked_its_size, RACE) {
    uint32_t ranks;
    CHECK(HcclGetRankSize(old_communicator, &ranks));
    CHECK(HcclAllGather(x, y, COUNT, F32, old_communicator, a));
    CHECK(aclrtMemsetAsync(y + ALL - !fixed, 4, 0, 4, b));
}
