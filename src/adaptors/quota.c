/* Quota. A request is charged before it goes upstream, and refunded once it has gone back there. */
#include "adaptors/adaptor.h"
#include "adaptors/graph_charges.h"
#include "adaptors/meter.h"
#include "core/allocation/routing.h"
#include "core/base/values.h"
#include "core/lifetime/beneath.h"
#include "core/stream/deferred.h"
#include "resources/cache/interface.h"

#include <cumr/quota.h>

typedef struct {
    cumr_resource base;
    cumr_meter meter;
    size_t unit;            /* that its source rounds sizes up to, where that is much; else 0 */
    bool is_on_cache;       /* or on a router, which may choose one */
    cumr_resource *bounded; /* the cache, unless a front or another quota lies between */
    cumr_graph_charges graphs;
} quota;

static cumr_meter *meter_of(cumr_resource *mr) {
    return &((quota *)mr)->meter;
}

static inline void give(cumr_resource *mr, cumr_tag_id tag, size_t size, bool is_asleep) {
    cumr_meter *meter = meter_of(mr);
    cumr_cell *cell = cumr_meter_cell(meter, tag, cumr_holds_shard());
    if (cumr_meter_has_asleep(meter)) cumr_meter_give_any(meter, cell, size, is_asleep);
    else cumr_meter_give(meter, cell, size);
}

static void refund(cumr_resource *mr, cumr_tag_id tag, size_t size) {
    give(mr, tag, size, false);
}

CUMR_SLOW_PATH static cumr_status refuse(const cumr_request *request, size_t size,
                                         const cumr_excess *excess) {
    const char *tag = cumr_tag_name(request->tag), *limited = cumr_tag_name(excess->key);
    if (excess->ceiling == CUMR_NO_CEILING)
        return CUMR_FAIL(CUMR_ERROR_OUT_OF_MEMORY, "out of memory: cannot allocate %zu bytes",
                         request->size);
    cumr_set_error(CUMR_OK, tag ? "quota exceeded: tag '%s'" : "quota exceeded: %s",
                   tag ? tag : "a request with no tag");
    if (!limited)
        return CUMR_FAIL(CUMR_OVER_QUOTA,
                         "%s asks for %zu bytes, and %zu are in use of the total limit of %zu",
                         cumr_last_error(), size, excess->used, excess->ceiling);
    return CUMR_FAIL(CUMR_OVER_QUOTA,
                     "%s asks for %zu bytes, and '%s' uses %zu of its limit of %zu",
                     cumr_last_error(), size, limited, excess->used, excess->ceiling);
}

static inline size_t admitted_bytes(const quota *self, const cumr_request *request) {
    size_t unit = self->unit;
    return unit ? (request->size + unit - 1) / unit * unit : request->size;
}

static inline size_t charged_bytes(const quota *self, const cumr_request *request) {
    size_t size = admitted_bytes(self, request);
    return request->page_bytes > size ? request->page_bytes : size;
}

static inline cumr_status charge(quota *self, const cumr_request *request, size_t size) {
    cumr_excess excess;
    cumr_account *account = cumr_meter_account(&self->meter, request->tag);
    if (!account) return CUMR_ERROR_OUT_OF_MEMORY;
    cumr_cell *cell = cumr_account_cell(account, cumr_holds_shard());
    return cumr_cell_take(cell, size) || cumr_meter_take_slowly(&self->meter, cell, size, &excess)
               ? CUMR_OK
               : refuse(request, size, &excess);
}

static inline cumr_graph_charge *capture_of(quota *self, cumr_request *request) {
    if (!self->is_on_cache || !cumr_request_may_capture(request)) return NULL;
    return cumr_graph_charge_find(&self->graphs, request->order, request->tag,
                                  cumr_cache_is_small(request->size));
}

/* The source that a request will reach, with a reference. With no request, or where the route is
 * in doubt, it is the first router on the way.
 * NOLINTNEXTLINE(misc-no-recursion): routes go in no circle */
