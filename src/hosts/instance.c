#include "hosts/instance.h"

#include "adaptors/stats.h"
#include "core/allocation/trim.h"
#include "core/lifetime/front.h"
#include "hosts/variables.h"
#include "policy/compile.h"

#include <stdlib.h>

cumr_instance cumr_instance_from_variables = {.lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP};
static _Atomic(cumr_instance *) instances = &cumr_instance_from_variables;
static atomic_bool closes_at_exit, is_exiting;

/* Under the instance's lock, without which none of its fronts is switched. */
static cumr_resource *behind(cumr_resource *mr) {
    if (mr->ops != &cumr_front_ops) return mr;
    const cumr_generation *current = ((cumr_front *)mr)->current;
    return current ? current->holds.resource : NULL;
}

/* A front cannot stand behind another, so one that began with no script follows the policy's. A
 * Stats over a policy's handle would last across reloads, but would take every call off the warm
 * path. So that too stands on what is behind the handle, and is replaced when that is. */
static cumr_status follow(cumr_resource *front, cumr_resource *target, bool has_stats) {
    cumr_resource *current = behind(front), *stats = NULL;
    if (has_stats ? current && current->upstream == target : current == target) return CUMR_OK;
    if (has_stats) CUMR_TRY(cumr_stats_create_by_tag(target, &stats));
    cumr_status status = cumr_front_reserve(front);
    if (status == CUMR_OK) cumr_front_switch(front, has_stats ? stats : target);
    cumr_resource_release(stats);
    return status;
}

static cumr_status connect_front(const cumr_instance *self, int device, cumr_resource *front) {
    cumr_resource *source;
    CUMR_TRY(self->policy ? cumr_policy_resource(self->policy, device, &source)
                          : cumr_caching_memory_resource_create(device, NULL, &source));
    cumr_status status = follow(front, behind(source), self->has_stats);
    cumr_resource_release(source);
    return status;
}

static cumr_status create_front(const cumr_instance *self, int device, cumr_resource **front) {
    if (self->policy && !self->has_stats) return cumr_policy_resource(self->policy, device, front);
    CUMR_TRY(cumr_front_create(front));
    cumr_status status = connect_front(self, device, *front);
    if (status != CUMR_OK) cumr_resource_release(*front);
    return status;
}

static void close_at_exit(void) {
    is_exiting = true;
    for (cumr_instance *at = instances; at; at = at->next) cumr_instance_close(at);
}

bool cumr_instances_are_exiting(void) {
    return is_exiting;
}

static cumr_status lock(cumr_instance *self) {
    CUMR_REFUSE_IF_FORKED();
    if (pthread_mutex_lock(&self->lock) == 0) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED, "the policy allocates while it is loading");
}

static cumr_status unlock(cumr_instance *self, cumr_status status) {
    pthread_mutex_unlock(&self->lock);
    return status;
}

static cumr_status connect_all(const cumr_instance *self) {
    for (int device = 0; device < CUMR_MAX_DEVICES && !self->is_closed; device++)
        if (self->resources[device]) CUMR_TRY(connect_front(self, device, self->resources[device]));
    return CUMR_OK;
}

static cumr_status follow_reload(void *user) {
    CUMR_TRY(lock(user));
    return unlock(user, connect_all(user));
}

static void follow_policy(cumr_instance *self) {
    if (self->policy)
        cumr_policy_set_follower(self->policy, (cumr_policy_follower){follow_reload, self});
}

static cumr_status open_locked(cumr_instance *self, int device) {
    if (self->resources[device] || self->is_closed) return CUMR_OK;
    cumr_resource *mr = NULL;
    if (self == &cumr_instance_from_variables && !self->policy) {
        const char *path = getenv("CUMR_POLICY");
        CUMR_TRY(cumr_policy_load_from_variables(path && *path ? path : NULL, NULL, 0, &device, 1,
                                                 &self->policy));
        follow_policy(self);
    }
    CUMR_TRY(create_front(self, device, &mr));
    /* The driver is loaded by now, so this runs before it shuts down. */
    if (!closes_at_exit) closes_at_exit = atexit(close_at_exit) == 0;
    cumr_resource_watch(mr);
    self->resources[device] = mr;
    return CUMR_OK;
}

CUMR_SLOW_PATH cumr_status cumr_instance_open_device(cumr_instance *self, int device) {
    CUMR_TRY(lock(self));
    return unlock(self, open_locked(self, device));
}

