/* Fills the table from the installed driver. */
#include "driver/driver.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    int version;
    size_t offset;
} calls[] = {
#define CUMR_DRIVER_ROW(field, name, version, suffix)                                              \
    {#name, version, offsetof(cumr_driver_table, field)},
    CUMR_DRIVER_CALLS(CUMR_DRIVER_ROW)
#undef CUMR_DRIVER_ROW
};

PFN_cuGetProcAddress_v12000 cumr_cuda_given;

/* ISO C has no cast from an object pointer to a function pointer. */
static void store_function(void *field, void *address) {
    memcpy(field, &address, sizeof address);
}

static void *find(PFN_cuGetProcAddress_v12000 get_address, const char *name, int version) {
    void *address = NULL;
    get_address(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL);
    return address;
}

cumr_cuda_outcome cumr_cuda_load(cumr_driver_table *table, char *reason, size_t reason_size) {
    PFN_cuDriverGetVersion_v2020 get_version;
    PFN_cuGetProcAddress_v12000 get_address = cumr_cuda_given;
    PFN_cuInit_v2000 initialize;
    if (get_address) {
        store_function(&get_version, find(get_address, "cuDriverGetVersion", 2020));
        store_function(&initialize, find(get_address, "cuInit", 2000));
    } else {
        /* Never unloaded: the driver keeps threads and exit handlers. */
        void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
        if (!library) {
            snprintf(reason, reason_size, "%s", dlerror());
            return CUMR_CUDA_MISSING;
        }
        store_function(&get_version, dlsym(library, "cuDriverGetVersion"));
        store_function(&get_address, dlsym(library, "cuGetProcAddress_v2"));
        store_function(&initialize, dlsym(library, "cuInit"));
    }

    int version = 0;
    if (!get_version || !initialize || get_version(&version) != CUDA_SUCCESS) {
        snprintf(reason, reason_size, "libcuda.so.1 is a stub, not a driver");
        return CUMR_CUDA_MISSING;
    }
    if (version < CUMR_OLDEST_CUDA || !get_address) {
        snprintf(reason, reason_size, "the driver supports CUDA %d.%d and cumr needs 12.2 or later",
                 version / 1000, version % 1000 / 10);
        return CUMR_CUDA_TOO_OLD;
    }
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        void *address = find(get_address, calls[i].name, calls[i].version);
        if (!address) {
            snprintf(reason, reason_size, "the driver lacks %s", calls[i].name);
            return CUMR_CUDA_TOO_OLD;
        }
        store_function((char *)table + calls[i].offset, address);
    }
    store_function(&table->context_record_event,
                   version >= CUMR_CUDA_12_5 ? find(get_address, "cuCtxRecordEvent", CUMR_CUDA_12_5)
                                             : NULL);
    store_function(&table->location_get_pool,
                   version >= CUMR_CUDA_13 ? find(get_address, "cuMemGetMemPool", CUMR_CUDA_13)
                                           : NULL);
    table->version = version;
    CUresult result = initialize(0);
    if (result != CUDA_SUCCESS) {
        const char *name = "an unknown error";
        table->get_error_name(result, &name);
        snprintf(reason, reason_size, "cuInit failed with %s", name ? name : "an unknown error");
        return CUMR_CUDA_MISSING;
    }
    return CUMR_CUDA_LOADED;
}
