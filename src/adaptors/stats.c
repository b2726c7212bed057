/* Stats. One meter goes by tag and one by size class, and each account's ceiling is its peak. */
#include "adaptors/stats.h"

#include "adaptors/adaptor.h"
#include "adaptors/meter.h"
#include "adaptors/tracker.h"
#include "core/base/values.h"
#include "core/lifetime/beneath.h"

#include <string.h>

typedef struct {
    cumr_resource base;
    cumr_meter by_tag, by_size;
    cumr_tracker *tracker; /* with track_live */
    bool skips_sizes;
} stats;

static inline cumr_tag_id class_of(size_t size) {
    return (uint8_t)(63 - __builtin_clzll(2 * size - 1));
}

/* Only the shared cell has more than one writer. */
static inline void count(bool is_shared, _Atomic uint64_t *counter, uint64_t change) {
    if (CUMR_UNLIKELY(is_shared)) *counter += change;
    else
        atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + change,
                              memory_order_relaxed);
}

static inline void take(cumr_meter *meter, cumr_cell *cell, size_t size) {
    if (CUMR_UNLIKELY(!cumr_cell_take(cell, size))) cumr_meter_take_slowly(meter, cell, size, NULL);
}

static inline void add(cumr_meter *meter, cumr_cell *cell, size_t size) {
    take(meter, cell, size);
    bool is_shared = cell->is_shared;
    count(is_shared, &cell->total_bytes, size);
    count(is_shared, &cell->total_count, 1);
}

static inline void subtract(cumr_meter *meter, cumr_tag_id key, unsigned shard,
                            const cumr_request *request) {
    cumr_cell *cell = cumr_meter_cell(meter, key, shard);
    count(cell->is_shared, &cell->released_count, 1);
    if (cumr_meter_has_asleep(meter))
        cumr_meter_give_any(meter, cell, request->size, request->is_asleep);
    else cumr_meter_give(meter, cell, request->size);
}

CUMR_WARM_PATH static cumr_status allocated(cumr_resource *mr, cumr_request *request) {
    stats *self = (stats *)mr;
    size_t size = request->size;
    cumr_account *of_tag = cumr_meter_account(&self->by_tag, request->tag);
    cumr_account *of_size = of_tag ? cumr_meter_account(&self->by_size, class_of(size)) : NULL;
    if (!of_size) return CUMR_ERROR_OUT_OF_MEMORY;
    if (CUMR_UNLIKELY(self->tracker)) CUMR_TRY(cumr_tracker_add(self->tracker, mr, request));
    unsigned shard = cumr_holds_shard();
    add(&self->by_tag, cumr_account_cell(of_tag, shard), size);
    if (!self->skips_sizes) add(&self->by_size, cumr_account_cell(of_size, shard), size);
    return CUMR_OK;
}

static inline void uncount(stats *self, const cumr_request *request) {
    unsigned shard = cumr_holds_shard();
    subtract(&self->by_tag, request->tag, shard, request);
    if (!self->skips_sizes) subtract(&self->by_size, class_of(request->size), shard, request);
}

/* Not in released, or a peak could take in both this and what a quota admits in its place. */
CUMR_WARM_PATH static void releasing(cumr_resource *mr, cumr_request *request) {
    stats *self = (stats *)mr;
    if (CUMR_UNLIKELY(self->tracker)) cumr_tracker_remove(self->tracker, request->ptr);
    uncount(self, request);
}

static void take_back(cumr_meter *meter, cumr_tag_id key, size_t size) {
    cumr_cell *cell = cumr_meter_cell(meter, key, cumr_holds_shard());
    take(meter, cell, size);
    count(cell->is_shared, &cell->released_count, (uint64_t)-1);
}

static void still_held(cumr_resource *mr, cumr_request *request, bool is_held) {
    stats *self = (stats *)mr;
    if (!is_held) {
        uncount(self, request);
        return;
    }
    take_back(&self->by_tag, request->tag, request->size);
    if (!self->skips_sizes) take_back(&self->by_size, class_of(request->size), request->size);
}

static void slept(cumr_resource *mr, cumr_tag_id tag, size_t bytes, size_t stays_awake) {
    cumr_meter_sleep(&((stats *)mr)->by_tag, tag, bytes, stays_awake);
}

static cumr_status waking(cumr_resource *mr, cumr_tag_id tag, size_t bytes, bool may_refuse) {
    (void)may_refuse;
    cumr_meter_wake(&((stats *)mr)->by_tag, tag, bytes, NULL);
    return CUMR_OK;
}

