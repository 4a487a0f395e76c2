/* A worker of a small service: two streams that hand a buffer back and forth.
 *
 * It obeys its arguments, prints `ready`, and then obeys its input. After each line it prints
 * `done STEPS WRONG`: how many steps it has made, and how many of their results were wrong.
 *
 *   racy, fixed     whether the reader waits for the writer, from now on
 *   steps=N         makes N steps, of two operators each
 *   flood=N         launches N operators, in thousands, as cheaply as CANN allows
 *   busy=MICROS     makes steps, with that pause after each batch, until more input comes
 *   capture=G       captures one step as graph G (0 or 1)
 *   replay=G        each batch also replays graph G
 *   large_graphs=N  captures N more graphs of 2,000 nodes, over 500 weights, each for another size
 *   replay_large    replays each of those once
 *   careless        after each replay, the reader clears the sum without waiting for it
 *   recapture       each batch also captures a step anew, slowly
 *   confine         has seccomp kill it at any system call from 335 to 423
 *   spawn           runs a child through vfork and exec, while another thread makes 400 steps
 *   crash           a thread of it makes a segmentation fault shortly
 *   exec            runs itself again
 *   exit=N
 */
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sim_acl.h"

enum { BATCH = 8, COUNT = 4, BYTES = COUNT * sizeof(float) };

static aclrtStream writer, reader;
static aclrtEvent filled, consumed;
static float *buffer, *sum, *ones;
static aclScalar *alpha;
static aclmdlRI graphs[2], replayed;
static bool racy, careless, recapturing;
static long steps, wrong;

static aclTensor *tensor(float *data) {
    int64_t count = COUNT, stride = 1;
    return aclCreateTensor(&count, 1, ACL_FLOAT, &stride, 0, ACL_FORMAT_ND, &count, 1, data);
}

static void launch(aclTensor *tensors[3], aclrtStream stream) {
    uint64_t size = 0;
    aclOpExecutor *executor = NULL;
    CHECK(aclnnAddGetWorkspaceSize(tensors[0], tensors[1], alpha, tensors[2], &size, &executor));
    CHECK(aclnnAdd(NULL, size, executor, stream));
    for (int index = 0; index < 3; index++) CHECK(aclDestroyTensor(tensors[index]));
}

static void add(float *to, float *from, aclrtStream stream) {
    launch((aclTensor *[]){tensor(to), tensor(from), tensor(to)}, stream);
}

static float *allocate(void) {
    void *data;
    CHECK(aclrtMalloc(&data, BYTES, ACL_MEM_MALLOC_HUGE_FIRST));
    return data;
}

static void set_up(void) {
    static float values[COUNT] = {1, 1, 1, 1};
    CHECK(aclInit(NULL));
    CHECK(aclrtSetDevice(0));
    CHECK(aclrtCreateStream(&writer));
    CHECK(aclrtCreateStream(&reader));
    CHECK(aclrtCreateEventExWithFlag(&filled, ACL_EVENT_SYNC));
    CHECK(aclrtCreateEventExWithFlag(&consumed, ACL_EVENT_SYNC));
    buffer = allocate(), sum = allocate(), ones = allocate();
    CHECK(aclrtMemcpy(ones, BYTES, values, BYTES, ACL_MEMCPY_HOST_TO_DEVICE));
    alpha = aclCreateScalar(values, ACL_FLOAT);
}

static void order(aclrtStream first, aclrtEvent event, aclrtStream second) {
    CHECK(aclrtRecordEvent(event, first));
    CHECK(aclrtStreamWaitEvent(second, event));
}

static void step(void) {
    add(buffer, ones, writer);
    if (!racy) order(writer, filled, reader);
    add(sum, buffer, reader);
    order(reader, consumed, writer);
}

static aclmdlRI capture(int pause) {
    aclmdlRI graph;
    CHECK(aclmdlRICaptureBegin(writer, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL));
    order(writer, filled, reader);
    usleep(pause);
    step();
    usleep(pause);
    CHECK(aclmdlRICaptureEnd(writer, &graph));
    return graph;
}

/* The buffer counts 1, 2, 3 and so on, and the reader adds those up. */
static void batch(int count) {
    float total;
    CHECK(aclrtMemsetAsync(sum, BYTES, 0, BYTES, reader));
    CHECK(aclrtMemsetAsync(buffer, BYTES, 0, BYTES, writer));
    order(writer, filled, reader);
    for (int index = 0; index < count; index++) step();
    CHECK(aclrtSynchronizeStream(writer));
    CHECK(aclrtMemcpy(&total, sizeof total, sum, sizeof total, ACL_MEMCPY_DEVICE_TO_HOST));
    steps += count, wrong += total != count * (count + 1) / 2;
    if (replayed) {
        CHECK(aclmdlRIExecuteAsync(replayed, writer));
        if (careless) CHECK(aclrtMemsetAsync(sum, BYTES, 0, BYTES, reader));
        CHECK(aclrtSynchronizeDevice());
    }
    if (recapturing) CHECK(aclmdlRIDestroy(capture(1000)));
}

static void *make_steps(void *count) {
    for (long left = (long)count; left > 0; left -= BATCH) batch(left < BATCH ? left : BATCH);
    return NULL;
}

