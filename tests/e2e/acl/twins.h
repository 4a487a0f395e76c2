/* Runs each case of a C program twice, in processes of their own: with its bug, and `fixed`.
 *
 *   program [--attach] [PREFIX]
 *
 * Each process prints `case NAME PID VERDICT`. With --attach, all are set up before `ready`, and go
 * on after a line of input. With ONLY_FIXED in the environment, no bug is run.
 * Work runs only when it is waited for, so nothing is ordered by chance.
 */
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sim_acl.h"

#define CLEAN ""
#define RACE "data_race"
#define FREED "use_after_free"
#define REFILL "host_buffer_race"
#define WARNING(kind) "warning:" kind

enum { ITEMS = 64, SIZE = ITEMS * sizeof(float), MAX_CASES = 256 };
enum { H2D = ACL_MEMCPY_HOST_TO_DEVICE, D2H = ACL_MEMCPY_DEVICE_TO_HOST };
enum { D2D = ACL_MEMCPY_DEVICE_TO_DEVICE };

static bool fixed, attached;
static int variant;
/* A case sets this if its fix cannot be proved. */
static const char *fixed_verdict = CLEAN;
/* Made before npusan attaches. */
static aclrtStream a, b;
static float *x, *y, *z;

static struct twins {
    const char *name, *verdicts[2];
    void (*body)(void);
    int variant;
} cases[MAX_CASES];
static int case_count;

/* `count` cases that differ in `variant`, with the bug's verdict under `run` and under `attach`. */
#define CASES(name, count, from_start, late)                                                       \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void add_##name(void) {                                    \
        for (int index = 0; index < (count); index++)                                              \
            cases[case_count++] = (struct twins){#name, {from_start, late}, name, index};          \
    }                                                                                              \
    static void name(void)
#define CASE(name, verdict) CASES(name, 1, verdict, verdict)

/* Whatever else the program makes before npusan attaches. */
static void set_up(void);

static inline float *allocate(size_t size) {
    void *pointer;
    CHECK(aclrtMalloc(&pointer, size, ACL_MEM_MALLOC_HUGE_FIRST));
    return pointer;
}

static inline float *pin(void) {
    void *pointer;
    CHECK(aclrtMallocHost(&pointer, SIZE));
    return pointer;
}

static inline void fill(void *buffer, aclrtStream stream) {
    CHECK(aclrtMemsetAsync(buffer, SIZE, 0, SIZE, stream));
}

static inline void copy(void *to, const void *from, aclrtStream stream) {
    CHECK(aclrtMemcpyAsync(to, SIZE, from, SIZE, D2D, stream));
}

static inline void download(const void *from) {
    float host[ITEMS];
    CHECK(aclrtMemcpy(host, SIZE, from, SIZE, D2H));
}

static inline aclrtEvent new_event(void) {
    aclrtEvent event;
    CHECK(aclrtCreateEventExWithFlag(&event, ACL_EVENT_SYNC));
    return event;
}

/* Makes `second` wait for the work that `first` has now. */
static inline void order(aclrtStream first, aclrtStream second) {
    aclrtEvent event = new_event();
    CHECK(aclrtRecordEvent(event, first));
    CHECK(aclrtStreamWaitEvent(second, event));
    CHECK(aclrtDestroyEvent(event));
}

static inline aclTensor *tensor(float *data) {
    int64_t count = ITEMS;
    return aclCreateTensor(&count, 1, ACL_FLOAT, NULL, 0, ACL_FORMAT_ND, &count, 1, data);
}

/* A task group takes only kernels. This one writes `data`. */
static inline void square(float *data, aclrtStream stream) {
    uint64_t size;
    aclOpExecutor *executor;
    CHECK(aclnnMulGetWorkspaceSize(tensor(data), tensor(data), tensor(data), &size, &executor));
    CHECK(aclnnMul(NULL, size, executor, stream));
}

static inline void begin_capture(aclrtStream stream) {
    CHECK(aclmdlRICaptureBegin(stream, ACL_MODEL_RI_CAPTURE_MODE_RELAXED));
}

static inline aclmdlRI end_capture(aclrtStream stream) {
    aclmdlRI graph;
    CHECK(aclmdlRICaptureEnd(stream, &graph));
    return graph;
}

static void run_case(const struct twins *twins, int ready, int go) {
    char byte = 0;
    alarm(200);
    variant = twins->variant;
    CHECK(sim_set_mode("at-sync"));
    CHECK(aclrtSetDevice(0));
    CHECK(aclrtCreateStream(&a));
    CHECK(aclrtCreateStream(&b));
    x = allocate(SIZE), y = allocate(SIZE), z = allocate(SIZE);
    set_up();
    close(ready);
    if (attached) EXPECT(0, read(go, &byte, 1));
    /* Until a sync, what was queued before an attach could explain a conflict. */
    CHECK(aclrtSynchronizeDevice());
    twins->body();
    CHECK(aclrtSynchronizeDevice());
    dprintf(STDOUT_FILENO, "case %s[%d]%s %d %s\n", twins->name, variant, fixed ? ":fixed" : "",
            getpid(), fixed ? fixed_verdict : twins->verdicts[attached]);
}

int main(int count, char **words) {
    attached = count > 1 && !strcmp(words[1], "--attach");
    const char *prefix = count > 1 + attached ? words[1 + attached] : "";
    /* Each pipe is only ever closed. */
    int ready[2], go[2], status, failures = 0;
    CHECK(pipe(ready) || pipe(go));
    for (int index = 0; index < 2 * case_count; index++) {
        const struct twins *twins = &cases[index / 2];
        if (strncmp(twins->name, prefix, strlen(prefix))) continue;
        if (index % 2 == 0 && getenv("ONLY_FIXED")) continue;
        if (fork() == 0) {
            close(go[1]);
            fixed = index % 2;
            run_case(twins, ready[1], go[0]);
            return 0;
        }
        /* Adding a probe takes longer, the more processes map its file. */
        if (!attached && wait(&status) > 0) failures += status != 0;
    }
    close(ready[1]);
    EXPECT(0, read(ready[0], &status, 1));
    if (attached) {
        dprintf(STDOUT_FILENO, "ready\n");
        getchar();
    }
    close(go[1]);
    while (wait(&status) > 0) failures += status != 0;
    return failures != 0;
}
