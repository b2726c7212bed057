/* The limit: charging memory to it, and showing it as the size of the device. */
#include "hosts/run/engine/engine.h"

#include "core/allocation/trim.h"
#include "core/base/thread.h"
#include "hosts/run/job.h"

#include <stdio.h>

enum { UUID_TEXT_SIZE = 37 };

static char uuids[CUMR_MAX_DEVICES][UUID_TEXT_SIZE];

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

static CUresult total_memory(size_t *bytes, CUdevice device) {
    CUresult result = run_driver.total_memory(bytes, device);
    if (result == CUDA_SUCCESS && device < CUMR_MAX_DEVICES)
        *bytes = cumr_min(*bytes, cumr_footprint_limit(device));
    return result;
}

static CUresult memory_info_for_policy(size_t *free_bytes, size_t *total_bytes) {
    size_t whole_free, whole;
    run_place place;
    CUresult result = run_driver.memory_info(&whole_free, &whole);
    if (result != CUDA_SUCCESS) return result;
    run_view view = {whole, whole_free};
    if (!run_current_place(&place)) return CUDA_ERROR_INVALID_CONTEXT;
    narrow_to_device(&view, place.device);
    if (free_bytes) *free_bytes = view.free;
    if (total_bytes) *total_bytes = view.total;
    return CUDA_SUCCESS;
}

/* What the program has freed must show as free, and only a trim tells how much of it is whole
 * pages. */
static CUresult memory_info(size_t *free_bytes, size_t *total_bytes) {
    run_place place;
    if (run_current_place(&place)) {
        refresh(place.device, true);
        trim_policy(place.device);
    }
    return memory_info_for_policy(free_bytes, total_bytes);
}

void run_add_device_calls(run_calls *calls) {
    calls->total_memory = total_memory;
    calls->memory_info = memory_info;
}

/* NVML's text is this after "GPU-" or "MIG-". Its numbers are not CUDA's. */
static void write_uuid(const CUuuid *uuid, char *text) {
    for (size_t i = 0; i < sizeof uuid->bytes; i++) {
        if (i >= 4 && i <= 10 && i % 2 == 0) *text++ = '-';
        text += snprintf(text, 3, "%02x", (unsigned char)uuid->bytes[i]);
    }
}

void run_narrow_nvml(const char *uuid, run_view *view) {
    const char *dash = strchr(uuid, '-');
    for (int device = 0; dash && !cumr_is_forked && device < run_device_count; device++) {
        if (strcmp(dash + 1, uuids[device]) != 0) continue;
        refresh(device, true);
        narrow_to_device(view, device);
        return;
    }
    narrow(view, limit_of(view->total), 0);
}

/* The policy sees the limit as its device too, so that its shares and pages are in proportion. */
cumr_status run_set_limits(void) {
    int count;
    CUMR_TRY(cumr_device_count(&count));
    for (int device = 0; device < count; device++) {
        size_t total;
        CUuuid uuid;
        CUMR_TRY(cumr_device_total_memory(device, &total));
        CUMR_TRY(CUMR_DRIVER(device_get_uuid, &uuid, device));
        write_uuid(&uuid, uuids[device]);
        cumr_footprint_set_limit(device, limit_of(total));
    }
    cumr_driver.device_total_memory = total_memory;
    cumr_driver.memory_get_info = memory_info_for_policy;
    cumr_idle_set_reclaimer(reclaim_unseen);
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

bool run_reclaim(int device) {
    bool has_released = cumr_idle_reclaim(device);
    return trim_policy(device) || has_released;
}