static void end(cumr_resource *mr) {
    cumr_meter_free(&((stats *)mr)->by_tag);
    cumr_meter_free(&((stats *)mr)->by_size);
    cumr_tracker_destroy(((stats *)mr)->tracker);
}

static const cumr_resource_ops ops = {.name = "Stats",
                                      .on = {.allocated = allocated,
                                             .releasing = releasing,
                                             .still_held = still_held,
                                             .slept = slept,
                                             .waking = waking},
                                      .end = end};

cumr_status cumr_stats_create(cumr_resource *upstream, const cumr_stats_options *options,
                              cumr_resource **mr) {
    CUMR_REQUIRE_RESULT(mr);
    CUMR_REQUIRE(upstream);
    cumr_stats_options own;
    CUMR_TRY(cumr_read_struct("options", options, &own, sizeof own));
    cumr_tracker *tracker = own.track_live ? cumr_tracker_create() : NULL;
    if (own.track_live && !tracker) return CUMR_NO_HOST_MEMORY();
    cumr_status status = cumr_adaptor_new(sizeof(stats), &ops, upstream, mr);
    if (status != CUMR_OK) {
        cumr_tracker_destroy(tracker);
        return status;
    }
    stats *self = (stats *)*mr;
    self->tracker = tracker;
    self->by_tag.lock.rank = CUMR_LOCK_OUTER_METER;
    self->by_size.lock.rank = CUMR_LOCK_METER;
    self->base.needs_address = tracker || upstream->needs_address; /* sums need none */
    self->by_tag.follows_peak = self->by_size.follows_peak = self->by_size.is_flat = true;
    self->base.is_open = true;
    return CUMR_OK;
}

bool cumr_resource_is_stats(const cumr_resource *mr) {
    return mr->ops == &ops;
}

void cumr_stats_add_own_bytes(cumr_resource *mr, size_t *bytes) {
    cumr_meter *meter = &((stats *)mr)->by_tag;
    cumr_meter_freeze(meter);
    for (const cumr_account *account = meter->last; account; account = account->previous) {
        bytes[account->key] += cumr_less(account->own, account->own_asleep);
    }
    cumr_meter_thaw(meter);
}

cumr_status cumr_stats_create_by_tag(cumr_resource *upstream, cumr_resource **mr) {
    CUMR_TRY(cumr_stats_create(upstream, NULL, mr));
    ((stats *)*mr)->skips_sizes = true;
    return CUMR_OK;
}

static void read_account(const cumr_account *account, cumr_stats_figures *figures) {
    figures->struct_size = sizeof *figures;
    figures->current_bytes = account->charged;
    figures->peak_bytes = account->ceiling;
    figures->sleeping_bytes = cumr_min(account->asleep, account->charged);
    for (int shard = 0; shard < CUMR_HOLD_SHARDS; shard++) {
        const cumr_cell *cell = account->cells[shard];
        if (!cell) continue;
        uint64_t total_count = cell->total_count;
        figures->total_bytes += cell->total_bytes;
        figures->total_count += total_count;
        figures->current_count += total_count - cell->released_count;
    }
}

/* An account's counts leave out those beneath it, which come later in the list. */
static void read_meter(const cumr_meter *meter, cumr_stats_figures *rows) {
    for (const cumr_account *account = meter->last; account; account = account->previous) {
        cumr_stats_figures *row = &rows[account->number];
        read_account(account, row);
        if (meter->is_flat) row->max_size = (size_t)1 << account->key;
        else row->tag = cumr_tag_name(account->key);
        if (account->parent) {
            rows[account->parent->number].total_bytes += row->total_bytes;
            rows[account->parent->number].total_count += row->total_count;
            rows[account->parent->number].current_count += row->current_count;
        }
        if (row->current_count > CUMR_MAX_SIZE) row->current_count = 0; /* read during a release */
    }
}

/* An order in which equal rows meet: all allocations, the tags, and the size classes. */
static int by_subject(const void *left, const void *right) {
    const cumr_stats_figures *a = left, *b = right;
    if (a->max_size != b->max_size) return a->max_size > b->max_size ? 1 : -1;
    return strcmp(a->tag ? a->tag : "", b->tag ? b->tag : "");
}