static void flood(long count) {
    for (; count > 0; count -= 1000) {
        float *data = allocate();
        aclTensor *fresh = tensor(data);
        uint64_t size = 0;
        aclOpExecutor *executor = NULL;
        CHECK(aclnnAddGetWorkspaceSize(fresh, fresh, alpha, fresh, &size, &executor));
        CHECK(aclSetAclOpExecutorRepeatable(executor));
        for (int turn = 0; turn < 40; turn++) {
            aclrtStream now = turn % 2 ? reader : writer, next = turn % 2 ? writer : reader;
            for (int index = 0; index < 25; index++) CHECK(aclnnAdd(NULL, size, executor, now));
            order(now, filled, next);
        }
        CHECK(aclrtSynchronizeStream(writer));
        CHECK(aclDestroyAclOpExecutor(executor));
        CHECK(aclDestroyTensor(fresh));
        CHECK(aclrtFree(data));
    }
}

static aclmdlRI large_graphs[1024];
static int large_count;
static float *large_memory;

static void capture_large(void) {
    enum { NODES = 2000, WEIGHTS = 500, STRIDE = 2048 };
    if (!large_memory) CHECK(aclrtMalloc((void **)&large_memory, (WEIGHTS + 8) * STRIDE * sizeof(float), 0));
    int64_t count = large_count + 1, stride = 1;
    CHECK(aclmdlRICaptureBegin(writer, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL));
    for (int node = 0; node < NODES; node++) {
        int places[] = {WEIGHTS + node % 8, node % WEIGHTS, WEIGHTS + (node + 1) % 8};
        aclTensor *tensors[3];
        for (int index = 0; index < 3; index++) {
            float *data = large_memory + places[index] * STRIDE;
            tensors[index] = aclCreateTensor(&count, 1, ACL_FLOAT, &stride, 0, ACL_FORMAT_ND, &count, 1, data);
        }
        launch(tensors, writer);
    }
    CHECK(aclmdlRICaptureEnd(writer, &large_graphs[large_count++]));
}

static void replay_large(void) {
    for (int index = 0; index < large_count; index++) {
        CHECK(aclmdlRIExecuteAsync(large_graphs[index], writer));
        if (careless) CHECK(aclrtMemsetAsync(large_memory, BYTES, 0, BYTES, reader));
        CHECK(aclrtSynchronizeDevice());
    }
}

static void busy(long pause) {
    struct pollfd input = {.fd = 0, .events = POLLIN};
    struct timespec timeout = {.tv_nsec = pause * 1000};
    do batch(BATCH);
    while (ppoll(&input, 1, &timeout, NULL) <= 0);
}

/* As a container's filter does that is older than the system call of return probes, 335. */
static void confine(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JGE, 335, 0, 2),
        BPF_JUMP(BPF_JMP | BPF_JGE, 424, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof code / sizeof *code, code};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}

static void *on_device(void *count) {
    CHECK(aclrtSetDevice(0));
    return make_steps(count);
}

static void spawn(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, on_device, (void *)400));
    pid_t child = vfork();
    if (child == 0) {
        usleep(100000);
        _exit(execlp("true", "true", NULL));
    }
    EXPECT(child, waitpid(child, NULL, 0));
    CHECK(pthread_join(thread, NULL));
}

static void *crash(void *nothing) {
    usleep(50000);
    prctl(PR_SET_DUMPABLE, 0);
    raise(SIGSEGV);
    return nothing;
}

static void obey(const char *word) {
    long number;
    pthread_t thread;
    if (!strcmp(word, "racy") || !strcmp(word, "fixed")) racy = *word == 'r';
    else if (sscanf(word, "steps=%ld", &number)) make_steps((void *)number);
    else if (sscanf(word, "flood=%ld", &number)) flood(number);
    else if (sscanf(word, "busy=%ld", &number)) busy(number);
    else if (sscanf(word, "capture=%ld", &number)) graphs[number] = capture(0);
    else if (sscanf(word, "replay=%ld", &number)) replayed = graphs[number];
    else if (sscanf(word, "large_graphs=%ld", &number)) while (number--) capture_large();
    else if (!strcmp(word, "replay_large")) replay_large();
    else if (!strcmp(word, "careless")) careless = true;
    else if (!strcmp(word, "recapture")) recapturing = true;
    else if (!strcmp(word, "confine")) confine();
    else if (!strcmp(word, "spawn")) spawn();
    else if (!strcmp(word, "crash")) CHECK(pthread_create(&thread, NULL, crash, NULL));
    else if (!strcmp(word, "exec")) CHECK(execl("/proc/self/exe", "worker", NULL));
    else if (sscanf(word, "exit=%ld", &number)) exit(number);
    else CHECK(fprintf(stderr, "what is `%s`?\n", word));
}

int main(int count, char **words) {
    char line[256];
    /* `busy` polls the descriptor, so nothing may wait in a buffer. */
    setvbuf(stdin, NULL, _IONBF, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    set_up();
    for (int index = 1; index < count; index++) obey(words[index]);
    puts("ready");
    while (fgets(line, sizeof line, stdin)) {
        for (char *word = strtok(line, " \n"); word; word = strtok(NULL, " \n")) obey(word);
        printf("done %ld %ld\n", steps, wrong);
    }
    return 0;
}
