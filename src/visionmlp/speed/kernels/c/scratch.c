#include "scratch.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

static pthread_key_t key;
static bool has_key;

/* The key frees a thread's memory when the thread ends. */
__attribute__((constructor)) static void create_key(void) { has_key = !pthread_key_create(&key, free); }

char *scratch(void) {
    if (!has_key) return NULL;
    void *memory = pthread_getspecific(key);
    if (memory) return memory;
    if (posix_memalign(&memory, CACHE_LINE, SCRATCH_BYTES)) return NULL;
    if (!pthread_setspecific(key, memory)) return memory;
    free(memory);
    return NULL;
}
