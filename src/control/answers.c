/* What a process does for each kind of request. */
#include "control/control.h"

#include "core/allocation/neighbours.h"
#include "core/device/footprint.h"
#include "core/device/member.h"
#include "core/lifetime/beneath.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MOST_LISTENERS = 1024, MOST_SETTINGS = 256 };

_Atomic cumr_reloader cumr_control_reloader;

typedef struct {
    int device;
    size_t count;
    cumr_resource *found[MOST_LISTENERS]; /* each is watched; the newest come first */
} scripted;

static bool note_scripted(cumr_resource *mr, void *user) {
    scripted *self = user;
    if (mr->hooks && cumr_device_of_memory(mr) == self->device) {
        cumr_resource_watch(mr);
        self->found[self->count++] = mr;
    }
    return self->count == MOST_LISTENERS;
}

/* Each script hears what is still missing once the memory of the one before has gone back. */
static size_t press(int device, const cumr_call_request *request) {
    scripted all = {.device = device};
    cumr_group_terms terms;
    cumr_member_terms(&terms);
    int64_t deadline = cumr_now() + request->patience;
    size_t released = cumr_give_back_idle(device);
    cumr_resource_visit(note_scripted, &all);
    for (size_t i = 0; i < all.count; i++) {
        cumr_hooks *hooks = all.found[i]->hooks;
        cumr_signal signal = {cumr_min(cumr_less(request->bytes, released),
                                       cumr_less(cumr_member_held[device], terms.share)),
                              deadline};
        size_t before = cumr_member_held[device];
        if (signal.bytes && hooks->functions->signal(hooks, &signal)) {
            cumr_give_back_idle(device);
            released += cumr_less(before, cumr_member_held[device]);
        }
        cumr_resource_unwatch(all.found[i]);
    }
    return released;
}

static cumr_status reload(const cumr_call_request *request, uint32_t *policy_count) {
    cumr_setting settings[MOST_SETTINGS];
    size_t count = 0;
    const char *at = request->text, *end = at + sizeof request->text - 1;
    cumr_reloader reloader = cumr_control_reloader;
    while (!*end && at < end && *at && count < MOST_SETTINGS) {
        const char *value = at + strlen(at) + 1;
        if (value > end) break;
        settings[count++] = (cumr_setting){at, value};
        at = value + strlen(value) + 1;
    }
    return reloader ? reloader(settings, count, policy_count) : CUMR_OK;
}

static bool is_asked_for(int device, const cumr_call_request *request) {
    char uuid[CUMR_UUID_SIZE];
    if (!(cumr_devices_in_use >> device & 1)) return false;
    return !*request->uuid || (cumr_device_uuid(device, uuid) == CUMR_OK &&
                               strncmp(uuid, request->uuid, sizeof uuid) == 0);
}

static cumr_status answer(const cumr_call_request *request, cumr_call_reply *reply) {
    if (cumr_driver_is_down && request->kind != CUMR_CALL_FIGURES) return CUMR_DRIVER_IS_DOWN();
    if (request->kind == CUMR_CALL_RELOAD) return reload(request, &reply->policy_count);
    if (request->kind == CUMR_CALL_SLEEP || request->kind == CUMR_CALL_WAKE)
        return cumr_control_shift(request, reply);
    for (int device = 0; device < CUMR_MAX_DEVICES; device++) {
        if (!is_asked_for(device, request)) continue;
        if (request->kind == CUMR_CALL_TRIM) reply->released += cumr_give_back_idle(device);
        else if (request->kind == CUMR_CALL_PRESS) reply->released += press(device, request);
        else if (request->kind == CUMR_CALL_FIGURES)
            cumr_control_read_figures(device, &reply->devices[reply->device_count++]);
    }
    return CUMR_OK;
}

void cumr_control_answer(const cumr_call_request *request, cumr_call_reply *reply) {
    cumr_group_terms terms;
    reply->version = CUMR_CALL_VERSION;
    reply->pid = getpid();
    reply->is_engine = cumr_job_variables != NULL;
    cumr_member_terms(&terms);
    memcpy(reply->group, terms.name, strlen(terms.name));
    cumr_own_name(reply->name);
    reply->status = answer(request, reply);
    if (reply->status != CUMR_OK)
        snprintf(reply->error, sizeof reply->error, "%s", cumr_last_error());
}
