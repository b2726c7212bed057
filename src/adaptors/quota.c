/* Quota. A request is charged before it goes upstream, and refunded once it has gone back there. */
#include "adaptors/adaptor.h"
#include "adaptors/graph_charges.h"
#include "adaptors/meter.h"
#include "resources/resources.h"

typedef struct {
    cumr_adaptor adaptor;
    cumr_meter meter;
    size_t unit; /* that its source rounds sizes up to, where that is much */
    bool is_on_cache;
    cumr_graph_charges graphs;
} quota;

static cumr_meter *meter_of(cumr_resource *mr) {
    return &((quota *)mr)->meter;
}

static inline void refund(cumr_resource *mr, cumr_tag_id tag, size_t size) {
    cumr_meter *meter = meter_of(mr);
    cumr_meter_give(meter, cumr_account_cell(cumr_meter_find(meter, tag)), size);
}

static cumr_status refuse(const cumr_block *block, size_t size, const cumr_excess *excess) {
    const char *tag = cumr_tag_name(block->tag), *limited = cumr_tag_name(excess->key);
    if (excess->ceiling == CUMR_NO_CEILING)
        return CUMR_FAIL(CUMR_ERROR_OUT_OF_MEMORY, "out of memory: cannot allocate %zu bytes",
                         block->size);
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

static size_t charge_for(const quota *self, size_t size) {
    return self->unit == 1 ? size : (size + self->unit - 1) / self->unit * self->unit;
}

static cumr_graph_charge *capture_of(quota *self, const cumr_order *order, cumr_tag_id tag,
                                     size_t size) {
    if (!self->is_on_cache) return NULL;
    return cumr_graph_charge_find(&self->graphs, order, tag, cumr_cache_is_small(size));
}

static size_t spend(cumr_resource *mr, cumr_graph_charge *graph, size_t size,
                    const cumr_order *order) {
    bool is_reused =
        cumr_cache_is_small(size) || cumr_source_reuses_in_capture(mr->upstream, size, order);
    return is_reused ? cumr_graph_charge_spend(graph, size) : 0;
}

static cumr_status quota_allocate(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    quota *self = (quota *)mr;
    cumr_excess excess;
    cumr_account *account = cumr_meter_account(&self->meter, block->tag);
    if (!account) return CUMR_ERROR_OUT_OF_MEMORY;
    size_t size = charge_for(self, block->size);
    cumr_graph_charge *graph = capture_of(self, order, block->tag, size);
    size_t paid = graph ? spend(mr, graph, size, order) : 0, due = size - paid;
    bool is_admitted =
        !due || cumr_meter_take(&self->meter, cumr_account_cell(account), due, &excess);
    cumr_status status =
        is_admitted ? cumr_adaptor_allocate(mr, block, order) : refuse(block, due, &excess);
    if (status != CUMR_OK && is_admitted && due) refund(mr, block->tag, due);
    if (graph && status == CUMR_OK) cumr_graph_charge_own(graph, block);
    else if (graph) cumr_graph_charge_keep(graph, paid);
    return status;
}

static cumr_status quota_release(cumr_resource *mr, cumr_block *block) {
    quota *self = (quota *)mr;
    size_t size = charge_for(self, block->metered);
    cumr_status status = cumr_adaptor_release(mr, block);
    if (cumr_graph_charges_release(&self->graphs, block, size)) return status;
    cumr_graph_charge *graph = capture_of(self, &block->order, block->tag, size);
    if (graph) cumr_graph_charge_keep(graph, size);
    else refund(mr, block->tag, size);
    return status;
}

CUMR_WARM_PATH static bool quota_allocate_raw(cumr_resource *mr, cumr_raw *raw,
                                              const cumr_order *order) {
    cumr_excess excess;
    cumr_account *account = cumr_meter_find(meter_of(mr), raw->tag);
    if (!account || !cumr_resource_takes_raw(mr->upstream) ||
        !cumr_meter_take(meter_of(mr), cumr_account_cell(account), raw->size, &excess))
        return false;
    if (mr->upstream->ops->allocate_raw(mr->upstream, raw, order)) return true;
    refund(mr, raw->tag, raw->size);
    return false;
}

CUMR_WARM_PATH static void refund_raw(cumr_resource *mr, const cumr_raw *raw) {
    refund(mr, raw->tag, raw->size);
}

CUMR_WARM_PATH static bool quota_release_raw(cumr_resource *mr, cumr_raw *raw,
                                             const CUstream *stream) {
    if (!cumr_adaptor_release_raw(mr, raw, stream)) return false;
    refund(mr, raw->tag, raw->size);
    return true;
}

static void quota_end(cumr_resource *mr) {
    cumr_meter_free(meter_of(mr));
    cumr_adaptor_end(mr);
}

static const cumr_resource_ops ops = {.name = "Quota",
                                      .allocate = quota_allocate,
                                      .release_metered = quota_release,
                                      .trim = cumr_adaptor_trim,
                                      .end = quota_end,
                                      .allocate_raw = quota_allocate_raw,
                                      .release_raw = quota_release_raw,
                                      .surrender_raw = cumr_adaptor_surrender_raw};

cumr_status cumr_quota_create(cumr_resource *upstream, cumr_resource **mr) {
    CUMR_REQUIRE(mr);
    *mr = NULL;
    CUMR_REQUIRE(upstream);
    CUMR_TRY(cumr_adaptor_new(sizeof(quota), &ops, upstream, mr));
    quota *self = (quota *)*mr;
    self->adaptor.refund = refund_raw;
    self->graphs = (cumr_graph_charges){.quota = *mr, .refund = refund};
    self->unit = cumr_source_unit(upstream);
    self->is_on_cache = cumr_source_is_cache(upstream);
    return CUMR_OK;
}

/* After a success the meter is frozen, and the entry must be left. */
static cumr_status freeze_account(cumr_resource *mr, const char *name, cumr_entry *entry,
                                  cumr_account **account) {
    cumr_tag_id tag;
    CUMR_TRY(cumr_tag_intern(name, &tag));
    CUMR_TRY(cumr_resource_enter_kind(mr, &ops, entry));
    *account = cumr_meter_account(meter_of(entry->mr), tag);
    if (!*account) return cumr_resource_leave(entry, CUMR_ERROR_OUT_OF_MEMORY);
    cumr_meter_freeze(meter_of(entry->mr));
    return CUMR_OK;
}

cumr_status cumr_quota_set_limit(cumr_resource *mr, const char *tag, size_t bytes) {
    CUMR_REQUIRE(mr);
    cumr_entry entry;
    cumr_account *account;
    if (bytes > CUMR_MAX_SIZE && bytes != CUMR_NO_LIMIT)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "the limit %zu is too large; was it a negative number?", bytes);
    CUMR_TRY(freeze_account(mr, tag, &entry, &account));
    account->ceiling = bytes == CUMR_NO_LIMIT ? CUMR_NO_CEILING : bytes;
    cumr_meter_thaw(meter_of(entry.mr));
    return cumr_resource_leave(&entry, CUMR_OK);
}

