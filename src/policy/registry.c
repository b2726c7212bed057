/* The policies of the process, which `cumr reload` reaches. */
#include "policy/policy.h"

#include "binding/state/entry.h"
#include "control/control.h"
#include "policy/compile.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static cumr_policy *policies; /* the newest first */
static uint64_t last_serial;

/* Gives the newest that is older than the serial, with a reference to its bridge. */
static cumr_policy *next_before(uint64_t *serial, cumr_bridge **bridge) {
    pthread_mutex_lock(&lock);
    cumr_policy *at = policies;
    while (at && at->serial >= *serial) at = at->next;
    if (at) {
        *serial = at->serial;
        *bridge = at->bridge;
        cumr_bridge_retain(*bridge);
    }
    pthread_mutex_unlock(&lock);
    return at;
}

/* A policy ends inside its state, so one that can be entered is still there. */
static cumr_status reload(cumr_policy *policy, cumr_bridge *bridge, const cumr_setting *settings,
                          size_t setting_count, uint32_t *policy_count) {
    if (cumr_bridge_enter(bridge) != CUMR_ENTERED) return CUMR_OK;
    cumr_policy_follower follower = policy->follower;
    char path[sizeof policy->path];
    memcpy(path, policy->path, sizeof path);
    cumr_status status =
        *path ? cumr_policy_reload_with(policy, path, settings, setting_count)
              : CUMR_FAIL(CUMR_ERROR_IO,
                          "the policy was not loaded from a file that can be read again");
    cumr_bridge_leave(bridge);
    ++*policy_count;
    return status == CUMR_OK && follower.follow ? follower.follow(follower.user) : status;
}

static cumr_status reload_all(const cumr_setting *settings, size_t setting_count,
                              uint32_t *policy_count) {
    cumr_saved_error first = {0};
    cumr_bridge *bridge;
    uint64_t serial = UINT64_MAX;
    for (cumr_policy *policy; (policy = next_before(&serial, &bridge));) {
        cumr_status status = reload(policy, bridge, settings, setting_count, policy_count);
        if (first.status == CUMR_OK) cumr_error_save(&first, status);
        cumr_bridge_release(bridge);
    }
    return cumr_error_restore(&first);
}

void cumr_policy_list(cumr_policy *policy) {
    pthread_mutex_lock(&lock);
    policy->serial = ++last_serial;
    policy->next = policies;
    policies = policy;
    pthread_mutex_unlock(&lock);
    cumr_control_reloader = reload_all;
}

void cumr_policy_unlist(cumr_policy *policy) {
    pthread_mutex_lock(&lock);
    cumr_policy **link = &policies;
    while (*link && *link != policy) link = &(*link)->next;
    if (*link) *link = policy->next;
    pthread_mutex_unlock(&lock);
}

void cumr_policy_set_follower(cumr_policy *policy, cumr_policy_follower follower) {
    if (cumr_bridge_enter(policy->bridge) != CUMR_ENTERED) return;
    policy->follower = follower;
    cumr_bridge_leave(policy->bridge);
}
