/* The limit: charging memory to it, and showing it as the size of the device. */
#include "hosts/run/engine/engine.h"

#include "control/control.h"
#include "core/allocation/trim.h"
#include "core/base/thread.h"
#include "core/device/member.h"
#include "hosts/run/job.h"

static char uuids[CUMR_MAX_DEVICES][CUMR_UUID_SIZE];

static size_t limit_of(size_t total) {
    if (run_job.share >= RUN_WHOLE_DEVICE) return run_job.limit;
    return cumr_min(run_job.limit,
                    (size_t)((double)total * (double)run_job.share / RUN_WHOLE_DEVICE));
}

static size_t held_on(int device) {
    cumr_footprint footprint;
    cumr_footprint_read(device, &footprint);
    return (size_t)footprint.bytes[CUMR_ALL_SIZES].current;
}

static void narrow(run_view *view, size_t limit, size_t held) {
    view->total = cumr_min(view->total, limit);
    view->free = cumr_min(view->free, limit > held ? limit - held : 0);
}

static void narrow_to_device(run_view *view, int device) {
    narrow(view, cumr_footprint_limit(device), held_on(device));
}

/* Graphs and lingering blocks give memory back unseen. */
static void refresh(int device, bool is_thorough) {
    run_graphs_refresh(device);
    run_sweep_lingering(is_thorough);
}

static bool reclaim_unseen(int device) {
    bool has_released = run_sweep_lingering(true);
    return run_graphs_trim(device) || has_released;
}

static bool trim_policy(int device) {
    const cumr_context *context = run_job.policy ? cumr_context_if_open(device) : NULL;
    return context && cumr_trim_device(context);
}

/* A budget can change, so the policy is not shown it as the size of its device. */
static void narrow_to_group(run_view *view, int device) {
    cumr_member_narrow(uuids[device], held_on(device), &view->total, &view->free);
}

static CUresult total_memory_for_policy(size_t *bytes, CUdevice device) {
    CUresult result = run_driver.total_memory(bytes, device);
    if (result == CUDA_SUCCESS && device < CUMR_MAX_DEVICES)
        *bytes = cumr_min(*bytes, cumr_footprint_limit(device));
    return result;
}

static CUresult total_memory(size_t *bytes, CUdevice device) {
    CUresult result = run_driver.total_memory(bytes, device);
    if (result != CUDA_SUCCESS || device >= CUMR_MAX_DEVICES) return result;
    run_view view = {*bytes, 0};
    narrow_to_group(&view, device);
    *bytes = cumr_min(view.total, cumr_footprint_limit(device));
    return result;
}

static CUresult show_memory(size_t *free_bytes, size_t *total_bytes, bool shows_group) {
    run_view view;
    run_place place;
    CUresult result = run_driver.memory_info(&view.free, &view.total);
    if (result != CUDA_SUCCESS) return result;
    if (!run_current_place(&place)) return CUDA_ERROR_INVALID_CONTEXT;
    if (shows_group) narrow_to_group(&view, place.device);
    narrow_to_device(&view, place.device);
    if (free_bytes) *free_bytes = view.free;
    if (total_bytes) *total_bytes = view.total;
    return CUDA_SUCCESS;
}

static CUresult memory_info_for_policy(size_t *free_bytes, size_t *total_bytes) {
    return show_memory(free_bytes, total_bytes, false);
}

/* What the program has freed must show as free, and only a trim tells how much of it is whole
 * pages. */
static CUresult memory_info(size_t *free_bytes, size_t *total_bytes) {
    run_place place;
    if (run_current_place(&place)) {
        cumr_member_use(place.device); /* for its share; an allocation tells of a failure */
        refresh(place.device, true);
        trim_policy(place.device);
    }
    return show_memory(free_bytes, total_bytes, true);
}

void run_add_device_calls(run_calls *calls) {
    calls->total_memory = total_memory;
    calls->memory_info = memory_info;
}

/* NVML's numbers are not CUDA's. Its UUIDs begin with "GPU-" or "MIG-". */
void run_narrow_nvml(const char *uuid, run_view *view) {
    const char *dash = strchr(uuid, '-');
    for (int device = 0; dash && !cumr_is_forked && device < run_device_count; device++) {
        if (strcmp(dash + 1, uuids[device]) != 0) continue;
        refresh(device, true);
        narrow_to_group(view, device);
        narrow_to_device(view, device);
        return;
    }
    size_t limit = limit_of(view->total);
    if (dash && !cumr_is_forked) cumr_member_narrow(dash + 1, 0, &view->total, &view->free);
    narrow(view, limit, 0);
}

static uint64_t live_bytes(int device) {
    return run_ledger_totals(device).live_bytes;
}

/* The policy sees the limit as its device too, so that its shares and pages are in proportion. */
cumr_status run_set_limits(void) {
    int count;
    CUMR_TRY(cumr_device_count(&count));
    for (int device = 0; device < count; device++) {
        size_t total;
        CUMR_TRY(cumr_device_total_memory(device, &total));
        CUMR_TRY(cumr_device_uuid(device, uuids[device]));
        cumr_footprint_set_limit(device, limit_of(total));
    }
    cumr_driver.device_total_memory = total_memory_for_policy;
    cumr_driver.memory_get_info = memory_info_for_policy;
    cumr_idle_set_reclaimer(reclaim_unseen);
    cumr_control_live_bytes = live_bytes;
    run_device_count = count;
    return CUMR_OK;
}

CUresult run_precharge(int device, size_t bytes) {
    refresh(device, false);
    /* With no limit nothing asks the pools, and what they have given back would stay in the peak.
     */
    if (cumr_footprint_limit(device) == CUMR_NO_LIMIT) held_on(device);
    if (bytes > CUMR_MAX_SIZE / 2) return run_abandon(device, 0, CUDA_ERROR_OUT_OF_MEMORY);
    return cumr_footprint_precharge(device, bytes) == CUMR_OK ? CUDA_SUCCESS
                                                              : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult run_settle(int device, size_t precharged, size_t bytes) {
    if (bytes > precharged && cumr_footprint_precharge(device, bytes - precharged) != CUMR_OK) {
        cumr_footprint_cancel(device, precharged);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (bytes < precharged) cumr_footprint_cancel(device, precharged - bytes);
    cumr_footprint_keep(device, CUMR_LARGE, bytes);
    return CUDA_SUCCESS;
}

CUresult run_abandon(int device, size_t precharged, CUresult result) {
    cumr_footprint_cancel(device, precharged);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        cumr_set_error(CUMR_ERROR_OUT_OF_MEMORY, "the device itself is out of memory");
    return result;
}

static bool reclaim(int device) {
    bool has_released = cumr_idle_reclaim(device);
    if (cumr_is_member) CUMR_KEEPING_ERROR(has_released |= cumr_give_back_idle(device) != 0);
    return trim_policy(device) || has_released;
}

CUMR_SLOW_PATH bool run_try_again(run_shortage *self, int device, size_t size, CUstream stream) {
    bool is_first = !self->has_reclaimed;
    self->has_reclaimed = true;
    if ((is_first && reclaim(device)) || cumr_ask_and_wait(&self->wait, device, size)) return true;
    cumr_order order = {cumr_bind_token(stream), NULL, cumr_context_if_open(device)};
    cumr_explain_failure(CUMR_ERROR_OUT_OF_MEMORY, NULL, device, size, &order);
    run_explain_refusal(device, size);
    run_count_refusal(device, NULL, size, stream);
    return false;
}
