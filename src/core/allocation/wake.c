#include "core/allocation/wake.h"

#include "core/allocation/neighbours.h"
#include "core/allocation/shortage.h"
#include "core/base/values.h"
#include "core/device/charges.h"
#include "core/sleep/shift.h"

/* A lack of memory that no trim or eviction can help. It never reaches a caller. */
#define NO_ROOM_ON_HOST ((cumr_status)-3)

enum { MOST_QUOTAS = 16 };

typedef struct {
    cumr_attempt attempt;
    cumr_shift shift;
    cumr_order order;
} waking;

static cumr_status explain(const waking *self) {
    static const char *const causes[] = {[CUMR_LIMIT_OF_RESOURCE] = "there is no room",
                                         [CUMR_LIMIT_OF_DEVICE] = "the device has too little free",
                                         [CUMR_LIMIT_OF_PROCESS] = "the process is at its limit",
                                         [CUMR_LIMIT_OF_GROUP] = "its group has no room",
                                         [CUMR_LIMIT_OF_CACHE] = "the cache is at its limit"};
    cumr_shortage shortage = self->attempt.shortage;
    cumr_resource *source = self->shift.source;
    cumr_measure_shortage(source, CUMR_ERROR_OUT_OF_MEMORY, &shortage);
    cumr_set_error(CUMR_ERROR_OUT_OF_MEMORY,
                   "out of memory: cannot wake %zu bytes (%s) on device %d: %s, and %s is missing",
                   shortage.size, cumr_format_size(shortage.size).text, source->context->ordinal,
                   causes[shortage.limit], cumr_format_size(shortage.missing).text);
    return cumr_footprint_name_limit(source->context->ordinal);
}

/* Only a lack of the device's memory or of quota is worth more effort, and so has a source. */
static cumr_status try_once(cumr_attempt *attempt, cumr_resource *level, cumr_tag_id victim) {
    waking *self = (waking *)attempt;
    cumr_shift *shift = &self->shift;
    (void)level;
    shift->out = (cumr_side){.is_wanted = victim, .tag = victim};
    cumr_status status = cumr_shift_run(shift);
    if (!cumr_is_shortage(status)) return status;
    if (!shift->source || (!shift->quota && cumr_error_is_no_host_memory())) {
        cumr_shift_clear(shift);
        return NO_ROOM_ON_HOST;
    }
    attempt->shortage.size = shift->lack ? shift->lack : shift->in.bytes;
    attempt->shortage.tag = shift->tag;
    self->order = cumr_order_default(shift->source->context);
    return shift->quota ? status : explain(self);
}

static void measure(cumr_attempt *attempt, cumr_resource *level, cumr_status failure) {
    const cumr_shift *shift = &((waking *)attempt)->shift;
    (void)level;
    cumr_measure_shortage(shift->quota ? shift->quota : shift->source, failure, &attempt->shortage);
}

static cumr_status ask(waking *self, cumr_resource *level, cumr_status failure) {
    cumr_resource_ref(level);
    return cumr_done_with(
        level, cumr_make_room(level, &self->attempt, failure, cumr_thread_state.injected_faults));
}

/* The levels that a request with its tag would pass, from the bottom up. After a reload they are
 * the new script's, which can still make room on the device.
 * NOLINTNEXTLINE(misc-no-recursion): routes go in no circle, and stacks have a limit */
static cumr_status ask_levels(waking *self, cumr_resource *level, const cumr_resource *asked,
                              cumr_status status) {
    cumr_resource *next = cumr_next_level(level, &self->attempt.shortage);
    if (next) status = cumr_done_with(next, ask_levels(self, next, asked, status));
    return status == CUMR_ERROR_OUT_OF_MEMORY && level != asked && level->hooks
               ? ask(self, level, status)
               : status;
}

