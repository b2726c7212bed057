/* Contexts. A simulated device has one, which is also what cuCtxCreate gives. */
#include "hosts/run/simulator/library.h"

#include <stdatomic.h>

static atomic_bool is_created[SIM_MAX_DEVICES];

LIBRARY_CALL(library_context_device, cuCtxGetDevice, "", 2000, (CUdevice * device)) {
    SIM_QUERY();
    if (!sim_current_device()) return CUDA_ERROR_INVALID_CONTEXT;
    *device = sim_device_ordinal(sim_current_device());
    return CUDA_SUCCESS;
}

LIBRARY_CALL(library_set_current, cuCtxSetCurrent, "", 4000, (CUcontext context)) {
    sim_context_pop(NULL);
    return context ? sim_context_push(context) : CUDA_SUCCESS;
}

static CUresult create(CUcontext *context, CUdevice device) {
    SIM_TRY(sim_context_retain(context, device));
    if (atomic_exchange(&is_created[device], true)) return CUDA_ERROR_NOT_SUPPORTED;
    return sim_context_push(*context);
}

LIBRARY_CALL(library_create_2, cuCtxCreate, "_v2", 3020,
             (CUcontext * context, unsigned flags, CUdevice device)) {
    (void)flags;
    return create(context, device);
}

LIBRARY_CALL(library_create_3, cuCtxCreate, "_v3", 11040,
             (CUcontext * context, void *affinity, int count, unsigned flags, CUdevice device)) {
    (void)affinity;
    (void)flags;
    return count ? CUDA_ERROR_NOT_SUPPORTED : create(context, device);
}

LIBRARY_CALL(library_create_4, cuCtxCreate, "_v4", 12050,
             (CUcontext * context, void *options, unsigned flags, CUdevice device)) {
    (void)options;
    (void)flags;
    return create(context, device);
}

LIBRARY_CALL(library_destroy, cuCtxDestroy, "_v2", 4000, (CUcontext context)) {
    SIM_CALL();
    sim_device *device = (sim_device *)context;
    if (!device || !atomic_exchange(&is_created[sim_device_ordinal(device)], false))
        return CUDA_ERROR_INVALID_CONTEXT;
    if (sim_current_device() == device) sim_context_pop(NULL);
    device->retains--;
    library_free_all(device);
    return CUDA_SUCCESS;
}

LIBRARY_CALL(library_release, cuDevicePrimaryCtxRelease, "_v2", 11000, (CUdevice ordinal)) {
    SIM_CALL();
    sim_device *device = sim_device_at(ordinal);
    if (!device) return CUDA_ERROR_INVALID_DEVICE;
    if (!device->retains) return CUDA_ERROR_INVALID_CONTEXT;
    if (--device->retains == 0) library_free_all(device);
    return CUDA_SUCCESS;
}

LIBRARY_CALL(library_reset, cuDevicePrimaryCtxReset, "_v2", 11000, (CUdevice ordinal)) {
    SIM_CALL();
    if (!sim_device_at(ordinal)) return CUDA_ERROR_INVALID_DEVICE;
    library_free_all(sim_device_at(ordinal));
    return CUDA_SUCCESS;
}

LIBRARY_CALL(library_state, cuDevicePrimaryCtxGetState, "", 7000,
             (CUdevice ordinal, unsigned *flags, int *is_active)) {
    SIM_QUERY();
    if (!sim_device_at(ordinal)) return CUDA_ERROR_INVALID_DEVICE;
    *flags = 0;
    *is_active = sim_device_at(ordinal)->retains != 0;
    return CUDA_SUCCESS;
}

LIBRARY_CALL(library_set_flags, cuDevicePrimaryCtxSetFlags, "_v2", 11000,
             (CUdevice ordinal, unsigned flags)) {
    (void)flags;
    SIM_QUERY();
    return sim_device_at(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}
