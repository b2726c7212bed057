/* Moving extents off the device and onto it. The copies are what takes time, so the driver's work
 * on one extent is done while others are copied, and both directions run at once. */
#include "core/device/footprint.h"
#include "core/sleep/ferry.h"
#include "core/sleep/shift.h"

/* The driver makes its caller wait once it has about a thousand copies queued. */
enum { MOST_QUEUED = 32 };

typedef struct {
    cumr_side *out, *in;
    cumr_ferry down, up;
    CUevent saved[MOST_QUEUED];
    size_t queued, gone; /* extents of the way out */
    size_t freed;        /* device memory of theirs that no waking extent has counted on yet */
    cumr_spare_page spare;
    cumr_saved_error out_error;
} move;

static const cumr_sleep_ops *ops_of(const cumr_extent *extent) {
    return extent->sleeper->ops->sleep;
}

void cumr_slumber_end(cumr_slumber *self, const cumr_context *context, size_t size) {
    if (self->is_asleep) cumr_sleeping_bytes[context->ordinal] -= size;
    self->is_asleep = false;
    cumr_copies_give(&self->copy);
}

static bool is_to_be_saved(const cumr_side *side, const cumr_extent *extent) {
    return !extent->slumber->is_asleep && !side->discards && !cumr_sleep_discards(extent->tag);
}

static cumr_status take_copies(move *self) {
    size_t count = 0;
    cumr_copy_need *needs = calloc(self->out->count, sizeof *needs);
    if (!needs) return CUMR_NO_HOST_MEMORY();
    for (const cumr_extent *at = self->out->extents; at < self->out->extents + self->out->count;
         at++)
        if (is_to_be_saved(self->out, at))
            needs[count++] = (cumr_copy_need){at->size, &at->slumber->copy};
    cumr_status status = cumr_copies_take(needs, count);
    if (status == CUMR_OK) status = cumr_ferry_prepare(&self->down, needs, count);
    free(needs);
    return status;
}

static cumr_parcel *unsaved_copy(const cumr_extent *extent) {
    return extent->slumber->is_asleep ? NULL : extent->slumber->copy;
}

/* All that the host or the disk can make fail, before anything is unmapped. */
static cumr_status begin_saving(move *self) {
    if (!self->out->count) return CUMR_OK;
    CUMR_TRY(cumr_ferry_open(&self->down));
    CUMR_TRY(take_copies(self));
    for (const cumr_extent *at = self->out->extents; at < self->out->extents + self->out->count;
         at++) {
        if (!unsaved_copy(at)) continue;
        if (ops_of(at)->make_readable) CUMR_TRY(ops_of(at)->make_readable(at));
        CUMR_TRY(cumr_ferry_save_staged(&self->down, at->start, at->size, unsaved_copy(at)));
    }
    return cumr_ferry_flush(&self->down);
}

static cumr_status queue_next(move *self) {
    const cumr_extent *extent = &self->out->extents[self->queued];
    CUevent *saved = &self->saved[self->queued++ % MOST_QUEUED], event;
    if (!unsaved_copy(extent)) return CUMR_OK;
    if (!*saved) {
        CUMR_TRY(CUMR_DRIVER(event_create, &event, CU_EVENT_DISABLE_TIMING));
        *saved = event;
    }
    CUMR_TRY(
        cumr_ferry_save_pinned(&self->down, extent->start, extent->size, unsaved_copy(extent)));
    return CUMR_DRIVER(event_record, *saved, self->down.stream);
}

static void drop_spare(move *self) {
    if (self->spare.physical) self->spare.source->ops->sleep->drop_spare(&self->spare);
}

static cumr_status put_next_away(move *self, cumr_spare_page *spare) {
    while (self->queued < cumr_min(self->out->count, self->gone + MOST_QUEUED))
        CUMR_TRY(queue_next(self));
    const cumr_extent *extent = &self->out->extents[self->gone];
    if (unsaved_copy(extent))
        CUMR_TRY(CUMR_DRIVER(event_synchronize, self->saved[self->gone % MOST_QUEUED]));
    if (!extent->slumber->is_asleep)
        cumr_sleeping_bytes[extent->source->context->ordinal] += extent->size;
    extent->slumber->is_asleep = true;
    CUMR_TRY(ops_of(extent)->put_away(extent, spare));
    self->freed += cumr_extent_change(extent, false);
    self->gone++;
    return CUMR_OK;
}

