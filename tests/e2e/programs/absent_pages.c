/* Takes the heap's pages out of the page tables, as the kernel does while it compacts memory or
 * balances it between NUMA nodes. The program notices nothing, but a probe cannot read such a page
 * until the program has touched it. */
#define _GNU_SOURCE
#include <assert.h>
#include <limits.h>
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static char *start;
static size_t size;

/* Only shared memory keeps its bytes when its pages are dropped. Call this with a single thread. */
void share_heap(void) {
    /* All that is allocated later must fit in the heap that is shared here. */
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_TRIM_THRESHOLD, INT_MAX);
    mallopt(M_TOP_PAD, 256 << 20);
    char *used = sbrk(0);
    while (sbrk(0) == used) assert(malloc(1 << 16));

    char *end = sbrk(0);
    start = (char *)((uintptr_t)(end - mallinfo2().arena) & -(uintptr_t)getpagesize());
    size = end - start;
    char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert(copy != MAP_FAILED);
    memcpy(copy, start, used + (1 << 20) - start);
    assert(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start);
    /* Otherwise one fault would bring back the pages around it too. */
    assert(madvise(start, size, MADV_RANDOM) == 0);
}

void drop_pages(void) { assert(madvise(start, size, MADV_DONTNEED) == 0); }
