/* Giving unused memory back. A resource that a reload has replaced lives as long as its last block,
 * and nothing allocates from it any more, so its free memory would otherwise be lost until then. */
#include "core/allocation/trim.h"
#include "core/device/charges.h"
#include "core/lifetime/beneath.h"
#include "core/lifetime/front.h"
#include "core/stream/deferred.h"

static _Atomic(bool (*)(int device)) reclaimer;

void cumr_idle_set_reclaimer(bool (*reclaim)(int device)) {
    reclaimer = reclaim;
}

bool cumr_idle_reclaim(int device) {
    bool (*reclaim)(int) = reclaimer;
    if (!reclaim || device == CUMR_NO_DEVICE || cumr_is_forked) return false;
    bool has_released;
    CUMR_KEEPING_ERROR(has_released = reclaim(device));
    return has_released;
}

static bool trims_by_itself(cumr_resource *mr, const void *router) {
    const cumr_hooks *hooks = mr->hooks;
    return mr != router && (!mr->upstream || mr->has_upstream_handle || mr->ops->on.trimmed ||
                            (hooks && hooks->overrides & CUMR_OVERRIDES_TRIM));
}

/* Branches often share a source, which is trimmed once. A failure is no reason to skip the rest. */
static cumr_status trim_branches(cumr_resource *router, size_t keep_bytes) {
    cumr_found found = {0};
    cumr_saved_error first;
    cumr_error_save(&first, cumr_find_beneath(router, trims_by_itself, router, &found));
    for (size_t i = 0; i < found.count; i++) {
        cumr_status status = cumr_resource_trim_through(found.items[i], keep_bytes);
        if (first.status == CUMR_OK) cumr_error_save(&first, status);
    }
    return cumr_found_drop(&found, cumr_error_restore(&first));
}

cumr_status cumr_resource_trim_itself(cumr_resource *mr, size_t keep_bytes) {
    cumr_deferred_finish();
    if (mr->is_router) return trim_branches(mr, keep_bytes);
    if (mr->has_upstream_handle) return cumr_resource_trim(mr->upstream, keep_bytes);
    if (!mr->upstream) return mr->ops->trim ? mr->ops->trim(mr, keep_bytes) : CUMR_OK;
    cumr_status status = cumr_resource_trim_through(mr->upstream, keep_bytes);
    if (mr->ops->on.trimmed) mr->ops->on.trimmed(mr);
    return status;
}

cumr_status cumr_resource_trim_through(cumr_resource *mr, size_t keep_bytes) {
    cumr_hooks *hooks = cumr_resource_hooks_for(mr, CUMR_OVERRIDES_TRIM);
    bool has_run = false;
    if (hooks) CUMR_TRY(hooks->functions->trim(hooks, keep_bytes, false, &has_run));
    return has_run ? CUMR_OK : cumr_resource_trim_itself(mr, keep_bytes);
}

/* A failure is reported, since it is no reason to skip the rest. */
static void trim_replaced(const cumr_resource *mr, const cumr_resource *serving,
                          size_t keep_bytes) {
    for (cumr_generation *at = cumr_generations_of(mr); at; at = at->next) {
        if (at == at->front->current || !cumr_holds_enter(&at->holds)) continue;
        if (at->holds.resource != serving) {
            cumr_status status = cumr_resource_trim_through(at->holds.resource, keep_bytes);
            if (status != CUMR_OK) cumr_report(status, "%s", cumr_last_error());
        }
        cumr_holds_leave(&at->holds, 1);
    }
}

cumr_status cumr_resource_trim(cumr_resource *mr, size_t keep_bytes) {
    CUMR_REQUIRE(mr);
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter(mr, &entry));
    cumr_idle_reclaim(cumr_resource_device(entry.mr));
    trim_replaced(mr, entry.mr, keep_bytes);
    return cumr_resource_leave(&entry, cumr_resource_trim_through(entry.mr, keep_bytes));
}

typedef struct {
    const cumr_context *context;
    const cumr_resource *own;
} neighbours;

/* Such a script keeps blocks, and only its trim can give them back. */
static cumr_hooks *keeper_of(const cumr_resource *mr) {
    const unsigned both = CUMR_OVERRIDES_DEALLOCATE | CUMR_OVERRIDES_TRIM;
    cumr_hooks *hooks = mr->hooks;
    return hooks && (hooks->overrides & both) == both ? hooks : NULL;
}

static bool is_neighbour(cumr_resource *mr, const void *user) {
    const neighbours *self = user;
    return mr != self->own && ((mr->ops->trim && mr->is_open) || keeper_of(mr)) &&
           mr->context == self->context && !(mr->access & CUMR_HOST_ACCESSIBLE);
}

/* False if the resource's own limit must be the cause, or if no trim could be enough. */
static bool is_device_short(const cumr_context *context, size_t size) {
    size_t free_bytes, total_bytes;
    if (cumr_device_memory_info(context->ordinal, &free_bytes, &total_bytes) != CUMR_OK ||
        size > total_bytes)
        return false;
    return cumr_min(cumr_footprint_room(context->ordinal, 0), free_bytes) <
           size + CUMR_LARGEST_PIECE;
}

/* The sources' failures are left to the allocation to report. */
static bool trim_sources(const cumr_context *context, const cumr_resource *own, size_t size) {
    size_t count;
    cumr_resource **found = cumr_resource_gather(is_neighbour, &(neighbours){context, own}, &count);
    bool is_due = count && (!size || is_device_short(context, size));
    for (size_t i = 0; is_due && i < count; i++) {
        cumr_hooks *hooks = keeper_of(found[i]);
        bool has_run;
        cumr_status status = hooks ? hooks->functions->trim(hooks, 0, true, &has_run) : CUMR_OK;
        if (status != CUMR_OK) cumr_report(status, "%s", cumr_last_error());
    }
    for (size_t i = 0; i < count; i++) {
        if (is_due && found[i]->ops->trim) found[i]->ops->trim(found[i], 0);
        cumr_resource_unref(found[i]);
    }
    free(found);
    return is_due;
}

bool cumr_trim_neighbours(const cumr_resource *mr, size_t size) {
    if (mr->upstream || !mr->context || mr->access & CUMR_HOST_ACCESSIBLE) return false;
    return trim_sources(mr->context, mr, size);
}

bool cumr_trim_device(const cumr_context *context) {
    bool has_released;
    CUMR_KEEPING_ERROR(has_released =
                           !cumr_stream_any_capturing(context) && trim_sources(context, NULL, 0));
    return has_released;
}

bool cumr_resource_make_room(cumr_resource *mr) {
    cumr_hooks *hooks = mr->hooks;
    cumr_saved_error error;
    cumr_error_set_aside(&error);
    bool has_released = cumr_idle_reclaim(cumr_resource_device(mr));
    has_released |= hooks && hooks->functions->reclaim(hooks);
    has_released |= !cumr_stream_any_capturing(mr->context) && cumr_trim_neighbours(mr, 0);
    cumr_error_restore(&error);
    return has_released;
}
