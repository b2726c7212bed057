/* cumr_poll: the releases that were put off, and the news that waits for scripts. */
#include "core/lifetime/resource.h"
#include "core/stream/deferred.h"

/* A script cannot be entered under the lock of the list, so each search finds only the next one. */
typedef struct {
    uintptr_t after, script;
    cumr_resource *mr; /* watched */
} search;

static bool note_if_next(cumr_resource *mr, void *user) {
    search *self = user;
    const cumr_hooks *hooks = mr->ops->notifies ? mr->hooks : NULL;
    uintptr_t script = hooks ? (uintptr_t)hooks->script : 0;
    if (script <= self->after || (self->mr && script >= self->script)) return false;
    cumr_resource_watch(mr);
    if (self->mr) cumr_resource_unwatch(self->mr); /* never the last: it is listed */
    self->mr = mr;
    self->script = script;
    return false;
}

/* A thread that is in one script must not wait for another, whose thread may be polling too. */
void cumr_poll(void) {
    unsigned how = CUMR_NOTIFY_ALL | (cumr_thread_state.scripts_locked ? 0 : CUMR_NOTIFY_WAITS);
    cumr_deferred_finish();
    for (search next = {0}; !cumr_is_forked; next = (search){.after = next.script}) {
        cumr_resource_visit(note_if_next, &next);
        if (!next.mr) return;
        cumr_hooks *hooks = next.mr->hooks;
        hooks->functions->notify(hooks, how);
        cumr_resource_unwatch(next.mr);
    }
}