static cumr_status put_away_until(move *self, size_t freed, cumr_spare_page *spare) {
    cumr_status status = self->out_error.status;
    while (status == CUMR_OK && self->freed < freed && self->gone < self->out->count)
        status = put_next_away(self, spare);
    if (status != self->out_error.status) cumr_error_save(&self->out_error, status);
    return status;
}

/* What the other side will not free is taken first, so that a wake with no room ends early. */
static cumr_status take_excess(move *self, size_t *count) {
    size_t lack = 0, coming = 0;
    for (size_t i = 0; i < self->in->count; i++)
        lack += cumr_extent_change(&self->in->extents[i], true);
    for (size_t i = 0; i < self->out->count; i++)
        coming += cumr_extent_change(&self->out->extents[i], false);
    for (*count = 0; *count < self->in->count && (lack > coming || !coming); ++*count) {
        const cumr_extent *extent = &self->in->extents[*count];
        CUMR_TRY(ops_of(extent)->take(extent, &self->spare));
        lack -= cumr_extent_change(extent, true);
    }
    return CUMR_OK;
}

static cumr_status take_in_exchange(move *self, const cumr_extent *extent) {
    size_t needed = cumr_extent_change(extent, true);
    CUMR_TRY(put_away_until(self, needed, &self->spare));
    self->freed = cumr_less(self->freed, needed);
    if (self->spare.source != extent->source) drop_spare(self);
    return ops_of(extent)->take(extent, &self->spare);
}

static cumr_status bring_in(move *self) {
    size_t taken;
    if (!self->in->count) return CUMR_OK;
    CUMR_TRY(take_excess(self, &taken));
    CUMR_TRY(cumr_ferry_open(&self->up));
    for (size_t i = 0; i < self->in->count; i++) {
        const cumr_extent *extent = &self->in->extents[i];
        if (i >= taken) CUMR_TRY(take_in_exchange(self, extent));
        CUMR_TRY(ops_of(extent)->map(extent));
        CUMR_TRY(cumr_ferry_load(&self->up, extent->start, extent->size, extent->slumber->copy));
    }
    return CUMR_OK;
}

static cumr_status finish(const cumr_side *in) {
    for (const cumr_extent *at = in->extents; at < in->extents + in->count; at++)
        if (ops_of(at)->finish) CUMR_TRY(ops_of(at)->finish(at));
    for (const cumr_extent *at = in->extents; at < in->extents + in->count; at++)
        cumr_slumber_end(at->slumber, at->source->context, at->size);
    return CUMR_OK;
}

static void undo_wake(const cumr_side *in) {
    for (const cumr_extent *at = in->extents; at < in->extents + in->count; at++)
        cumr_driver_destroyed(ops_of(at)->put_away(at, NULL),
                              "the memory of a failed waking, until the next sleep");
}

static cumr_status end_saving(move *self) {
    put_away_until(self, SIZE_MAX, NULL);
    cumr_status status = cumr_ferry_close(&self->down, cumr_error_restore(&self->out_error));
    for (size_t i = 0; i < MOST_QUEUED; i++)
        if (self->saved[i])
            CUMR_KEEPING_ERROR(
                cumr_driver_destroyed(CUMR_DRIVER(event_destroy, self->saved[i]), "an event"));
    for (size_t i = self->gone; i < self->out->count; i++)
        if (unsaved_copy(&self->out->extents[i]))
            cumr_copies_give(&self->out->extents[i].slumber->copy);
    return status;
}

cumr_status cumr_move(cumr_side *out, cumr_side *in, bool *has_slept, bool *has_woken) {
    const cumr_context *context = (out->count ? out : in)->extents->source->context;
    move self = {out, in, .down.context = context, .up.context = context};
    cumr_saved_error in_error;
    cumr_error_save(&self.out_error, begin_saving(&self));
    cumr_error_save(&in_error, self.out_error.status == CUMR_OK ? bring_in(&self) : CUMR_OK);
    drop_spare(&self);
    cumr_error_save(&self.out_error, end_saving(&self));
    *has_slept = self.out_error.status == CUMR_OK;
    cumr_status status = cumr_error_restore(*has_slept ? &in_error : &self.out_error);
    status = cumr_ferry_close(&self.up, status);
    if (status == CUMR_OK) status = finish(in);
    *has_woken = status == CUMR_OK;
    return *has_woken ? CUMR_OK : CUMR_CLEAN_UP(status, undo_wake(in));
}