cumr_status cumr_instance_open(const char *path, const cumr_setting *settings, size_t setting_count,
                               int device, bool has_stats, cumr_instance **instance) {
    *instance = NULL;
    size_t device_count = device != CUMR_NO_DEVICE;
    if (device_count) CUMR_TRY(cumr_check_device_number(device));
    cumr_instance *self = malloc(sizeof *self);
    if (!self) return CUMR_NO_HOST_MEMORY();
    *self =
        (cumr_instance){.lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP, .has_stats = has_stats};
    cumr_status status = cumr_policy_load_from_variables(path, settings, setting_count, &device,
                                                         device_count, &self->policy);
    if (status == CUMR_OK && device_count) status = cumr_instance_open_device(self, device);
    if (status != CUMR_OK) {
        CUMR_KEEPING_ERROR(cumr_policy_close(self->policy));
        free(self);
        return status;
    }
    follow_policy(self);
    self->next = instances;
    while (!atomic_compare_exchange_weak(&instances, &self->next, self)) continue;
    *instance = self;
    return CUMR_OK;
}

cumr_status cumr_instance_resource(cumr_instance *self, int device, cumr_resource **mr) {
    return cumr_instance_find(self, device, mr);
}

uint64_t cumr_instance_devices(const cumr_instance *self) {
    uint64_t devices = 0;
    for (int device = 0; device < CUMR_MAX_DEVICES; device++)
        if (self->resources[device]) devices |= (uint64_t)1 << device;
    return devices;
}

cumr_status cumr_instance_record_stream(cumr_instance *self, void *ptr, cumr_cuda_stream stream) {
    for (int device = 0; device < CUMR_MAX_DEVICES; device++) {
        cumr_resource *mr = self->resources[device];
        if (!mr) continue;
        cumr_status status = cumr_record_stream(mr, ptr, stream);
        if (status != CUMR_ERROR_INVALID_ARGUMENT) return status;
    }
    return CUMR_OK;
}

cumr_status cumr_instance_trim(cumr_instance *self, size_t keep_bytes) {
    CUMR_TRY(cumr_instance_check_open(self));
    for (int device = 0; device < CUMR_MAX_DEVICES; device++)
        if (self->resources[device])
            CUMR_TRY(cumr_resource_trim(self->resources[device], keep_bytes));
    return CUMR_OK;
}

static cumr_status load_first_script(cumr_instance *self, const char *path,
                                     const cumr_setting *settings, size_t setting_count) {
    int devices[CUMR_MAX_DEVICES];
    size_t count = 0;
    for (int device = 0; device < CUMR_MAX_DEVICES; device++)
        if (self->resources[device]) devices[count++] = device;
    return cumr_policy_load_from_variables(path, settings, setting_count, devices, count,
                                           &self->policy);
}

static cumr_status reload_locked(cumr_instance *self, const char *path,
                                 const cumr_setting *settings, size_t setting_count) {
    CUMR_TRY(cumr_instance_check_open(self));
    if (!path)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "there is no script to run again; give a path");
    CUMR_TRY(self->policy ? cumr_policy_reload_with(self->policy, path, settings, setting_count)
                          : load_first_script(self, path, settings, setting_count));
    follow_policy(self);
    return connect_all(self);
}

cumr_status cumr_instance_reload_with(cumr_instance *self, const char *path,
                                      const cumr_setting *settings, size_t setting_count) {
    CUMR_TRY(lock(self));
    return unlock(self, reload_locked(self, path, settings, setting_count));
}

cumr_status cumr_instance_visit_stats(cumr_instance *self, int device, cumr_stats_visitor visit,
                                      void *current_user, void *earlier_user) {
    cumr_resource *mr;
    CUMR_REFUSE_IF_FORKED();
    CUMR_TRY(cumr_instance_find(self, device, &mr));
    if (!self->has_stats) return cumr_stats_visit(mr, visit, current_user);
    cumr_front *front = (cumr_front *)mr;
    const cumr_generation *current = front->current;
    cumr_status status = CUMR_OK;
    for (cumr_generation *at = front->generations; at && status == CUMR_OK; at = at->next) {
        cumr_lock_acquire(&front->lock);
        cumr_resource *stats = at->is_vacant ? NULL : cumr_resource_retain(at->holds.resource);
        cumr_lock_release(&front->lock);
        if (stats)
            status = cumr_stats_visit(stats, visit, at == current ? current_user : earlier_user);
        cumr_resource_release(stats);
    }
    return status;
}

void cumr_instance_close(cumr_instance *self) {
    if (cumr_is_forked || pthread_mutex_lock(&self->lock) != 0) return;
    bool was_closed = atomic_exchange(&self->is_closed, true);
    pthread_mutex_unlock(&self->lock);
    if (was_closed) return;
    for (int device = 0; device < CUMR_MAX_DEVICES; device++)
        if (self->resources[device]) cumr_idle_reclaim(device);
    for (int device = 0; device < CUMR_MAX_DEVICES; device++)
        cumr_resource_release(self->resources[device]);
    cumr_policy_close(self->policy);
    self->policy = NULL;
}
