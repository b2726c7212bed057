/* Telling adaptors that memory beneath them has fallen asleep or woken. Memory sleeps by tag, so
 * each hears the bytes of a tag, and not of each block. */
#include "core/lifetime/front.h"
#include "core/sleep/shift.h"

static bool is_same(cumr_resource *mr, const void *other) {
    return mr == other;
}

static bool stands_on(cumr_resource *mr, const cumr_resource *lower) {
    cumr_found found = {0};
    while (mr != lower && mr->upstream && !mr->is_router) mr = mr->upstream;
    if (mr == lower) return true;
    CUMR_KEEPING_ERROR(cumr_find_beneath(mr, is_same, lower, &found));
    bool is_found = found.count;
    cumr_found_drop(&found, CUMR_OK);
    return is_found;
}

static bool listens(cumr_resource *mr, const void *user) {
    (void)user;
    return mr->ops->on.slept && mr->is_open;
}

typedef enum { SLEPT, MAY_WAKE, AWAKE } news;

/* Neighbouring extents of one tag are told together. It stops after that many runs, or at the
 * first refusal, and leaves the number that it has told. */
static cumr_status tell(cumr_resource *adaptor, const cumr_side *side, news kind, size_t *runs) {
    const cumr_extent *at = side->extents, *end = at + side->count;
    size_t most = *runs;
    for (*runs = 0; at < end && *runs < most; ++*runs) {
        const cumr_extent *first = at;
        size_t bytes = 0;
        for (; at < end && at->source == first->source && at->tag == first->tag; at++)
            bytes += kind == SLEPT ? at->requested : at->size;
        if (!stands_on(adaptor, first->source)) continue;
        if (kind == SLEPT) adaptor->ops->on.slept(adaptor, first->tag, bytes, first->stays_awake);
        else CUMR_TRY(adaptor->ops->on.waking(adaptor, first->tag, bytes, kind == MAY_WAKE));
    }
    return CUMR_OK;
}

static bool is_listener(cumr_resource *mr, void *user) {
    return listens(mr, user) && mr->references;
}

cumr_status cumr_listeners_find(cumr_listeners *self) {
    self->items = cumr_resource_gather(listens, NULL, &self->count);
    return self->items || !cumr_resource_visit(is_listener, NULL) ? CUMR_OK : CUMR_NO_HOST_MEMORY();
}

void cumr_listeners_drop(cumr_listeners *self) {
    for (size_t i = 0; i < self->count; i++) cumr_resource_unref(self->items[i]);
    free(self->items);
}

void cumr_tell_slept(const cumr_listeners *all, const cumr_side *side) {
    for (size_t i = 0; i < all->count; i++) tell(all->items[i], side, SLEPT, &(size_t){SIZE_MAX});
}

void cumr_tell_awake(const cumr_listeners *all, const cumr_side *side) {
    for (size_t i = 0; i < all->count; i++) tell(all->items[i], side, AWAKE, &(size_t){SIZE_MAX});
}

cumr_status cumr_ask_to_wake(const cumr_listeners *all, const cumr_side *side,
                             cumr_resource **quota) {
    for (size_t i = 0; i < all->count; i++) {
        size_t runs = SIZE_MAX;
        cumr_status status = tell(all->items[i], side, MAY_WAKE, &runs);
        if (status == CUMR_OK) continue;
        cumr_resource_ref(*quota = all->items[i]);
        tell(*quota, side, SLEPT, &runs);
        cumr_tell_slept(&(cumr_listeners){all->items, i}, side);
        return status;
    }
    return CUMR_OK;
}
