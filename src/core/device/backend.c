#include "core/device/backend.h"

#include "core/base/thread.h"
#include "driver/sim/control.h"

#include <cumr/device.h>

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef enum { UNSET, CUDA, SIM, AUTO } backend;

static const char *const names[] = {[CUDA] = "cuda", [SIM] = "sim", [AUTO] = "auto"};

cumr_driver_table cumr_driver;
atomic_bool cumr_driver_is_down;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic backend loaded;
static _Atomic(const char *) fault_name; /* of the first */
static backend selected;
static backend fallback_choice = CUDA;
static void (*notify_of_simulator)(const char *reason);

static cumr_status parse(const char *what, const char *name, backend *choice) {
    for (*choice = CUDA; *choice <= AUTO; ++*choice)
        if (strcmp(name, names[*choice]) == 0) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "%s is \"%.64s\"; it must be cuda, sim or auto",
                     what, name);
}

static cumr_status read_choice(backend *choice) {
    const char *variable = getenv("CUMR_BACKEND");
    if (!selected && variable && *variable) return parse("CUMR_BACKEND", variable, choice);
    *choice = selected ? selected : fallback_choice;
    return CUMR_OK;
}

static void report_violation(const char *message) {
    cumr_report(CUMR_ERROR_DRIVER, "simulator: %s", message);
}

static void note_exit(void) {
    cumr_driver_is_down = true;
}

static cumr_status load_locked(void) {
    backend choice;
    CUMR_TRY(read_choice(&choice));
    if (choice != SIM) {
        char reason[256];
        cumr_cuda_outcome outcome = cumr_cuda_load(&cumr_driver, reason, sizeof reason);
        if (outcome != CUMR_CUDA_LOADED && choice == CUDA)
            return cumr_set_error(
                outcome == CUMR_CUDA_TOO_OLD ? CUMR_ERROR_NOT_SUPPORTED : CUMR_ERROR_DRIVER,
                "no usable CUDA driver (%s); set CUMR_BACKEND=sim to use the simulator", reason);
        choice = outcome == CUMR_CUDA_LOADED ? CUDA : SIM;
        if (choice == SIM && notify_of_simulator) notify_of_simulator(reason);
    }
    if (choice == SIM) sim_load(&cumr_driver, report_violation);
    /* Registered after the driver's own handler, so it runs before that. A host that stands in
     * front of the driver must serve the program's handlers in between. */
    if (!cumr_cuda_given) atexit(note_exit);
    cumr_watch_for_fork();
    loaded = choice;
    return CUMR_OK;
}

cumr_status cumr_backend_load(void) {
    CUMR_REFUSE_IF_FORKED();
    if (loaded) return CUMR_OK;
    pthread_mutex_lock(&lock);
    cumr_status status = loaded ? CUMR_OK : load_locked();
    pthread_mutex_unlock(&lock);
    return status;
}

bool cumr_backend_is_loaded(void) {
    return loaded != UNSET;
}

void cumr_backend_prefer_auto(void (*notify)(const char *reason)) {
    pthread_mutex_lock(&lock);
    fallback_choice = AUTO;
    notify_of_simulator = notify;
    pthread_mutex_unlock(&lock);
}

cumr_status cumr_backend_select(const char *name) {
    CUMR_REQUIRE(name);
    CUMR_REFUSE_IF_FORKED();
    backend choice;
    CUMR_TRY(parse("the back end", name, &choice));
    pthread_mutex_lock(&lock);
    backend in_use = loaded;
    if (!in_use) selected = choice;
    pthread_mutex_unlock(&lock);
    if (!in_use || choice == AUTO || choice == in_use) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "cannot select %s: the %s back end is in use",
                     name, names[in_use]);
}

cumr_status cumr_backend_name(const char **name) {
    CUMR_REQUIRE_RESULT(name);
    backend choice = loaded;
    if (!choice) {
        pthread_mutex_lock(&lock);
        cumr_status status = read_choice(&choice);
        pthread_mutex_unlock(&lock);
        CUMR_TRY(status);
    }
    if (choice == AUTO) {
        CUMR_TRY(cumr_backend_load());
        choice = loaded;
    }
    *name = names[choice];
    return CUMR_OK;
}

/* The errors that stay until the process ends. */
static bool is_fault(CUresult result) {
    static const CUresult faults[] = {CUDA_ERROR_ECC_UNCORRECTABLE,
                                      CUDA_ERROR_ILLEGAL_ADDRESS,
                                      CUDA_ERROR_LAUNCH_TIMEOUT,
                                      CUDA_ERROR_ASSERT,
                                      CUDA_ERROR_HARDWARE_STACK_ERROR,
                                      CUDA_ERROR_ILLEGAL_INSTRUCTION,
                                      CUDA_ERROR_MISALIGNED_ADDRESS,
                                      CUDA_ERROR_INVALID_ADDRESS_SPACE,
                                      CUDA_ERROR_INVALID_PC,
                                      CUDA_ERROR_LAUNCH_FAILED,
                                      CUDA_ERROR_EXTERNAL_DEVICE,
                                      CUMR_DRIVER_ERROR_CONTAINED,
                                      CUMR_DRIVER_ERROR_TENSOR_MEMORY_LEAK};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        if (result == faults[i]) return true;
    return false;
}

static const char *name_of(CUresult result) {
    const char *name = NULL;
    return cumr_driver.get_error_name(result, &name) == CUDA_SUCCESS ? name : NULL;
}

CUMR_SLOW_PATH void cumr_driver_notice(CUresult result) {
    if (is_fault(result)) {
        const char *none = NULL, *name = name_of(result);
        atomic_compare_exchange_strong(&fault_name, &none, name ? name : "an unknown error");
        cumr_report_only_once_more();
    }
    if (is_fault(result) || result == CUDA_ERROR_DEINITIALIZED) cumr_driver_is_down = true;
}

bool cumr_driver_has_faulted(void) {
    return fault_name != NULL;
}

CUMR_SLOW_PATH void cumr_driver_explain_down(void) {
    const char *name = fault_name;
    if (name) cumr_set_error(CUMR_ERROR_DRIVER, "a device has faulted with %s", name);
    else cumr_set_error(CUMR_ERROR_DRIVER, "the driver has shut down");
}

CUMR_SLOW_PATH cumr_status cumr_driver_failure(CUresult result, const char *call) {
    cumr_driver_notice(result);
    if (result == CUDA_ERROR_DEINITIALIZED)
        return CUMR_FAIL(CUMR_ERROR_DRIVER, "%s: the driver has shut down", call);
    cumr_status status =
        result == CUDA_ERROR_OUT_OF_MEMORY ? CUMR_ERROR_OUT_OF_MEMORY : CUMR_ERROR_DRIVER;
    const char *name = name_of(result);
    if (name) return CUMR_FAIL(status, "%s failed with %s", call, name);
    return CUMR_FAIL(status, "%s failed with error %d", call, (int)result);
}

bool cumr_driver_destroyed(cumr_status status, const char *object) {
    if (status == CUMR_OK || cumr_driver_is_down) return true;
    cumr_report(status, "leaked %s: %s", object, cumr_last_error());
    return false;
}
