/* Initialization, and finding the other functions. */
#include "hosts/run/simulator/controls.h"
#include "hosts/run/simulator/library.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

extern const library_row __start_library_rows[], __stop_library_rows[];

#define ROW(field, name, version, suffix) LIBRARY_ROW(sim_##field, #name, version, false);
CUMR_DRIVER_CALLS(ROW)
LIBRARY_ROW(sim_context_record_event, "cuCtxRecordEvent", CUMR_CUDA_12_5, false);
LIBRARY_ROW(sim_location_get_pool, "cuMemGetMemPool", CUMR_CUDA_13, false);

const sim_controls cumr_sim_driver_controls = {sim_configure, sim_hold,       sim_resume,
                                               sim_stalls,    sim_violations, sim_fail_device};

static void report(const char *message) {
    dprintf(STDERR_FILENO, "cumr: simulator: %s\n", message);
}

/* As with the driver, a child that is forked afterwards can use no device. */
static void load(void) {
    cumr_driver_table unused;
    sim_load(&unused, report);
    pthread_atfork(NULL, NULL, sim_unload);
}

LIBRARY_CALL(library_init, cuInit, "", 2000, (unsigned flags)) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (flags) return CUDA_ERROR_INVALID_VALUE;
    pthread_once(&once, load);
    SIM_QUERY();
    return CUDA_SUCCESS;
}

LIBRARY_CALL(library_version, cuDriverGetVersion, "", 2020, (int *version)) {
    *version = CUMR_CUDA_13;
    return CUDA_SUCCESS;
}

LIBRARY_CALL(library_error_text, cuGetErrorString, "", 6000, (CUresult error, const char **text)) {
    SIM_TRY(sim_get_error_name(error, text));
    if (error == CUDA_ERROR_OUT_OF_MEMORY) *text = "out of memory";
    return CUDA_SUCCESS;
}

LIBRARY_CALL(library_get_address_2, cuGetProcAddress, "_v2", 12000,
             (const char *name, void **address, int version, cuuint64_t flags,
              CUdriverProcAddressQueryResult *outcome)) {
    const library_row *best = NULL;
    bool is_known = false, is_per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    if (!name || !address) return CUDA_ERROR_INVALID_VALUE;
    for (const library_row *row = __start_library_rows; row < __stop_library_rows; row++) {
        if (strcmp(row->name, name) != 0 || row->is_per_thread > is_per_thread) continue;
        is_known = true;
        if (row->version <= version &&
            (!best || row->version + row->is_per_thread > best->version + best->is_per_thread))
            best = row;
    }
    *address = NULL;
    if (best) memcpy(address, &best->function, sizeof *address);
    if (outcome)
        *outcome = best       ? CU_GET_PROC_ADDRESS_SUCCESS
                   : is_known ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                              : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

LIBRARY_CALL(library_get_address, cuGetProcAddress, "", 11030,
             (const char *name, void **address, int version, cuuint64_t flags)) {
    SIM_TRY(library_get_address_2(name, address, version, flags, NULL));
    return *address ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

/* So that a program which would run code can start, and then hears that it cannot. */
#define UNSUPPORTED(name, version)                                                                 \
    LIBRARY_FORM(library_##name, #name, "", version, false, (void)) {                              \
        report(#name " needs a GPU");                                                              \
        return CUDA_ERROR_NOT_SUPPORTED;                                                           \
    }
UNSUPPORTED(cuGetExportTable, 3000)
UNSUPPORTED(cuModuleLoad, 2000)
UNSUPPORTED(cuModuleLoadData, 2000)
UNSUPPORTED(cuModuleLoadDataEx, 2010)
UNSUPPORTED(cuModuleGetFunction, 2000)
UNSUPPORTED(cuModuleUnload, 2000)
UNSUPPORTED(cuLaunchKernel, 4000)
