#include "core/allocation/shortage.h"

#include "core/allocation/neighbours.h"
#include "core/allocation/serve.h"
#include "core/allocation/trim.h"
#include "core/device/footprint.h"
#include "core/sleep/shift.h"
#include "core/stream/deferred.h"

#include <limits.h>
#include <string.h>

enum { MOST_FRUITLESS = 64 };

typedef struct {
    cumr_resource *level;
    cumr_attempt *attempt;
    cumr_saved_error error; /* of the last try, as is the next */
    bool is_injected;
} effort;

static void try_again(effort *self, cumr_tag_id victim) {
    uint16_t injected_faults = cumr_thread_state.injected_faults;
    cumr_error_save(&self->error, self->attempt->run(self->attempt, self->level, victim));
    self->is_injected = injected_faults != cumr_thread_state.injected_faults;
}

static bool lacks_memory(const effort *self) {
    return self->error.status == CUMR_ERROR_OUT_OF_MEMORY && !self->is_injected;
}

/* The host's idle memory is reclaimed, releases that were put off are finished, the device's other
 * sources are trimmed, and the group's other members give back what is idle. */
static void use_idle_memory(effort *self) {
    cumr_resource *mr = self->level;
    const cumr_shortage *asked = &self->attempt->shortage;
    if (!self->is_injected && cumr_idle_reclaim(cumr_resource_device(mr))) try_again(self, 0);
    if (cumr_is_shortage(self->error.status) && !self->is_injected && cumr_deferred_handles &&
        !cumr_order_is_capturing(asked->order)) {
        cumr_deferred_finish();
        try_again(self, 0);
    }
    if (lacks_memory(self) && !cumr_order_is_capturing(asked->order) &&
        cumr_trim_neighbours(mr, asked->size))
        try_again(self, 0);
    if (lacks_memory(self) && !mr->upstream && !mr->is_router &&
        cumr_ask_neighbours(cumr_device_of_memory(mr), asked->size))
        try_again(self, 0);
}

/* The best that on_exhausted has achieved, by each sign that it frees something. Other threads can
 * hide any one of them. */
typedef struct {
    size_t missing, asleep;
    long allocations, own_allocations;
} record;

static bool improves(record *best, const effort *self) {
    const cumr_context *context = self->level->context;
    record now = {self->attempt->shortage.missing,
                  context ? cumr_sleeping_bytes[context->ordinal] : 0,
                  (long)cumr_live_count(CUMR_LIVE_ALLOCATIONS),
                  cumr_live_slots[cumr_this_thread()->slot].counts[CUMR_LIVE_ALLOCATIONS]};
    record before = *best;
    best->missing = cumr_min(now.missing, best->missing);
    best->asleep = cumr_max(now.asleep, best->asleep);
    if (now.allocations < best->allocations) best->allocations = now.allocations;
    if (now.own_allocations < best->own_allocations) best->own_allocations = now.own_allocations;
    return memcmp(best, &before, sizeof before) != 0;
}

static void measure(effort *self) {
    cumr_shortage *shortage = &self->attempt->shortage;
    shortage->limit = CUMR_LIMIT_OF_RESOURCE;
    shortage->limit_tag = CUMR_NO_TAG;
    shortage->missing = shortage->size;
    if (!self->is_injected) self->attempt->measure(self->attempt, self->level, self->error.status);
}

static void give_up(effort *self) {
    cumr_status status = cumr_error_restore(&self->error);
    cumr_error_save(&self->error,
                    CUMR_FAIL(status,
                              "%s; on_exhausted asked %d times in a row for another try, "
                              "and freed nothing",
                              cumr_last_error(), MOST_FRUITLESS));
}

/* The script's garbage is collected, and its on_exhausted is asked. An injected fault, which
 * changes the thread's count, gets only the second. */
