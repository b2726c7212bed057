#include "core/lifetime/pins.h"

#include "core/lifetime/release.h"

#include <search.h>

typedef struct {
    const cumr_block *block;
    size_t count;
    bool is_freed;
} pins;

/* It comes after a shard's lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *pinned;

static int by_block(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)((const pins *)left)->block;
    uintptr_t b = (uintptr_t)((const pins *)right)->block;
    return (a > b) - (a < b);
}

static pins *pins_of(const cumr_block *block) {
    pins **found = tfind(&(pins){.block = block}, &pinned, by_block);
    return found ? *found : NULL;
}

bool cumr_slab_pin(const cumr_block *block) {
    pthread_mutex_lock(&lock);
    pins *self = pins_of(block);
    if (!self) {
        self = malloc(sizeof *self);
        if (self) *self = (pins){.block = block};
        if (self && !tsearch(self, &pinned, by_block)) free(self), self = NULL;
    }
    if (self) self->count++;
    pthread_mutex_unlock(&lock);
    return self != NULL;
}

CUMR_SLOW_PATH bool cumr_slab_is_pinned(const cumr_block *block) {
    pthread_mutex_lock(&lock);
    bool is_pinned = pins_of(block) != NULL;
    pthread_mutex_unlock(&lock);
    return is_pinned;
}

CUMR_SLOW_PATH bool cumr_slab_free_later(cumr_block *block) {
    if (!cumr_slab_is_pinned(block)) return false;
    cumr_order_outlive(&block->order);
    pthread_mutex_lock(&lock);
    pins *self = pins_of(block);
    if (self) self->is_freed = true;
    pthread_mutex_unlock(&lock);
    return self != NULL;
}

/* The slab's free has to follow the work on each part's stream. */
CUMR_SLOW_PATH cumr_status cumr_slab_unpin(cumr_buffer *pin) {
    cumr_status status = cumr_driver_is_down ? CUMR_OK : cumr_buffer_record(pin, &pin->order);
    if (status != CUMR_OK) status = cumr_order_sync(&pin->order);
    pthread_mutex_lock(&lock);
    pins *self = pins_of(pin->block);
    bool is_last = --self->count == 0, is_due = is_last && self->is_freed;
    if (is_last) {
        tdelete(self, &pinned, by_block);
        free(self);
    }
    pthread_mutex_unlock(&lock);
    return is_due ? cumr_block_free(pin->resource, pin->block) : status;
}