static cumr_resource *find_source(cumr_resource *mr, cumr_request *request) {
    cumr_entry entry;
    cumr_branch *branch = NULL;
    while (mr->upstream && !mr->is_router) mr = mr->upstream;
    if (mr->ops == &cumr_front_ops && cumr_resource_enter(mr, &entry) == CUMR_OK) {
        mr = find_source(entry.mr, request);
        cumr_holds_leave(entry.holds, 1);
    } else if (mr->is_router && request &&
               cumr_route_choose((cumr_router *)mr, request, &branch) == CUMR_OK) {
        mr = find_source(branch->holds.resource, request);
        cumr_branch_leave(branch, 1);
    } else {
        cumr_resource_ref(mr);
    }
    return mr;
}

CUMR_SLOW_PATH static cumr_status admit_in_capture(quota *self, cumr_request *request,
                                                   cumr_graph_charge *graph) {
    cumr_resource *source = find_source(&self->base, request);
    size_t size = request->size;
    bool is_reused = cumr_resource_is_cache(source) &&
                     (cumr_cache_is_small(size) || cumr_cache_reuses_in_capture(source, request));
    cumr_resource_unref(source);
    size_t paid = cumr_graph_charge_spend(graph, is_reused ? size : 0);
    cumr_status status = paid < size ? charge(self, request, size - paid) : CUMR_OK;
    if (status != CUMR_OK) cumr_graph_charge_unspend(graph, size);
    return status;
}

CUMR_WARM_PATH static cumr_status admit(cumr_resource *mr, cumr_request *request) {
    quota *self = (quota *)mr;
    cumr_graph_charge *graph = capture_of(self, request);
    return CUMR_UNLIKELY(graph) ? admit_in_capture(self, request, graph)
                                : charge(self, request, admitted_bytes(self, request));
}

CUMR_SLOW_PATH static cumr_status settle(quota *self, cumr_request *request) {
    size_t more = charged_bytes(self, request) - admitted_bytes(self, request);
    if (more) CUMR_TRY(charge(self, request, more));
    cumr_graph_charge *graph = capture_of(self, request);
    if (graph) cumr_graph_charge_own(graph, request->ptr, true);
    return CUMR_OK;
}

/* Where a script chooses the source, the pages that a request takes are known only now. */
static cumr_status allocated(cumr_resource *mr, cumr_request *request) {
    bool is_unusual = request->page_bytes || request->capture == CUMR_CAPTURE_POSSIBLE;
    return CUMR_UNLIKELY(is_unusual) ? settle((quota *)mr, request) : CUMR_OK;
}

static void failed(cumr_resource *mr, cumr_request *request) {
    size_t size = admitted_bytes((quota *)mr, request);
    cumr_graph_charge *graph = capture_of((quota *)mr, request);
    if (graph) size -= cumr_graph_charge_unspend(graph, size);
    if (size) refund(mr, request->tag, size);
}

static void recorded(cumr_resource *mr, cumr_request *request) {
    cumr_graph_charge *graph = capture_of((quota *)mr, request);
    if (graph) cumr_graph_charge_own(graph, request->ptr, false);
}

CUMR_NOT_INLINE static void release_unusual(quota *self, cumr_request *request) {
    size_t size = charged_bytes(self, request);
    cumr_graph_charge *graph = capture_of(self, request);
    if (!self->graphs.count || !cumr_graph_charges_take_over(&self->graphs, graph, request, size))
        give(&self->base, request->tag, size, request->is_asleep);
}

CUMR_WARM_PATH static void released(cumr_resource *mr, cumr_request *request) {
    quota *self = (quota *)mr;
    if (request->capture != CUMR_CAPTURE_NONE ||
        self->unit | request->page_bytes | self->graphs.count)
        release_unusual(self, request);
    else give(mr, request->tag, request->size, request->is_asleep);
}

static cumr_status resize(cumr_resource *mr, const cumr_request *before,
                          const cumr_request *after) {
    size_t old = charged_bytes((quota *)mr, before), new = charged_bytes((quota *)mr, after);
    if (new < old) refund(mr, after->tag, old - new);
    return new > old ? charge((quota *)mr, after, new - old) : CUMR_OK;
}

static void slept(cumr_resource *mr, cumr_tag_id tag, size_t bytes, size_t stays_awake) {
    cumr_meter_sleep(meter_of(mr), tag, bytes, stays_awake);
}

static cumr_status waking(cumr_resource *mr, cumr_tag_id tag, size_t bytes, bool may_refuse) {
    cumr_excess excess = {0};
    return cumr_meter_wake(meter_of(mr), tag, bytes, may_refuse ? &excess : NULL)
               ? CUMR_OK
               : refuse(&(cumr_request){.size = bytes, .tag = tag}, excess.wanted, &excess);
}

