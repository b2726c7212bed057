#include "core/sleep/shift.h"

#include "core/device/charges.h"
#include "core/stream/deferred.h"

#include <cumr/device.h>

bool cumr_side_covers(const cumr_side *self, cumr_tag_id tag) {
    if (!self->is_wanted || (self->is_from_outside && !cumr_sleep_is_open_to_outside(tag)))
        return false;
    return self->is_waking ? cumr_sleep_concerns(tag, self->tag)
                           : cumr_tag_is_within(tag, self->tag);
}

cumr_status cumr_side_add(cumr_side *self, const cumr_extent *extent) {
    if (self->count == self->room) {
        cumr_extent *grown = realloc(self->extents, (2 * self->room + 16) * sizeof *grown);
        if (!grown) return CUMR_NO_HOST_MEMORY();
        self->extents = grown;
        self->room = 2 * self->room + 16;
    }
    self->extents[self->count++] = *extent;
    self->bytes += extent->size;
    return CUMR_OK;
}

/* The device memory that a side takes or frees; with a source, only that one's. */
static size_t change_of(const cumr_side *side, const cumr_resource *source) {
    size_t bytes = 0;
    for (const cumr_extent *at = side->extents; at < side->extents + side->count; at++)
        if (!source || at->source == source) bytes += cumr_extent_change(at, side->is_waking);
    return bytes;
}

static void blame(cumr_shift *self, cumr_resource *source) {
    if (!self->source) cumr_resource_ref(self->source = source);
}

static cumr_status check_room(cumr_shift *self, const cumr_found *sources) {
    size_t lack = cumr_less(change_of(&self->in, NULL), change_of(&self->out, NULL));
    for (size_t i = 0; i < sources->count; i++) {
        cumr_resource *source = sources->items[i];
        size_t own = cumr_less(change_of(&self->in, source), change_of(&self->out, source));
        if (own && source->ops->sleep->has_room &&
            !source->ops->sleep->has_room(source, own, cumr_min(own, lack))) {
            blame(self, source);
            return CUMR_ERROR_OUT_OF_MEMORY;
        }
    }
    int device = self->in.extents->source->context->ordinal;
    return lack && cumr_footprint_room(device, lack) < lack ? CUMR_ERROR_OUT_OF_MEMORY : CUMR_OK;
}

/* In an exchange the adaptors hear of the sleep first, since the wake needs its room. */
static cumr_status move(cumr_shift *self, const cumr_found *sources, const cumr_listeners *all) {
    cumr_side none = {0}, *out = &self->out, *in = &self->in;
    cumr_saved_error refusal = {0};
    bool has_slept = false, has_woken = false;
    cumr_error_clear(); /* a limit sets no text, and an earlier call's would mislead */
    if (in->count) {
        cumr_tell_slept(all, out);
        cumr_status status = cumr_ask_to_wake(all, in, &self->quota);
        cumr_error_save(&refusal, status == CUMR_OK ? check_room(self, sources) : status);
    }
    cumr_side *admitted = refusal.status == CUMR_OK ? in : &none;
    cumr_status status = CUMR_OK;
    if (out->count || admitted->count)
        status = CUMR_IN_SCOPE((out->count ? out : in)->extents->source->context,
                               cumr_move(out, admitted, &has_slept, &has_woken));
    if (has_slept && !in->count) cumr_tell_slept(all, out);
    if (!has_slept && in->count) cumr_tell_awake(all, out);
    if (!has_slept) out->bytes = 0;
    if (!in->count || (has_woken && admitted == in)) return status;
    if (!self->quota) cumr_tell_slept(all, in);
    if (status == CUMR_OK) status = cumr_error_restore(&refusal);
    if (has_slept || !out->count) blame(self, in->extents->source);
    self->lack = change_of(in, NULL);
    self->tag = in->extents->tag;
    return status;
}

/* Any stream may be using the memory, so a sleep waits for the whole of each device. */
static cumr_status choose(cumr_shift *self, const cumr_found *sleepers) {
    for (size_t i = 0; i < sleepers->count; i++) {
        cumr_resource *sleeper = sleepers->items[i];
        if (self->out.is_wanted) CUMR_TRY(sleeper->ops->sleep->choose(sleeper, &self->out));
        if (self->in.is_wanted) CUMR_TRY(sleeper->ops->sleep->choose(sleeper, &self->in));
    }
    for (uint64_t devices = self->out.devices; devices; devices &= devices - 1)
        CUMR_TRY(cumr_device_sync(__builtin_ctzll(devices)));
    for (size_t i = 0; i < sleepers->count && self->out.devices; i++) {
        cumr_resource *sleeper = sleepers->items[i];
        if (sleeper->ops->sleep->choose_at_rest)
            CUMR_TRY(sleeper->ops->sleep->choose_at_rest(sleeper, &self->out));
    }
    return CUMR_OK;
}

static int by_address(const void *left, const void *right) {
    uintptr_t a = (uintptr_t) * (cumr_resource *const *)left;
    uintptr_t b = (uintptr_t) * (cumr_resource *const *)right;
    return (a > b) - (a < b);
}

/* Sleepers are locked in the order of their addresses. An adaptor may end with its reference, and
 * run a script then, so those are dropped after the locks. */
static cumr_status run(cumr_shift *self, const cumr_found *sources, cumr_found *sleepers) {
    cumr_listeners all = {0};
    for (size_t i = 0; i < sources->count; i++) {
        cumr_resource *source = sources->items[i];
        if (self->out.is_wanted) CUMR_TRY(source->ops->sleep->find(source, &self->out, sleepers));
        if (self->in.is_wanted) CUMR_TRY(source->ops->sleep->find(source, &self->in, sleepers));
    }
    if (!sleepers->count) return CUMR_OK;
    qsort(sleepers->items, sleepers->count, sizeof(cumr_resource *), by_address);
    for (size_t i = 0; i < sleepers->count; i++)
        sleepers->items[i]->ops->sleep->lock(sleepers->items[i]);
    cumr_status status = choose(self, sleepers);
    bool is_due = status == CUMR_OK && (self->out.count || self->in.count);
    if (is_due) status = cumr_listeners_find(&all);
    if (is_due && status == CUMR_OK) status = move(self, sources, &all);
    else self->out.bytes = 0;
    for (size_t i = 0; i < sleepers->count; i++)
        sleepers->items[i]->ops->sleep->unlock(sleepers->items[i]);
    cumr_listeners_drop(&all);
    if (is_due) cumr_copies_tidy();
    return status;
}

static void clear_side(cumr_side *side) {
    free(side->extents);
    side->extents = NULL;
    side->count = side->room = 0;
}

void cumr_shift_clear(cumr_shift *self) {
    if (self->source) cumr_resource_unref(self->source);
    if (self->quota) cumr_resource_unref(self->quota);
    self->source = self->quota = NULL;
}

cumr_status cumr_shift_run(cumr_shift *self) {
    cumr_found sources = {0}, sleepers = {0};
    cumr_shift_clear(self);
    self->out.bytes = self->in.bytes = self->out.devices = 0;
    self->out.left = (cumr_left_awake){0};
    cumr_deferred_finish();
    cumr_status status = cumr_sleep_find_sources(self->mr, &sources);
    if (status == CUMR_OK) status = run(self, &sources, &sleepers);
    clear_side(&self->out);
    clear_side(&self->in);
    return cumr_found_drop(&sources, cumr_found_drop(&sleepers, status));
}
