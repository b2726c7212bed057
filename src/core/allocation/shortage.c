/* What is tried before a request fails for lack of memory or quota. */
#include "core/allocation/neighbours.h"
#include "core/allocation/serve.h"
#include "core/allocation/trim.h"
#include "core/stream/deferred.h"

enum { MOST_ATTEMPTS = 64 };

static bool is_shortage(cumr_status status) {
    return status == CUMR_ERROR_OUT_OF_MEMORY || status == CUMR_OVER_QUOTA;
}

/* The last try of a request. */
typedef struct {
    cumr_saved_error error;
    bool is_injected;
} outcome;

static void try_again(cumr_resource *mr, cumr_request *request, cumr_block *block, outcome *last) {
    uint16_t injected_faults = cumr_thread_state.injected_faults;
    request->capture = CUMR_CAPTURE_UNKNOWN; /* a script has run since */
    cumr_error_save(&last->error, cumr_serve_once(mr, request, block));
    last->is_injected = injected_faults != cumr_thread_state.injected_faults;
}

/* Before a shortage counts, the host's idle memory is reclaimed, releases that were put off are
 * finished, the device's other sources are trimmed, the group's other members give back what is
 * idle, the script's garbage is collected and on_exhausted is asked. An injected fault, which
 * changes the thread's count, gets only the last.
 */
static cumr_status make_room(cumr_resource *mr, cumr_request *request, cumr_block *block,
                             cumr_status failure, uint16_t injected_faults,
                             cumr_buffer **substitute) {
    bool is_injected = injected_faults != cumr_thread_state.injected_faults;
    cumr_hooks *hooks = mr->hooks;
    const cumr_order *order = request->order;
    size_t size = request->size;
    outcome last = {.is_injected = is_injected};
    cumr_error_save(&last.error, failure);
    if (!is_injected && cumr_idle_reclaim(cumr_resource_device(mr)))
        try_again(mr, request, block, &last);
    if (is_shortage(last.error.status) && !last.is_injected && cumr_deferred_handles &&
        !cumr_order_is_capturing(order)) {
        cumr_deferred_finish();
        try_again(mr, request, block, &last);
    }
    if (last.error.status == CUMR_ERROR_OUT_OF_MEMORY && !last.is_injected &&
        !cumr_order_is_capturing(order) && cumr_trim_neighbours(mr, size))
        try_again(mr, request, block, &last);
    if (last.error.status == CUMR_ERROR_OUT_OF_MEMORY && !last.is_injected && !mr->upstream &&
        !mr->is_router && cumr_ask_neighbours(cumr_device_of_memory(mr), size))
        try_again(mr, request, block, &last);
    for (int attempt = 1; hooks && is_shortage(last.error.status); attempt++) {
        if (!last.is_injected && hooks->functions->reclaim(hooks)) {
            try_again(mr, request, block, &last);
            if (!is_shortage(last.error.status)) break;
        }
        if (attempt > MOST_ATTEMPTS || !cumr_resource_hooks_for(mr, CUMR_OVERRIDES_ON_EXHAUSTED))
            break;
        bool again = false;
        CUMR_TRY(hooks->functions->on_exhausted(hooks, size, order, attempt, &again, substitute));
        if (*substitute) return cumr_serve_check_scripted(mr, "on_exhausted", *substitute, size);
        if (!again) break;
        try_again(mr, request, block, &last);
    }
    if (last.error.status == CUMR_OVER_QUOTA) last.error.status = CUMR_ERROR_REFUSED;
    return cumr_error_restore(&last.error);
}

CUMR_SLOW_PATH cumr_status cumr_serve_give_up(cumr_resource *mr, cumr_status failure) {
    cumr_hooks *hooks = mr->hooks;
    return hooks
               ? CUMR_CLEAN_UP(failure,
                               hooks->functions->notify(hooks, CUMR_NOTIFY_ALL | CUMR_NOTIFY_WAITS))
               : failure;
}

CUMR_SLOW_PATH cumr_status cumr_serve_again(cumr_resource *mr, cumr_request *request,
                                            cumr_block *block, cumr_status status,
                                            uint16_t injected_faults, cumr_buffer **substitute) {
    if (is_shortage(status))
        status = make_room(mr, request, block, status, injected_faults, substitute);
    return status == CUMR_OK ? CUMR_OK : cumr_serve_give_up(mr, status);
}
