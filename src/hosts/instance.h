/* An instance of the plug-in: a policy whose resources are found without a lock, and which closes
 * when the process exits. cumr/plugin.h serves one; the Python package opens as many as it likes.
 * The struct is never freed, since a framework's last frees come after any close. */
#pragma once

#include "core/device/context.h"

#include <cumr/policy.h>

#include <pthread.h>

typedef struct cumr_instance {
    struct cumr_instance *next;
    pthread_mutex_t lock;
    cumr_policy *policy; /* NULL for a plain cache */
    bool has_stats;
    atomic_bool is_closed;

    /* These are fronts, watched for good, so that no call can race with their end. */
    _Atomic(cumr_resource *) resources[CUMR_MAX_DEVICES];
} cumr_instance;

/* Runs the script for device; with a NULL path it is a cache, and takes no settings. They win over
 * CUMR_SETTINGS. With has_stats each device gets a Stats over the script's resource. With
 * CUMR_NO_DEVICE the script is only compiled, and no driver is loaded. */
CUMR_INTERNAL cumr_status cumr_instance_open(const char *path, const cumr_setting *settings,
                                             size_t setting_count, int device, bool has_stats,
                                             cumr_instance **instance);

/* Gives no reference. The script runs for the device now if it has not yet. */
CUMR_INTERNAL cumr_status cumr_instance_resource(cumr_instance *self, int device,
                                                 cumr_resource **mr);

/* A bit for each device that the script has run for. */
CUMR_INTERNAL uint64_t cumr_instance_devices(const cumr_instance *self);

/* For a pointer of any device, since PyTorch does not say which. One that is not the instance's is
 * ignored, as PyTorch's own allocator does. */
CUMR_INTERNAL cumr_status cumr_instance_record_stream(cumr_instance *self, void *ptr,
                                                      cumr_cuda_stream stream);

/* For each device in use. A reload can also give a plain cache its first script. */
CUMR_INTERNAL cumr_status cumr_instance_trim(cumr_instance *self, size_t keep_bytes);
CUMR_INTERNAL cumr_status cumr_instance_reload_with(cumr_instance *self, const char *path,
                                                    const cumr_setting *settings,
                                                    size_t setting_count);

/* As cumr_stats_visit, under no lock. With has_stats it also visits, with earlier_user, the Stats
 * of each replaced resource that still has blocks. */
CUMR_INTERNAL cumr_status cumr_instance_visit_stats(cumr_instance *self, int device,
                                                    cumr_stats_visitor visit, void *current_user,
                                                    void *earlier_user);

CUMR_INTERNAL void cumr_instance_close(cumr_instance *self);

/* The rest is not exported. */

/* The one behind cumr/plugin.h. Its first use loads the script that CUMR_POLICY names. */
extern __attribute__((visibility("hidden"))) cumr_instance cumr_instance_from_variables;

bool cumr_instances_are_exiting(void);
cumr_status cumr_instance_open_device(cumr_instance *self, int device);

static inline cumr_status cumr_instance_check_open(const cumr_instance *self) {
    if (CUMR_UNLIKELY(self->is_closed))
        return CUMR_FAIL(CUMR_ERROR_STATE_CLOSED, "the policy is closed");
    return CUMR_OK;
}

/* cumr_instance_resource, for the warm path. */
static inline cumr_status cumr_instance_find(cumr_instance *self, int device, cumr_resource **mr) {
    CUMR_TRY(cumr_check_device_number(device));
    if (CUMR_UNLIKELY(!self->resources[device])) CUMR_TRY(cumr_instance_open_device(self, device));
    *mr = self->resources[device];
    return cumr_instance_check_open(self);
}
