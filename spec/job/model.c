/* Threads take and free memory of every kind at random, under the limit, and check its contents. */
#include "job/scene.h"

#include <pthread.h>

enum { THREADS = 4, SLOTS = 8, TAIL = 64 };

typedef struct {
    uint64_t state;
    pthread_t thread;
    size_t served, refused;
} player;

static size_t free_at_first;
static pthread_barrier_t pause_line;

static size_t draw(player *self, size_t bound) {
    self->state = self->state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (self->state >> 33) % bound;
}

static void check_and_free(const kind *way, const block *made, unsigned char mark,
                           CUstream stream) {
    unsigned char tail[TAIL];
    if (made->ptr) {
        OK(cuMemcpyDtoHAsync(tail, made->ptr + made->size - TAIL, TAIL, stream));
        OK(cuStreamSynchronize(stream));
        for (size_t i = 0; i < TAIL; i++) EQUAL(tail[i], mark);
    }
    way->release(made, stream);
}

/* While all threads rest, no request is half done. */
static void check_real_use(void) {
    if (pthread_barrier_wait(&pause_line) != 0)
        AT_MOST(free_at_first - true_free(), LIMIT + (simulator ? 0 : 16 * MIB));
    pthread_barrier_wait(&pause_line);
}

static void *play(void *argument) {
    player *self = argument;
    struct {
        const kind *way;
        block made;
        unsigned char mark;
    } slots[SLOTS] = {0};
    open_device(0);
    CUstream stream = new_stream();
    for (int step = 1; step <= (simulator ? 1500 : 200); step++) {
        __typeof__(*slots) *slot = &slots[draw(self, SLOTS)];
        if (slot->way) check_and_free(slot->way, &slot->made, slot->mark, stream);
        slot->way = &kinds[draw(self, kind_count)];
        slot->made = (block){.size = (1 + draw(self, 24)) * MIB};
        slot->mark = (unsigned char)draw(self, 256);
        if (slot->way == kinds && draw(self, 2)) slot->made.size = TAIL + draw(self, MIB);
        CUresult result = slot->way->allocate(&slot->made, stream);
        if (result != CUDA_SUCCESS) {
            REFUSED(result);
            slot->way = NULL;
        } else if (slot->made.ptr) {
            OK(cuMemsetD8Async(slot->made.ptr + slot->made.size - TAIL, slot->mark, TAIL, stream));
        }
        ++*(slot->way ? &self->served : &self->refused);
        if (step % 50 == 0) check_real_use();
    }
    for (size_t i = 0; i < SLOTS; i++)
        if (slots[i].way) check_and_free(slots[i].way, &slots[i].made, slots[i].mark, stream);
    return NULL;
}

/* The driver takes some memory for itself at the first use of a kind, which is the context's. */
static void warm_up(void) {
    CUstream stream = new_stream();
    for (const kind *way = kinds; way < kinds + kind_count; way++) {
        block made = {.size = 24 * MIB};
        OK(way->allocate(&made, stream));
        if (made.ptr) OK(cuMemsetD8Async(made.ptr + made.size - TAIL, 1, TAIL, stream));
        check_and_free(way, &made, 1, stream);
    }
    check_all_is_free();
}

/* word is the seed. */
SCENE(model) {
    player players[THREADS];
    open_device(0);
    warm_up();
    free_at_first = true_free();
    pthread_barrier_init(&pause_line, NULL, THREADS);
    for (size_t i = 0; i < THREADS; i++) {
        players[i] = (player){.state = strtoull(word, NULL, 10) * THREADS + i};
        EQUAL(pthread_create(&players[i].thread, NULL, play, &players[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(players[i].thread, NULL);
        AT_MOST(10, players[i].served);
        AT_MOST(1, players[i].refused);
    }
    check_all_is_free();
}
