/* The public functions that control the simulator. */
#include "core/base/thread.h"
#include "core/base/values.h"
#include "core/device/backend.h"
#include "driver/sim/control.h"

#include <cumr/sim.h>

#include <string.h>

static cumr_status require_simulator(void) {
    const char *name;
    CUMR_REFUSE_IF_FORKED();
    CUMR_TRY(cumr_backend_name(&name));
    if (strcmp(name, "sim") == 0) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                     "the back end is cuda; set CUMR_BACKEND=sim to use the simulator");
}

cumr_status cumr_sim_configure(const cumr_sim_options *options) {
    CUMR_REQUIRE(options);
    cumr_sim_options own;
    CUMR_TRY(cumr_read_struct("options", options, &own, sizeof own));
    CUMR_TRY(require_simulator());
    if (own.devices < 0 || own.devices > SIM_MAX_DEVICES)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "devices is %d; it must be from 1 to %d",
                         own.devices, SIM_MAX_DEVICES);
    if (own.memory > CUMR_MAX_SIZE)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "memory %zu is too large", own.memory);
    sim_configure(own.devices, own.memory);
    return CUMR_OK;
}

static cumr_status control_stream(CUresult (*control)(int, CUstream), const char *name, int device,
                                  CUstream stream) {
    CUMR_TRY(require_simulator());
    CUMR_TRY(cumr_backend_load());
    /* It makes no driver call, which would take the failure that a test has injected. */
    CUresult result = control(device, stream);
    if (result == CUDA_ERROR_INVALID_DEVICE)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "device %d does not exist", device);
    return cumr_driver_check(result, name);
}

cumr_status cumr_sim_hold(int device, cumr_cuda_stream stream) {
    return control_stream(sim_hold, __func__, device, stream);
}

cumr_status cumr_sim_resume(int device, cumr_cuda_stream stream) {
    return control_stream(sim_resume, __func__, device, stream);
}

cumr_status cumr_sim_fail_call(size_t n) {
    CUMR_TRY(require_simulator());
    sim_fail_call(n);
    return CUMR_OK;
}

cumr_status cumr_sim_fail_device(void) {
    CUMR_TRY(require_simulator());
    sim_fail_device();
    return CUMR_OK;
}

bool cumr_sim_is_busy(void) {
    return sim_is_busy();
}

size_t cumr_sim_stalls(void) {
    return cumr_is_forked ? 0 : sim_stalls();
}

size_t cumr_sim_violations(void) {
    return cumr_is_forked ? 0 : sim_violations();
}
