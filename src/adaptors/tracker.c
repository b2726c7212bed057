#include "adaptors/tracker.h"

#include "core/tag.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

enum { FRAMES_KEPT = 40, FRAMES_SHOWN = 8, SCRIPT_SIZE = 256, WHERE_SIZE = 2048 };

/* Frames get their names only when somebody asks. */
struct cumr_tracked {
    cumr_tracked *previous, *next;
    uintptr_t ptr;
    size_t size;
    cumr_tag_id tag;
    int frame_count;
    void *frames[FRAMES_KEPT];
    char script[SCRIPT_SIZE];
};

cumr_status cumr_tracked_create(cumr_resource *mr, const cumr_block *block,
                                cumr_tracked **tracked) {
    cumr_tracked *self = *tracked = calloc(1, sizeof *self);
    if (!self) return CUMR_NO_HOST_MEMORY();
    self->size = block->size;
    self->tag = block->tag;
    cumr_hooks *hooks = mr->hooks;
    bool is_scripts_own =
        hooks && hooks->script == cumr_thread_state.script &&
        hooks->functions->describe_caller(hooks, self->script, sizeof self->script);
    if (!is_scripts_own) self->frame_count = backtrace(self->frames, FRAMES_KEPT);
    return CUMR_OK;
}

void cumr_tracker_add(cumr_tracker *tracker, cumr_tracked *self, cumr_block *block) {
    self->ptr = block->ptr;
    block->tracked = self;
    cumr_lock_acquire(&tracker->lock);
    self->previous = tracker->last;
    *(tracker->last ? &tracker->last->next : &tracker->first) = self;
    tracker->last = self;
    cumr_lock_release(&tracker->lock);
}

size_t cumr_tracker_remove(cumr_tracker *tracker, const cumr_block *block) {
    cumr_tracked *self = block->tracked;
    size_t size = self->size;
    cumr_lock_acquire(&tracker->lock);
    *(self->previous ? &self->previous->next : &tracker->first) = self->next;
    *(self->next ? &self->next->previous : &tracker->last) = self->previous;
    cumr_lock_release(&tracker->lock);
    free(self);
    return size;
}

static bool is_plumbing(const char *file) {
    static const char *const prefixes[] = {"libcumr", "cumr.so", "liblua", "libasan", "libtsan"};
    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
        if (strncmp(file, prefixes[i], strlen(prefixes[i])) == 0) return true;
    return false;
}

/* addr2line takes the address that the call was linked at. Only where the code is position
 * independent is that its offset from the start of the file. */
static void describe(const cumr_tracked *self, char *text, size_t size) {
    size_t length = (size_t)snprintf(text, size, "%s", self->script);
    for (int i = 0, shown = 0; i < self->frame_count && shown < FRAMES_SHOWN && length < size;
         i++) {
        Dl_info frame;
        struct link_map *object;
        const char *call = (const char *)self->frames[i] - 1;
        if (!dladdr1(call, &frame, (void **)&object, RTLD_DL_LINKMAP) ||
            is_plumbing(basename(frame.dli_fname)))
            continue;
        length += (size_t)snprintf(text + length, size - length, "%s%s+0x%" PRIxPTR "%s%.200s",
                                   length ? ", from " : "", basename(frame.dli_fname),
                                   (uintptr_t)call - object->l_addr, frame.dli_sname ? " " : "",
                                   frame.dli_sname ? frame.dli_sname : "");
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
        visit(user, &(cumr_live_allocation){sizeof(cumr_live_allocation), (void *)at->ptr, at->size,
                                            cumr_tag_name(at->tag), where});
    }
    free(copies);
    return CUMR_OK;
}
