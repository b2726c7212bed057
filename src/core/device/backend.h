/* Which back end fills the driver table, and the driver's results as statuses. */
#pragma once

#include "core/base/status.h"
#include "driver/driver.h"

/* Valid once cumr_backend_load has succeeded. */
CUMR_INTERNAL cumr_driver_table cumr_driver;

CUMR_INTERNAL cumr_status cumr_backend_load(void);
bool cumr_backend_is_loaded(void);

/* For a program that defaults to "auto": notify hears why, if that gives the simulator. */
CUMR_INTERNAL void cumr_backend_prefer_auto(void (*notify)(const char *reason));

/* Whether some thread is inside the simulator, whose use of the heap stands for the driver's. */
CUMR_INTERNAL bool cumr_sim_is_busy(void);

/* Set when the process has begun to exit and the driver may be gone, or when a device has faulted,
 * after which the driver fails every call. Releases then do only the host's part, and succeed. */
CUMR_INTERNAL atomic_bool cumr_driver_is_down;

bool cumr_driver_has_faulted(void);

/* Sets the error, which says whether a device has faulted or the driver has shut down. */
CUMR_INTERNAL void cumr_driver_explain_down(void);
#define CUMR_DRIVER_IS_DOWN() (cumr_driver_explain_down(), CUMR_ERROR_DRIVER)

/* For a result that is no failure to its caller: it notices a fault, and sets no error. */
void cumr_driver_notice(CUresult result);

CUMR_INTERNAL cumr_status cumr_driver_failure(CUresult result, const char *call);

static inline cumr_status cumr_driver_check(CUresult result, const char *call) {
    if (!CUMR_UNLIKELY(result != CUDA_SUCCESS)) return CUMR_OK;
    cumr_status status = cumr_driver_failure(result, call);
    return status != CUMR_OK ? status : CUMR_ERROR_DRIVER;
}

/* Reports a destroy that failed, unless the driver is down. True if the object counts as gone. */
CUMR_INTERNAL bool cumr_driver_destroyed(cumr_status status, const char *object);

#define CUMR_DRIVER_NAME(field, name, version, suffix)                                             \
    static const char cumr_driver_name_##field[] __attribute__((unused)) = #name;
CUMR_DRIVER_CALLS(CUMR_DRIVER_NAME)
#undef CUMR_DRIVER_NAME

/* Calls through the table, and names the driver's function if it fails. */
#define CUMR_DRIVER(field, ...)                                                                    \
    cumr_driver_check(cumr_driver.field(__VA_ARGS__), cumr_driver_name_##field)
