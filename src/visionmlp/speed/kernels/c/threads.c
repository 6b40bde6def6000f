/* PyTorch's OpenMP threads spin for a while after each operation, and would take the cores from a pool of our own. So
 * the core borrows them. Where it cannot, as after a fork, it starts threads for the one call. */
#include "threads.h"

#include <pthread.h>
#include <stdatomic.h>

#include "bf16.h"

typedef struct {
    void (*task)(const void *, long);
    const void *data;
    long count;
    bool in_bf16;
    atomic_long next;
} Queue;

/* However many threads turn up, each task is done once. */
static void take_tasks(void *data) {
    Queue *queue = data;
    products_in_bf16 = queue->in_bf16;
    for (long index; (index = atomic_fetch_add(&queue->next, 1)) < queue->count;) queue->task(queue->data, index);
}

static void *start_taking_tasks(void *queue) {
    take_tasks(queue);
    return NULL;
}

void in_parallel(const Call *call, long count, void (*task)(const void *, long), const void *data) {
    Queue queue = {task, data, count, call->in_bf16, 0};
    if (count > 1 && call->openmp) {
        /* Asked for fewer threads than it has, OpenMP would end the others, and start them again for PyTorch. */
        call->openmp(take_tasks, &queue, call->threads, 0);
        return;
    }
    pthread_t helpers[count];
    long started = 0;
    while (started < count - 1 && !pthread_create(&helpers[started], NULL, start_taking_tasks, &queue)) started++;
    take_tasks(&queue);
    while (started) pthread_join(helpers[--started], NULL);
}