/* Appends them to the rows, which the caller frees. */
static cumr_status copy_figures(stats *self, cumr_stats_figures **rows, size_t *row_count) {
    if (!cumr_meter_account(&self->by_tag, CUMR_NO_TAG)) return CUMR_ERROR_OUT_OF_MEMORY;
    cumr_meter_freeze(&self->by_tag);
    cumr_meter_freeze(&self->by_size);
    size_t tags = self->by_tag.count, added = tags + self->by_size.count;
    cumr_stats_figures *grown = realloc(*rows, (*row_count + added) * sizeof *grown);
    if (grown) {
        cumr_stats_figures *own = memset(grown + *row_count, 0, added * sizeof *grown);
        read_meter(&self->by_tag, own);
        read_meter(&self->by_size, own + tags);
        *rows = grown;
        *row_count += added;
    }
    cumr_meter_thaw(&self->by_size);
    cumr_meter_thaw(&self->by_tag);
    return grown ? CUMR_OK : CUMR_NO_HOST_MEMORY();
}

static void add_figures(cumr_stats_figures *sum, const cumr_stats_figures *more) {
    sum->current_bytes += more->current_bytes;
    sum->peak_bytes += more->peak_bytes;
    sum->sleeping_bytes += more->sleeping_bytes;
    sum->current_count += more->current_count;
    sum->total_bytes += more->total_bytes;
    sum->total_count += more->total_count;
}

cumr_status cumr_stats_visit(cumr_resource *mr, cumr_stats_visitor visit, void *user) {
    CUMR_REQUIRE(mr);
    CUMR_REQUIRE(visit);
    cumr_found all;
    cumr_stats_figures *rows = NULL;
    size_t count = 0;
    cumr_status status = cumr_find_disjoint(mr, &ops, &all);
    for (size_t i = 0; i < all.count && status == CUMR_OK; i++)
        status = copy_figures((stats *)all.items[i], &rows, &count);
    if (cumr_found_drop(&all, status) != CUMR_OK) count = 0;
    if (count) qsort(rows, count, sizeof *rows, by_subject);
    for (size_t i = 0, next; i < count; i = next) {
        for (next = i + 1; next < count && by_subject(&rows[i], &rows[next]) == 0; next++)
            add_figures(&rows[i], &rows[next]);
        if (!i || rows[i].total_count) visit(user, &rows[i]);
    }
    free(rows);
    return status;
}

/* Names are interned, so they compare by address. */
static void keep_if_wanted(void *user, const cumr_stats_figures *figures) {
    cumr_stats_figures *wanted = user;
    if (figures->tag == wanted->tag && !figures->max_size) *wanted = *figures;
}

cumr_status cumr_stats_get(cumr_resource *mr, const char *tag, cumr_stats_figures *figures) {
    CUMR_REQUIRE(figures);
    cumr_stats_figures own = {0};
    cumr_tag_id id;
    CUMR_TRY(cumr_write_struct("figures", &own, sizeof own, figures));
    CUMR_REQUIRE(mr);
    CUMR_TRY(cumr_tag_intern(tag, &id));
    own.tag = cumr_tag_name(id);
    CUMR_TRY(cumr_stats_visit(mr, keep_if_wanted, &own));
    return cumr_write_struct("figures", &own, sizeof own, figures);
}

static void reset_peaks(cumr_meter *meter) {
    cumr_meter_freeze(meter);
    for (cumr_account *account = meter->last; account; account = account->previous)
        account->ceiling = account->charged;
    cumr_meter_thaw(meter);
}

cumr_status cumr_stats_reset_peaks(cumr_resource *mr) {
    CUMR_REQUIRE(mr);
    cumr_found all;
    CUMR_TRY(cumr_find_all(mr, &ops, &all));
    for (size_t i = 0; i < all.count; i++) {
        reset_peaks(&((stats *)all.items[i])->by_tag);
        reset_peaks(&((stats *)all.items[i])->by_size);
    }
    return cumr_found_drop(&all, CUMR_OK);
}

cumr_status cumr_stats_visit_live(cumr_resource *mr, cumr_live_visitor visit, void *user) {
    CUMR_REQUIRE(mr);
    CUMR_REQUIRE(visit);
    cumr_found all;
    cumr_status status = cumr_find_disjoint(mr, &ops, &all);
    for (size_t i = 0; i < all.count; i++)
        if (!((stats *)all.items[i])->tracker)
            status =
                CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                          "only a Stats that was made with track_live knows its live allocations");
    for (size_t i = 0; i < all.count && status == CUMR_OK; i++)
        status = cumr_tracker_visit(((stats *)all.items[i])->tracker, visit, user);
    return cumr_found_drop(&all, status);
}