/* Of the limits that apply, the one that lacks most. A wake needs what this quota has asleep. */
static void measure(cumr_resource *mr, const cumr_shortage *shortage, cumr_room *room) {
    cumr_meter *meter = meter_of(mr);
    const cumr_account *own = cumr_meter_find(meter, shortage->tag);
    size_t size = admitted_bytes((quota *)mr, &(cumr_request){.size = shortage->size});
    cumr_meter_freeze(meter);
    for (const cumr_account *at = own ? meter->last : NULL; at; at = at->previous) {
        bool is_above = cumr_tag_is_within(own->key, at->key);
        if (!is_above && !(shortage->is_wake && cumr_tag_is_within(at->key, own->key))) continue;
        size_t wanted =
            shortage->is_wake ? cumr_min(size, is_above ? own->asleep : at->asleep) : size;
        size_t missing = wanted ? cumr_less(cumr_account_awake(at) + wanted, at->ceiling) : 0;
        if (missing <= room->missing) continue;
        room->missing = missing;
        room->tag = at->key;
    }
    cumr_meter_thaw(meter);
}

/* For the cache, to which 0 means no quota. */
static size_t total_of(const cumr_account *total) {
    return !total || total->ceiling == CUMR_NO_CEILING ? CUMR_NO_LIMIT
                                                       : total->ceiling + !total->ceiling;
}

static void end(cumr_resource *mr) {
    quota *self = (quota *)mr;
    if (self->bounded)
        cumr_cache_follow_quota(self->bounded, total_of(cumr_meter_find(&self->meter, 0)), 0);
    cumr_meter_free(&self->meter);
}

static const cumr_resource_ops ops = {.name = "Quota",
                                      .on = {.admit = admit,
                                             .allocated = allocated,
                                             .failed = failed,
                                             .released = released,
                                             .recorded = recorded,
                                             .slept = slept,
                                             .waking = waking,
                                             .resize = resize},
                                      .measure = measure,
                                      .end = end};

bool cumr_adaptor_is_quota(const cumr_resource *mr) {
    return mr->ops == &ops;
}

cumr_status cumr_quota_create(cumr_resource *upstream, cumr_resource **mr) {
    CUMR_REQUIRE_RESULT(mr);
    CUMR_REQUIRE(upstream);
    CUMR_TRY(cumr_adaptor_new(sizeof(quota), &ops, upstream, mr));
    quota *self = (quota *)*mr;
    cumr_resource *source = find_source(upstream, NULL);
    self->graphs =
        (cumr_graph_charges){.quota = *mr, .refund = refund, .lock.rank = CUMR_LOCK_ADAPTOR};
    self->meter.lock.rank = CUMR_LOCK_METER;
    self->unit = source->page_size;
    self->is_on_cache = cumr_resource_is_cache(source) || (source->is_router && source->context);
    cumr_resource_unref(source);
    while (upstream->upstream && upstream->ops != &ops) upstream = upstream->upstream;
    if (cumr_resource_is_cache(upstream)) self->bounded = upstream;
    if (self->bounded) cumr_cache_follow_quota(upstream, 0, CUMR_NO_LIMIT);
    self->base.is_open = true;
    return CUMR_OK;
}

/* After a success the meter is frozen, and one has a reference. */
static cumr_status freeze_account(cumr_resource *mr, const char *name, cumr_resource **one,
                                  cumr_account **account) {
    cumr_tag_id tag;
    CUMR_TRY(cumr_tag_intern(name, &tag));
    CUMR_TRY(cumr_find_one(mr, &ops, one));
    *account = cumr_meter_account(meter_of(*one), tag);
    if (!*account) return cumr_done_with(*one, CUMR_ERROR_OUT_OF_MEMORY);
    cumr_meter_freeze(meter_of(*one));
    return CUMR_OK;
}