cumr_status cumr_quota_set_share(cumr_resource *mr, const char *tag, double share) {
    CUMR_REQUIRE(mr);
    CUMR_REFUSE_IF_FORKED();
    size_t free_bytes, total_bytes;
    int device = cumr_resource_device(mr);
    if (!(share >= 0 && share <= 1))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "a share of the device is from 0 to 100%%, not %g%%", share * 100);
    if (device == CUMR_NO_DEVICE)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "the resource has no device to take a share of; give the limit in bytes");
    CUMR_TRY(cumr_device_memory_info(device, &free_bytes, &total_bytes));
    /* A hair more, since a share such as 0.29 is stored as a little less. */
    return cumr_quota_set_limit(mr, tag, (size_t)(share * (double)total_bytes + 0.001));
}

cumr_status cumr_quota_find_limit(cumr_resource *mr, size_t *key, size_t *limit) {
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter_kind(mr, &ops, &entry));
    cumr_meter *meter = meter_of(entry.mr);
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
    return cumr_resource_leave(&entry, CUMR_OK);
}

static size_t available_to(const cumr_account *account) {
    size_t bytes = CUMR_NO_LIMIT;
    for (; account; account = account->parent)
        if (account->ceiling != CUMR_NO_CEILING && cumr_account_room(account) < bytes)
            bytes = cumr_account_room(account);
    return bytes;
}

cumr_status cumr_quota_get_usage(cumr_resource *mr, const char *tag, cumr_quota_usage *usage) {
    CUMR_REQUIRE(usage);
    cumr_quota_usage own = {0};
    CUMR_TRY(cumr_write_struct("usage", &own, sizeof own, usage));
    CUMR_REQUIRE(mr);
    cumr_entry entry;
    cumr_tag_id nearest;
    bool is_exact;
    CUMR_TRY(cumr_tag_find_nearest(tag, &nearest, &is_exact));
    CUMR_TRY(cumr_resource_enter_kind(mr, &ops, &entry));
    quota *self = (quota *)entry.mr;
    if (self->graphs.count) cumr_poll();
    const cumr_account *account = cumr_meter_account(&self->meter, nearest);
    if (!account) return cumr_resource_leave(&entry, CUMR_ERROR_OUT_OF_MEMORY);
    cumr_meter_freeze(&self->meter);
    own.used_bytes = is_exact ? account->charged : 0;
    own.limit = is_exact && account->ceiling != CUMR_NO_CEILING ? account->ceiling : CUMR_NO_LIMIT;
    own.available_bytes = available_to(account);
    if (own.available_bytes != CUMR_NO_LIMIT)
        own.available_bytes -= own.available_bytes % self->unit;
    cumr_meter_thaw(&self->meter);
    return cumr_resource_leave(&entry, cumr_write_struct("usage", &own, sizeof own, usage));
}
