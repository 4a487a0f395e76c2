/* The worker, with a thread that never ends. With LEAK set it leaks, for a sanitizer to find. */
#include "../service/worker.c"

static void *rest(void *nothing) {
    for (;;) pause();
    return nothing;
}

static void *leak(void *nothing) {
    for (int index = 0; index < 10; index++) EXPECT(0, !strdup("lost"));
    return nothing;
}

__attribute__((constructor)) static void begin(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, rest, NULL));
    if (getenv("LEAK")) CHECK(pthread_create(&thread, NULL, leak, NULL) || pthread_join(thread, NULL));
}
