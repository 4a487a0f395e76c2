/* The worker, which also obeys these words:
 *
 *   map=FILE    maps the file as code, without running any of it
 *   unmap       unmaps that again
 *   forks=N     forks N children at once, of which every other one calls exec, and waits for them
 */
#define main worker_main
#include "../service/worker.c"
#undef main

#include <fcntl.h>
#include <sys/mman.h>

static void *mapped = MAP_FAILED;
static size_t mapped_size;

static void map(const char *path) {
    int file = open(path, O_RDONLY);
    mapped_size = lseek(file, 0, SEEK_END) + 1;
    mapped = mmap(NULL, mapped_size, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
    EXPECT(0, mapped == MAP_FAILED);
    close(file);
}

static void unmap(void) {
    if (mapped != MAP_FAILED) CHECK(munmap(mapped, mapped_size));
    mapped = MAP_FAILED;
}

static void forks(long count) {
    for (long index = 0; index < count; index++)
        if (fork() == 0) _exit(index % 2 ? execlp("true", "true", NULL) : 0);
    for (int status; count > 0; count--) EXPECT(1, wait(&status) > 0 && status == 0);
}

int main(void) {
    char line[4096];
    long number;
    setvbuf(stdin, NULL, _IONBF, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    set_up();
    printf("ready %d\n", getpid());
    while (fgets(line, sizeof line, stdin)) {
        for (char *word = strtok(line, " \n"); word; word = strtok(NULL, " \n")) {
            if (!strncmp(word, "map=", 4)) map(word + 4);
            else if (!strcmp(word, "unmap")) unmap();
            else if (sscanf(word, "forks=%ld", &number)) forks(number);
            else obey(word);
        }
        printf("done %ld %ld\n", steps, wrong);
    }
    return 0;
}
