/* `attach` probes a host callback a moment after the program first names it. */
#include <stdint.h>
#include <unistd.h>

/* A probe shows as a change to this. */
static inline uint32_t first_instruction(void (*function)(void *)) {
    return *(volatile uint32_t *)function;
}

static inline void await_probe(void (*function)(void *), uint32_t unprobed) {
    while (first_instruction(function) == unprobed) usleep(1000);
    usleep(500000);
}
