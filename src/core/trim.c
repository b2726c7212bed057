/* Giving unused memory back. A resource that a reload has replaced lives as long as its last block,
 * and nothing allocates from it any more, so its free memory would otherwise be lost until then. */
#include "core/front.h"
#include "core/idle.h"

cumr_status cumr_resource_trim_itself(cumr_resource *mr, size_t keep_bytes) {
    cumr_poll();
    return mr->ops->trim ? mr->ops->trim(mr, keep_bytes) : CUMR_OK;
}

cumr_status cumr_resource_trim_through(cumr_resource *mr, size_t keep_bytes) {
    cumr_hooks *hooks = cumr_resource_hooks_for(mr, CUMR_OVERRIDES_TRIM);
    bool has_run = false;
    if (hooks) CUMR_TRY(hooks->functions->trim(hooks, keep_bytes, &has_run));
    return has_run ? CUMR_OK : cumr_resource_trim_itself(mr, keep_bytes);
}

/* Returns whether there was any. A failure is reported, since it is no reason to skip the rest. */
static bool trim_replaced(const cumr_resource *mr, const cumr_resource *serving,
                          cumr_status (*trim)(cumr_resource *, size_t), size_t keep_bytes) {
    bool has_found = false;
    for (cumr_generation *at = cumr_generations_of(mr); at; at = at->next) {
        if (at == at->front->current || !cumr_holds_enter(&at->holds)) continue;
        if (at->holds.resource != serving) {
            cumr_status status = trim(at->holds.resource, keep_bytes);
            if (status != CUMR_OK) cumr_report(status, "%s", cumr_last_error());
            has_found = true;
        }
        cumr_holds_leave(&at->holds, 1);
    }
    return has_found;
}

cumr_status cumr_resource_trim(cumr_resource *mr, size_t keep_bytes) {
    CUMR_REQUIRE(mr);
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter(mr, &entry));
    cumr_idle_reclaim(cumr_resource_device(entry.mr));
    trim_replaced(mr, entry.mr, cumr_resource_trim_through, keep_bytes);
    return cumr_resource_leave(&entry, cumr_resource_trim_through(entry.mr, keep_bytes));
}

/* It runs no script: the caller may be inside one policy, and this may be another's. Its failure
 * is left to the allocation to report. */
static cumr_status trim_source(cumr_resource *mr, size_t keep_bytes) {
    while (mr->upstream) mr = mr->upstream;
    if (mr->ops->trim) mr->ops->trim(mr, keep_bytes);
    return CUMR_OK;
}

typedef struct {
    uintptr_t after;
    cumr_resource *found; /* watched */
} search;

/* By address, since the list of resources may change between two searches. */
static bool note_if_next(cumr_resource *mr, void *user) {
    search *wanted = user;
    if (mr->ops != &cumr_front_ops || ((cumr_front *)mr)->only || (uintptr_t)mr <= wanted->after ||
        (wanted->found && (uintptr_t)mr > (uintptr_t)wanted->found))
        return false;
    cumr_resource_watch(mr);
    if (wanted->found) cumr_resource_unwatch(wanted->found); /* never the last: it is listed */
    wanted->found = mr;
    return false;
}

bool cumr_trim_replaced(void) {
    bool has_found = false;
    for (search wanted = {0};; wanted = (search){(uintptr_t)wanted.found, NULL}) {
        cumr_resource_visit(note_if_next, &wanted);
        if (!wanted.found) return has_found;
        has_found |= trim_replaced(wanted.found, NULL, trim_source, 0);
        cumr_resource_unwatch(wanted.found);
    }
}

bool cumr_resource_make_room(cumr_resource *mr) {
    cumr_hooks *hooks = mr->hooks;
    cumr_saved_error error;
    cumr_error_set_aside(&error);
    bool has_released = cumr_idle_reclaim(cumr_resource_device(mr));
    has_released |= hooks && hooks->functions->reclaim(hooks);
    has_released |= !cumr_stream_any_capturing(mr->context) && cumr_trim_replaced();
    cumr_error_restore(&error);
    return has_released;
}
