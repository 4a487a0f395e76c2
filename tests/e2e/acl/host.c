/* Changes anywhere in an upload's source, and transfer engines. */
#include "twins.h"

enum { PITCH = 1024, ROWS = 128, TABLE = ROWS * PITCH };
static char *table, *uploaded;

static void set_up(void) {
    CHECK(aclrtMallocHost((void **)&table, TABLE));
    uploaded = (char *)allocate(TABLE);
}

static void upload(size_t start, size_t len) {
    CHECK(aclrtMemcpyAsync(uploaded + start, len, table + start, len, H2D, a));
}

static void change(size_t offset) {
    if (fixed) CHECK(aclrtSynchronizeStream(a));
    table[offset]++;
}

CASES(one_byte_changes_anywhere, 3, REFILL, REFILL) {
    upload(0, TABLE);
    change((size_t[]){2049, 37 * PITCH + 5, TABLE - 600}[variant]);
    upload(0, TABLE);
}

CASE(the_ranges_only_overlap, REFILL) {
    upload(100, 50 * PITCH);
    change(45 * PITCH + 3);
    upload(40 * PITCH + 8, 60 * PITCH);
}

/* The twin changes a byte between two rows, which neither copy reads. */
CASE(a_row_of_a_2d_upload_changes, REFILL) {
    for (int step = 0; step < 2; step++) {
        CHECK(aclrtMemcpy2dAsync(uploaded, PITCH, table, PITCH, 300, ROWS, H2D, a));
        table[77 * PITCH + (fixed ? 300 : 299)]++;
    }
}

CASE(a_source_of_a_batch_changes, REFILL) {
    void *to[3], *from[3];
    size_t sizes[3] = {64, 9 * PITCH, 700}, index = 0;
    for (int at = 0; at < 3; at++)
        to[at] = uploaded + at * 20 * PITCH, from[at] = table + at * 20 * PITCH;
    aclrtMemcpyBatchAttr attribute = {.to = {0, 1}};
    for (int step = 0; step < 2; step++) {
        CHECK(aclrtMemcpyBatchAsyncV2(to, sizes, from, sizes, 3, &attribute, &index, 1, a));
        if (step == 0) change(40 * PITCH + 699);
    }
}

struct piece {
    void *local, *remote;
    size_t len;
};
struct vector {
    struct piece *begin, *end, *capacity;
};
enum { FETCH, SEND };
typedef int transfer(void *engine, void *peer, int operation, struct vector *, size_t, void **);

#define ARGUMENTS "ERKN2ge12AscendStringENS_10TransferOpERKSt6vectorINS_14TransferOpDescESaIS7_EE"
transfer hixl_sync __asm__("_ZN4hixl4Hixl12TransferSync" ARGUMENTS "i");
transfer hixl_async __asm__("_ZN4hixl4Hixl13TransferAsync" ARGUMENTS "RKNS_12TransferArgsERPv");
transfer adxl_sync __asm__("_ZN4adxl10AdxlEngine12TransferSync" ARGUMENTS "i");
transfer adxl_async __asm__("_ZN4adxl10AdxlEngine13TransferAsync" ARGUMENTS
                            "RKNS_12TransferArgsERPv");

static void move_blocks(int operation) {
    static float peer[2][ITEMS];
    struct piece pieces[] = {{z, peer[0], SIZE}, {x, peer[1], SIZE}};
    void *request;
    transfer *call = (transfer *[]){hixl_sync, hixl_async, adxl_sync, adxl_async}[variant];
    CHECK(call(NULL, NULL, operation, &(struct vector){pieces, pieces + 2}, 1000, &request));
}

static void *sender(void *written) {
    if (fixed) CHECK(aclrtSynchronizeEvent(written));
    move_blocks(SEND);
    return NULL;
}

CASES(a_thread_sends_blocks_before_they_are_written, 4, RACE, RACE) {
    aclrtEvent written = new_event();
    pthread_t thread;
    fill(x, a);
    CHECK(aclrtRecordEvent(written, a));
    CHECK(pthread_create(&thread, NULL, sender, written) || pthread_join(thread, NULL));
}

/* The twin sends the block, which only reads it. */
CASE(blocks_are_fetched_under_a_reader, RACE) {
    copy(y, x, a);
    move_blocks(fixed ? SEND : FETCH);
}
