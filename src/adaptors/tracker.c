#include "adaptors/tracker.h"

#include "core/base/stacks.h"
#include "core/base/tag.h"

#include <execinfo.h>
#include <stdio.h>
#include <string.h>

enum { FRAMES_KEPT = 40, FRAMES_SHOWN = 8, SCRIPT_SIZE = 256, WHERE_SIZE = 2048 };

/* Frames get their names only when somebody asks. */
typedef struct cumr_tracked {
    cumr_block entry; /* for finding it by address; it has ptr, size and tag */
    struct cumr_tracked *previous, *next;
    int frame_count;
    void *frames[FRAMES_KEPT];
    char script[SCRIPT_SIZE];
} cumr_tracked;

struct cumr_tracker {
    cumr_ledger by_address;
    cumr_lock lock; /* for the list, which is oldest first */
    cumr_tracked *first, *last;
};

cumr_tracker *cumr_tracker_create(void) {
    cumr_tracker *tracker = aligned_alloc(alignof(cumr_tracker), sizeof *tracker);
    if (tracker) cumr_ledger_init(memset(tracker, 0, sizeof *tracker));
    return tracker;
}

void cumr_tracker_destroy(cumr_tracker *tracker) {
    if (!tracker) return;
    while (tracker->first) cumr_tracker_remove(tracker, tracker->first->entry.ptr);
    cumr_ledger_take_all(&tracker->by_address);
    free(tracker);
}

CUMR_NOT_INLINE cumr_status cumr_tracker_add(cumr_tracker *tracker, cumr_resource *mr,
                                             const cumr_request *request) {
    cumr_tracked *self = calloc(1, sizeof *self);
    if (!self) return CUMR_NO_HOST_MEMORY();
    self->entry = (cumr_block){.ptr = request->ptr, .tag = request->tag, .size = request->size};
    cumr_hooks *hooks = mr->hooks;
    bool is_scripts_own =
        hooks && hooks->functions->describe_caller(hooks, self->script, sizeof self->script);
    if (!is_scripts_own) self->frame_count = backtrace(self->frames, FRAMES_KEPT);
    cumr_ledger_add(&tracker->by_address, &self->entry);
    cumr_lock_acquire(&tracker->lock);
    self->previous = tracker->last;
    *(tracker->last ? &tracker->last->next : &tracker->first) = self;
    tracker->last = self;
    cumr_lock_release(&tracker->lock);
    return CUMR_OK;
}

CUMR_NOT_INLINE void cumr_tracker_remove(cumr_tracker *tracker, uintptr_t ptr) {
    cumr_shard *shard = cumr_ledger_lock(&tracker->by_address, ptr);
    cumr_tracked *self = (cumr_tracked *)cumr_shard_find(shard, ptr);
    CUMR_ASSERT(self);
    cumr_shard_unlink(shard, &self->entry);
    cumr_shard_unlock(shard);
    cumr_lock_acquire(&tracker->lock);
    *(self->previous ? &self->previous->next : &tracker->first) = self->next;
    *(self->next ? &self->next->previous : &tracker->last) = self->previous;
    cumr_lock_release(&tracker->lock);
    free(self);
}

static void describe(const cumr_tracked *self, char *text, size_t size) {
    size_t length = (size_t)snprintf(text, size, "%s", self->script);
    for (int i = 0, shown = 0; i < self->frame_count && shown < FRAMES_SHOWN && length < size;
         i++) {
        char frame[WHERE_SIZE] = "";
        cumr_write_native_frame(&self->frames[i], frame, sizeof frame);
        if (!*frame) continue;
        length +=
            (size_t)snprintf(text + length, size - length, "%s%s", length ? ", from " : "", frame);
        shown++;
    }
}

cumr_status cumr_tracker_visit(cumr_tracker *tracker, cumr_live_visitor visit, void *user) {
    size_t count = 0, copied = 0;
    cumr_lock_acquire(&tracker->lock);
    for (const cumr_tracked *at = tracker->first; at; at = at->next) count++;
    cumr_tracked *copies = malloc((count + 1) * sizeof *copies);
    for (const cumr_tracked *at = tracker->first; at && copies; at = at->next)
        copies[copied++] = *at;
    cumr_lock_release(&tracker->lock);
    if (!copies) return CUMR_NO_HOST_MEMORY();
    for (const cumr_tracked *at = copies; at < copies + copied; at++) {
        char where[WHERE_SIZE];
        describe(at, where, sizeof where);
        visit(user, &(cumr_live_allocation){sizeof(cumr_live_allocation), (void *)at->entry.ptr,
                                            at->entry.size, cumr_tag_name(at->entry.tag), where});
    }
    free(copies);
    return CUMR_OK;
}
