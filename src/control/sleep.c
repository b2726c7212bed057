/* `cumr sleep` and `cumr wake`, for the tags that the process has opened to them. */
#include "control/control.h"

#include "core/allocation/wake.h"
#include "core/lifetime/front.h"
#include "core/sleep/shift.h"

#include <string.h>

static bool is_front(cumr_resource *mr, const void *user) {
    (void)user;
    return mr->ops == &cumr_front_ops;
}

static bool is_source(cumr_resource *mr, const void *user) {
    (void)user;
    return mr->ops->sleep && mr->is_open;
}

/* A policy that has closed has nothing behind it. */
static cumr_status shift_each(bool (*is_wanted)(cumr_resource *, const void *), cumr_side side,
                              cumr_call_reply *reply) {
    size_t count;
    cumr_status status = CUMR_OK;
    cumr_resource **found = cumr_resource_gather(is_wanted, NULL, &count);
    for (size_t i = 0; i < count && (status == CUMR_OK || status == CUMR_ERROR_STATE_CLOSED); i++) {
        cumr_side own = side;
        status = side.is_waking ? cumr_wake_tag(found[i], &own, CUMR_NO_TAG)
                                : cumr_sleep_tag(found[i], &own);
        reply->released += own.bytes;
        reply->left.bytes += own.left.bytes;
        reply->left.exported += own.left.exported + own.left.imported;
        reply->left.other_tags += own.left.other_tags;
        reply->left.in_use += own.left.in_use;
    }
    for (size_t i = 0; i < count; i++) cumr_resource_unref(found[i]);
    free(found);
    return status == CUMR_ERROR_STATE_CLOSED ? CUMR_OK : status;
}

/* A wake goes through the policies first, so that their scripts can make room. */
cumr_status cumr_control_shift(const cumr_call_request *request, cumr_call_reply *reply) {
    cumr_side side = {.is_waking = request->kind == CUMR_CALL_WAKE, .is_from_outside = true};
    char name[sizeof request->text];
    bool is_known;
    memcpy(name, request->text, sizeof name);
    name[sizeof name - 1] = '\0';
    char *last = basename(name);
    if (strcmp(last, "*") == 0) last[last == name ? 0 : -1] = '\0';
    CUMR_TRY(cumr_tag_find_nearest(name, &side.tag, &is_known));
    bool is_open = cumr_sleep_has_cohort_within(side.tag, true);
    reply->is_willing = is_open;
    if (is_open && !is_known)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "it has never used the tag '%s'", name);
    if (!is_open)
        return CUMR_FAIL(CUMR_ERROR_REFUSED,
                         "its policy does not allow this for %s%s%s; that takes let_sleep with "
                         "from_outside",
                         *name ? "'" : "any tag", name, *name ? "'" : "");
    if (side.is_waking) CUMR_TRY(shift_each(is_front, side, reply));
    return shift_each(is_source, side, reply);
}
