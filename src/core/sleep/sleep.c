/* The public calls for a sleep, and for what can sleep. The wake is in core/allocation. */
#include "core/base/values.h"
#include "core/lifetime/front.h"
#include "core/sleep/shift.h"

#include <cumr/resource.h>

static bool can_sleep(cumr_resource *mr, const void *user) {
    (void)user;
    return mr->ops->sleep != NULL;
}

cumr_status cumr_sleep_find_sources(cumr_resource *mr, cumr_found *sources) {
    cumr_entry entry;
    bool is_any_left = false;
    for (cumr_generation *at = cumr_generations_of(mr); at; at = at->next) {
        if (!cumr_holds_enter(&at->holds)) continue;
        cumr_status status = cumr_find_beneath(at->holds.resource, can_sleep, NULL, sources);
        cumr_holds_leave(&at->holds, 1);
        if (status == CUMR_ERROR_OUT_OF_MEMORY) return status;
        is_any_left = true;
    }
    if (is_any_left) return CUMR_OK;
    if (mr->ops != &cumr_front_ops) return cumr_find_beneath(mr, can_sleep, NULL, sources);
    CUMR_TRY(cumr_resource_enter(mr, &entry));
    return cumr_resource_leave(&entry, cumr_find_beneath(entry.mr, can_sleep, NULL, sources));
}

static cumr_status refuse_tag(cumr_tag_id tag) {
    cumr_tag_id cohort = cumr_sleep_cohort_of(tag);
    if (!tag)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "no tag of the cache may sleep; name one with let_sleep before it "
                         "allocates");
    if (cohort)
        return CUMR_FAIL(
            CUMR_ERROR_INVALID_ARGUMENT,
            "the tag '%s' shares its pages with the rest of '%s', and sleeps only with "
            "that; to part them, name it with let_sleep before it allocates",
            cumr_tag_name(tag), cumr_tag_name(cohort));
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "the tag '%s' may not sleep on the cache; name it with let_sleep before it "
                     "allocates",
                     cumr_tag_name(tag));
}

/* A Router may only not have been asked for such memory yet. */
cumr_status cumr_sleep_check_tag(cumr_resource *mr, cumr_tag_id tag, bool is_waking) {
    cumr_found sources = {0};
    cumr_status status = cumr_sleep_find_sources(mr, &sources);
    bool has_sources = sources.count, takes_any = false;
    for (size_t i = 0; i < sources.count; i++) takes_any |= !sources.items[i]->ops->sleep->list;
    CUMR_TRY(cumr_found_drop(&sources, status));
    if (takes_any || (has_sources && is_waking && cumr_sleep_cohort_of(tag)) ||
        (has_sources && cumr_sleep_has_cohort_within(tag, false)) || cumr_resource_has_router(mr))
        return CUMR_OK;
    if (has_sources) return refuse_tag(tag);
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "the resource is no CachingMemoryResource or VirtualMemoryResource, and does "
                     "not stand on one");
}

cumr_status cumr_sleep_tag(cumr_resource *mr, cumr_side *side) {
    cumr_shift self = {mr, .out = *side};
    self.out.is_wanted = true;
    cumr_status status = cumr_shift_run(&self);
    *side = self.out;
    return status;
}

cumr_status cumr_virtual_sleep(cumr_resource *mr, const cumr_sleep_options *options,
                               size_t *bytes) {
    if (bytes) *bytes = 0;
    CUMR_REQUIRE(mr);
    cumr_sleep_options own;
    CUMR_TRY(cumr_read_struct("options", options, &own, sizeof own));
    cumr_side side = {.discards = own.discard};
    if (own.left_awake)
        CUMR_TRY(cumr_write_struct("left_awake", &side.left, sizeof side.left, own.left_awake));
    CUMR_REFUSE_IF_FORKED();
    CUMR_TRY(cumr_sleep_intern(own.tag, &side.tag));
    CUMR_TRY(cumr_sleep_check_tag(mr, side.tag, false));
    CUMR_TRY(cumr_sleep_tag(mr, &side));
    if (own.left_awake)
        CUMR_TRY(cumr_write_struct("left_awake", &side.left, sizeof side.left, own.left_awake));
    if (bytes) *bytes = side.bytes;
    return CUMR_OK;
}

static int by_tag(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)((const cumr_sleeper *)left)->tag;
    uintptr_t b = (uintptr_t)((const cumr_sleeper *)right)->tag;
    return (a > b) - (a < b);
}

static int by_idleness(const void *left, const void *right) {
    const cumr_sleeper *a = left, *b = right;
    return (a->idle_seconds < b->idle_seconds) - (a->idle_seconds > b->idle_seconds);
}

/* One tag can have pages in several caches. Names are interned, so they compare by address. */
static size_t merge(cumr_sleeper *rows, size_t count) {
    size_t kept = 0;
    qsort(rows, count, sizeof *rows, by_tag);
    for (size_t i = 0; i < count; i++) {
        cumr_sleeper *last = kept && rows[kept - 1].tag == rows[i].tag ? &rows[kept - 1] : NULL;
        if (!last) {
            rows[kept++] = rows[i];
            continue;
        }
        last->bytes += rows[i].bytes;
        last->is_asleep &= rows[i].is_asleep;
        if (rows[i].idle_seconds < last->idle_seconds) last->idle_seconds = rows[i].idle_seconds;
    }
    qsort(rows, kept, sizeof *rows, by_idleness);
    return kept;
}

cumr_status cumr_sleepers_visit(cumr_resource *mr, cumr_sleeper_visitor visit, void *user) {
    CUMR_REQUIRE(mr);
    CUMR_REQUIRE(visit);
    CUMR_REFUSE_IF_FORKED();
    cumr_found sources = {0};
    cumr_sleeper *rows = NULL;
    size_t count = 0;
    int64_t now = cumr_now();
    cumr_status status = cumr_sleep_find_sources(mr, &sources);
    for (size_t i = 0; i < sources.count && status == CUMR_OK; i++) {
        const cumr_sleep_ops *ops = sources.items[i]->ops->sleep;
        if (!ops->list) continue;
        cumr_sleeper *grown = realloc(rows, (count + CUMR_MOST_SLEEPERS) * sizeof *rows);
        if (grown) count += ops->list(sources.items[i], now, (rows = grown) + count);
        else status = CUMR_NO_HOST_MEMORY();
    }
    count = cumr_found_drop(&sources, status) == CUMR_OK && count ? merge(rows, count) : 0;
    for (size_t i = 0; i < count; i++) visit(user, &rows[i]);
    free(rows);
    return status;
}
