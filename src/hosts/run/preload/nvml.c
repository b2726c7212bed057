/* NVML's figures for a device's memory. Its header is no part of the CUDA runtime's. */
#include "hosts/run/preload/preload.h"

enum { NVML_SUCCESS = 0, NVML_LIBRARY_NOT_FOUND = 12, NVML_UNKNOWN = 999, NVML_UUID_SIZE = 96 };

typedef struct {
    unsigned long long total, free, used;
} first_form;

typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} second_form;

static int ask(const char *symbol, void *device, void *memory) {
    int (*real)(void *, void *) = (int (*)(void *, void *))preload_needed(PRELOAD_NVML, symbol);
    return real ? real(device, memory) : NVML_LIBRARY_NOT_FOUND;
}

static int narrow(void *device, first_form *memory) {
    char uuid[NVML_UUID_SIZE] = "";
    int (*get_uuid)(void *, char *, unsigned) =
        (int (*)(void *, char *, unsigned))preload_own(PRELOAD_NVML, "nvmlDeviceGetUUID");
    const run_engine *engine = preload_engine();
    if (!engine) return NVML_UNKNOWN;
    if (get_uuid) get_uuid(device, uuid, sizeof uuid);
    run_view view = {memory->total, memory->free};
    engine->narrow(preload_job(), uuid, &view);
    *memory = (first_form){view.total, view.free, view.total - view.free};
    return NVML_SUCCESS;
}

int preload_nvml_memory(void *device, void *memory) {
    int result = ask("nvmlDeviceGetMemoryInfo", device, memory);
    return result == NVML_SUCCESS && preload_job_has_limit() ? narrow(device, memory) : result;
}

int preload_nvml_memory_2(void *device, void *memory) {
    second_form *whole = memory;
    int result = ask("nvmlDeviceGetMemoryInfo_v2", device, memory);
    if (result != NVML_SUCCESS || !preload_job_has_limit()) return result;
    first_form part = {whole->total, whole->free, whole->used};
    result = narrow(device, &part);
    *whole = (second_form){whole->version, part.total, 0, part.free, part.used};
    return result;
}
