#include "core/allocation/raw_release.h"

#include "core/allocation/pointers.h"

#include <inttypes.h>

/* What a loose pointer is held under. No caller has these, so a second release of it is refused. */
static cumr_holds nobody;

/* Adaptors that must see the address first could not be told that nothing has happened. */
bool cumr_raw_release_free(cumr_raw_release *self, cumr_capture_state capture) {
    cumr_resource *mr = self->release.mr, *source = self->source;
    cumr_request request = {
        .ptr = self->release.ptr, .capture = capture, .order = &self->order, .held = &nobody};
    CUMR_ASSERT(self->state == CUMR_RAW_LOOSE);
    if (mr->needs_address || !source->ops->release_raw(source, &request, self->stream))
        return false;
    request.capture = CUMR_CAPTURE_NONE;
    self->state = CUMR_RAW_FREED;
    cumr_thread_state.raw_release = NULL;
    cumr_live_add(CUMR_LIVE_ALLOCATIONS, -1);
    cumr_tell_releasing(mr, source, &request);
    cumr_tell_released(mr, source, &request);
    return true;
}

/* Brings the pointer up to a level, and gives its block there to other holds; or claims it. */
static cumr_block *bring_up(cumr_resource *level, uintptr_t ptr, cumr_holds *heir) {
    if (cumr_pointer_enter(level, ptr) != CUMR_OK) return NULL;
    cumr_shard *shard = cumr_ledger_lock(&level->ledger, ptr);
    cumr_block *block = cumr_shard_find_raw(shard, ptr);
    if (block) block->held = heir;
    if (block && !heir) cumr_block_set_state(block, CUMR_BLOCK_CLAIMED);
    cumr_shard_unlock(shard);
    return block;
}

/* Only holds that lead down through the adaptors let a pointer pass up through them. */
CUMR_SLOW_PATH static cumr_block *claim(cumr_raw_release *self) {
    cumr_resource *mr = self->release.mr;
    uintptr_t ptr = self->release.ptr;
    bool may_rise = mr == self->source || bring_up(self->source, ptr, &mr->holds);
    cumr_block *block = may_rise ? bring_up(mr, ptr, NULL) : NULL;
    self->state = block ? CUMR_RAW_SETTLED : CUMR_RAW_LOST;
    if (block) cumr_order_assign(&block->order, &self->order);
    else
        cumr_report(CUMR_ERROR_OUT_OF_MEMORY, "leaked %zu bytes at 0x%" PRIxPTR ": %s", self->size,
                    ptr, cumr_last_error());
    return block;
}

CUMR_SLOW_PATH void cumr_raw_release_settle_now(void) {
    cumr_raw_release *self = cumr_thread_state.raw_release;
    cumr_thread_state.raw_release = NULL;
    cumr_block *block = claim(self);
    if (block) cumr_release_begin(&self->release, self->release.mr, block);
}

bool cumr_raw_release_end(cumr_raw_release *self, bool give_up) {
    if (self->state == CUMR_RAW_LOOSE &&
        !(give_up && cumr_raw_release_free(self, CUMR_CAPTURE_UNKNOWN)))
        cumr_raw_release_settle_now();
    if (self->state != CUMR_RAW_SETTLED) return false;
    bool is_kept = !give_up && cumr_release_has_block(&self->release);
    cumr_release_end(&self->release, give_up);
    return is_kept;
}

static cumr_status call_script(cumr_raw_release *self) {
    cumr_hooks *hooks = self->release.mr->hooks;
    CUMR_ASSERT_NO_LOCK();
    cumr_status status = hooks->functions->deallocate_raw(hooks, self);
    if (self->state != CUMR_RAW_LOOSE) return status;
    cumr_block *block = claim(self);
    return block ? hooks->functions->deallocate(hooks, block) : CUMR_ERROR_OUT_OF_MEMORY;
}

CUMR_WARM_PATH CUMR_NOT_INLINE bool
cumr_raw_release_run(cumr_resource *mr, cumr_resource *scripted, cumr_resource *source,
                     cumr_request *request, const CUstream *stream, cumr_status *status) {
    cumr_raw_release self = {{scripted, NULL, request->ptr}, source, .stream = stream};
    if (!source->ops->disown_raw(source, request, &nobody, &self.order)) return false;
    if (stream) self.order = cumr_order_of_handle(*stream, mr->context);
    self.order = cumr_order_copy(&self.order);
    self.size = request->size;
    request->order = &self.order;
    request->capture = CUMR_CAPTURE_UNKNOWN;
    cumr_tell_releasing(mr, scripted, request);
    *status = call_script(&self);
    if (self.state == CUMR_RAW_FREED) request->capture = CUMR_CAPTURE_NONE;
    cumr_tell_outcome(mr, scripted, request, *status);
    cumr_order_drop(&self.order);
    return true;
}