cumr_status cumr_quota_set_limit(cumr_resource *mr, const char *tag, size_t bytes) {
    CUMR_REQUIRE(mr);
    cumr_resource *one;
    cumr_account *account;
    if (bytes > CUMR_MAX_SIZE && bytes != CUMR_NO_LIMIT)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "the limit %zu is too large; was it a negative number?", bytes);
    CUMR_TRY(freeze_account(mr, tag, &one, &account));
    size_t before = total_of(account);
    account->ceiling = bytes == CUMR_NO_LIMIT ? CUMR_NO_CEILING : bytes;
    size_t after = total_of(account);
    cumr_meter_thaw(meter_of(one));
    cumr_resource *cache = account->key ? NULL : ((quota *)one)->bounded;
    if (cache) cumr_cache_follow_quota(cache, before, after);
    return cumr_done_with(one, CUMR_OK);
}

cumr_status cumr_quota_set_share(cumr_resource *mr, const char *tag, double share) {
    CUMR_REQUIRE(mr);
    CUMR_REFUSE_IF_FORKED();
    size_t bytes;
    CUMR_TRY(cumr_device_share(cumr_resource_device(mr), share, &bytes));
    return cumr_quota_set_limit(mr, tag, bytes);
}

cumr_status cumr_quota_find_limit(cumr_resource *mr, size_t *key, size_t *limit) {
    cumr_resource *one;
    CUMR_TRY(cumr_find_one(mr, &ops, &one));
    cumr_meter *meter = meter_of(one);
    cumr_lock_acquire(&meter->lock);
    for (*limit = CUMR_NO_LIMIT; *key <= UINT16_MAX; ++*key) {
        const cumr_account *account = cumr_meter_find(meter, (cumr_tag_id)*key);
        if (account && account->ceiling != CUMR_NO_CEILING) {
            *limit = account->ceiling;
            break;
        }
        if (!meter->pages[*key / CUMR_METER_PAGE]) *key |= CUMR_METER_PAGE - 1;
    }
    cumr_lock_release(&meter->lock);
    return cumr_done_with(one, CUMR_OK);
}

static size_t available_to(const cumr_account *account) {
    size_t bytes = CUMR_NO_LIMIT;
    for (; account; account = account->parent)
        if (account->ceiling != CUMR_NO_CEILING && cumr_account_room(account) < bytes)
            bytes = cumr_account_room(account);
    return bytes;
}

static cumr_status read_usage(quota *self, cumr_tag_id nearest, bool is_exact,
                              cumr_quota_usage *usage) {
    if (self->graphs.count) cumr_deferred_finish();
    const cumr_account *account = cumr_meter_account(&self->meter, nearest);
    if (!account) return CUMR_ERROR_OUT_OF_MEMORY;
    cumr_meter_freeze(&self->meter);
    usage->used_bytes = is_exact ? cumr_account_awake(account) : 0;
    usage->sleeping_bytes = is_exact ? account->charged - usage->used_bytes : 0;
    usage->limit =
        is_exact && account->ceiling != CUMR_NO_CEILING ? account->ceiling : CUMR_NO_LIMIT;
    usage->available_bytes = available_to(account);
    if (usage->available_bytes != CUMR_NO_LIMIT && self->unit)
        usage->available_bytes -= usage->available_bytes % self->unit;
    cumr_meter_thaw(&self->meter);
    return CUMR_OK;
}

cumr_status cumr_quota_get_usage(cumr_resource *mr, const char *tag, cumr_quota_usage *usage) {
    CUMR_REQUIRE(usage);
    cumr_quota_usage all = {0}, one;
    CUMR_TRY(cumr_write_struct("usage", &all, sizeof all, usage));
    CUMR_REQUIRE(mr);
    cumr_found quotas;
    cumr_tag_id nearest;
    bool is_exact;
    CUMR_TRY(cumr_tag_find_nearest(tag, &nearest, &is_exact));
    CUMR_TRY(cumr_find_disjoint(mr, &ops, &quotas));
    for (size_t i = 0; i < quotas.count; i++) {
        cumr_status status = read_usage((quota *)quotas.items[i], nearest, is_exact, &one);
        if (status != CUMR_OK) return cumr_found_drop(&quotas, status);
        all.used_bytes += one.used_bytes;
        all.sleeping_bytes += one.sleeping_bytes;
        all.limit += cumr_min(one.limit, CUMR_NO_LIMIT - all.limit);
        all.available_bytes = cumr_max(all.available_bytes, one.available_bytes);
    }
    return cumr_found_drop(&quotas, cumr_write_struct("usage", &all, sizeof all, usage));
}