static cumr_status ask_script(effort *self, cumr_hooks *hooks) {
    cumr_shortage *shortage = &self->attempt->shortage;
    cumr_buffer **substitute = &self->attempt->substitute;
    record best = {SIZE_MAX, 0, LONG_MAX, LONG_MAX};
    int fruitless = 0;
    for (shortage->attempt = 1; cumr_is_shortage(self->error.status); shortage->attempt++) {
        if (!self->is_injected && hooks->functions->reclaim(hooks)) try_again(self, 0);
        if (!cumr_is_shortage(self->error.status) ||
            !cumr_resource_hooks_for(self->level, CUMR_OVERRIDES_ON_EXHAUSTED))
            break;
        measure(self);
        fruitless = improves(&best, self) ? 0 : fruitless + 1;
        if (fruitless == MOST_FRUITLESS) {
            give_up(self);
            break;
        }
        cumr_remedy remedy = {0};
        CUMR_TRY(hooks->functions->on_exhausted(hooks, shortage, &remedy));
        *substitute = remedy.buffer;
        if (*substitute)
            return cumr_serve_check_scripted(self->level, "on_exhausted", *substitute,
                                             shortage->size);
        if (!remedy.retries) break;
        if (remedy.victim && cumr_sleep_check_tag(self->level, remedy.victim, false) != CUMR_OK)
            return CUMR_FAIL(CUMR_ERROR_SCRIPT, "on_exhausted returned the tag '%s', but %s",
                             cumr_tag_name(remedy.victim), cumr_last_error());
        try_again(self, remedy.victim);
    }
    return cumr_error_restore(&self->error);
}

/* The script must not make room by putting to sleep the very tag that asks. */
cumr_status cumr_make_room(cumr_resource *level, cumr_attempt *attempt, cumr_status failure,
                           uint16_t injected_faults) {
    effort self = {level, attempt,
                   .is_injected = injected_faults != cumr_thread_state.injected_faults};
    cumr_tag_id cohort = cumr_sleep_cohort_of(attempt->shortage.tag);
    cumr_hooks *hooks = level->hooks;
    cumr_error_save(&self.error, failure);
    use_idle_memory(&self);
    if (cohort) cumr_stay_awake_add(cohort);
    cumr_status status = hooks ? ask_script(&self, hooks) : cumr_error_restore(&self.error);
    if (cohort) cumr_stay_awake_remove(cohort);
    return status == CUMR_OVER_QUOTA ? CUMR_ERROR_REFUSED : status;
}

typedef struct {
    cumr_attempt attempt;
    cumr_request *request;
    cumr_block *block;
} allocation;

/* A victim that cannot sleep ends the request. */
static cumr_status allocate_again(cumr_attempt *attempt, cumr_resource *level, cumr_tag_id victim) {
    allocation *self = (allocation *)attempt;
    if (victim && cumr_sleep_tag(level, &(cumr_side){.tag = victim}) != CUMR_OK)
        return CUMR_FAIL(CUMR_ERROR_REFUSED,
                         "cannot make room for %zu bytes, since '%s' cannot "
                         "sleep: %s",
                         self->request->size, cumr_tag_name(victim), cumr_last_error());
    self->request->capture = CUMR_CAPTURE_UNKNOWN; /* a script has run since */
    return cumr_serve_once(level, self->request, self->block);
}

static void measure_request(cumr_attempt *attempt, cumr_resource *level, cumr_status failure) {
    cumr_measure_shortage(level, failure, &attempt->shortage);
}

CUMR_SLOW_PATH cumr_status cumr_serve_give_up(cumr_resource *mr, cumr_status failure) {
    cumr_hooks *hooks = mr->hooks;
    return hooks
               ? CUMR_CLEAN_UP(failure,
                               hooks->functions->notify(hooks, CUMR_NOTIFY_ALL | CUMR_NOTIFY_WAITS))
               : failure;
}

CUMR_SLOW_PATH cumr_status cumr_serve_again(cumr_resource *mr, cumr_request *request,
                                            cumr_block *block, cumr_status status,
                                            uint16_t injected_faults, cumr_buffer **substitute) {
    cumr_shortage shortage = {.size = request->size, .tag = request->tag, .order = request->order};
    allocation self = {{allocate_again, measure_request, shortage, NULL}, request, block};
    if (cumr_is_shortage(status))
        status = cumr_make_room(mr, &self.attempt, status, injected_faults);
    if (status != CUMR_OK) return cumr_serve_give_up(mr, status);
    *substitute = self.attempt.substitute;
    return CUMR_OK;
}