static cumr_status try_with_room(cumr_attempt *attempt, cumr_resource *level, cumr_tag_id victim) {
    waking *self = (waking *)attempt;
    cumr_status status = try_once(attempt, level, victim);
    if (status != CUMR_ERROR_OUT_OF_MEMORY) return status;
    cumr_resource *source = self->shift.source;
    cumr_attempt outer = *attempt;
    cumr_resource_ref(source);
    if (source->ops->sleep->give_back) {
        source->ops->sleep->give_back(source);
        status = try_once(attempt, level, CUMR_NO_TAG);
    }
    attempt->run = try_once;
    if (status == CUMR_ERROR_OUT_OF_MEMORY) status = ask(self, source, status);
    if (status == CUMR_ERROR_OUT_OF_MEMORY)
        status = ask_levels(self, self->shift.mr, source, status);
    attempt->run = outer.run;
    attempt->shortage.attempt = outer.shortage.attempt;
    return cumr_done_with(source, status);
}

/* Once one Quota has room, another may refuse. */
static cumr_status try_hard(waking *self, cumr_tag_id victim) {
    cumr_status status = try_with_room(&self->attempt, NULL, victim);
    for (int count = 0; status == CUMR_OVER_QUOTA && count < MOST_QUOTAS; count++) {
        cumr_resource *quota = self->shift.quota;
        status = ask(self, quota, status);
        if (status == CUMR_ERROR_REFUSED && self->shift.quota && self->shift.quota != quota)
            status = CUMR_OVER_QUOTA;
    }
    return status == CUMR_OVER_QUOTA ? CUMR_ERROR_REFUSED : status;
}

cumr_status cumr_wake_tag(cumr_resource *mr, cumr_side *side, cumr_tag_id victim) {
    waking self = {
        .attempt = {try_with_room, measure, .shortage = {.order = &self.order, .is_wake = true}},
        .shift = {mr, .in = *side}};
    cumr_wait wait = cumr_wait_begin();
    cumr_status status;
    self.shift.in.is_wanted = self.shift.in.is_waking = true;
    cumr_stay_awake_add(side->tag);
    while ((status = try_hard(&self, victim)) != CUMR_OK && self.shift.source &&
           cumr_wait_for_room(&wait, status, cumr_device_of_memory(self.shift.source),
                              self.attempt.shortage.size))
        victim = CUMR_NO_TAG;
    cumr_stay_awake_remove(side->tag);
    cumr_shift_clear(&self.shift);
    side->bytes = status == CUMR_OK ? self.shift.in.bytes : 0;
    if (status == NO_ROOM_ON_HOST) return CUMR_ERROR_OUT_OF_MEMORY;
    if (status != CUMR_ERROR_OUT_OF_MEMORY && status != CUMR_ERROR_REFUSED) return status;
    return CUMR_FAIL(status, "%s, so all of %s%s%s sleeps on", cumr_last_error(),
                     side->tag ? "'" : "it", side->tag ? cumr_tag_name(side->tag) : "",
                     side->tag ? "'" : "");
}

cumr_status cumr_virtual_wake(cumr_resource *mr, const cumr_wake_options *options, size_t *bytes) {
    if (bytes) *bytes = 0;
    CUMR_REQUIRE(mr);
    CUMR_REFUSE_IF_FORKED();
    cumr_wake_options own;
    cumr_side side = {0};
    cumr_tag_id victim;
    CUMR_TRY(cumr_read_struct("options", options, &own, sizeof own));
    CUMR_TRY(cumr_sleep_intern(own.tag, &side.tag));
    CUMR_TRY(cumr_sleep_intern(own.instead_of, &victim));
    if (victim && cumr_tag_is_within(victim, side.tag))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "'%s' cannot go to sleep in a call that wakes it", own.instead_of);
    CUMR_TRY(cumr_sleep_check_tag(mr, side.tag, true));
    if (victim) CUMR_TRY(cumr_sleep_check_tag(mr, victim, false));
    CUMR_TRY(cumr_wake_tag(mr, &side, victim));
    if (bytes) *bytes = side.bytes;
    return CUMR_OK;
}
