/* A wing as a sleeper, whose extents are its pages.
 *
 * A sleeping page keeps its place in the range, as cache_absent_page, so the heap goes on taking
 * releases and a trim gives up the pages that have become free. While a call works on the pages,
 * the wing is closed to allocations and frozen for trims. */
#include "resources/cache/family.h"

#include "resources/pages/mapped.h"
#include "resources/source/source.h"

enum { NAP_NANOSECONDS = 50 * 1000 };

cumr_physical cache_absent_page;

static bool must_stay(const cumr_physical *page) {
    return page && page != &cache_absent_page && (page->is_exported || page->serves_other_tags);
}

/* With the wing's lock. */
static size_t bytes_that_must_stay(const cache *wing) {
    size_t bytes = 0;
    for (int i = 0; i < 2; i++) {
        const cache_range *range = i ? &wing->small : &wing->large;
        for (size_t page = 0; page < range->page_count; page++)
            if (must_stay(range->pages[page])) bytes += range->page_size;
    }
    return bytes;
}

static size_t reserved_by(cache *wing) {
    cache_lock(wing);
    size_t bytes = wing->reserved_bytes;
    cache_unlock(wing);
    return bytes;
}

/* A wing with nothing to move is not locked, so that it goes on working while others are copied. A
 * wake has its tag kept awake before this, and a sleep looks for that after it has closed a wing.
 */
static bool has_work(cache *wing, cumr_side *side) {
    cumr_tag_id cohort = wing->wing.cohort;
    bool is_covered = cumr_side_covers(side, cohort);
    if (side->is_waking) {
        if (is_covered) wing->wing.used_at = cumr_now();
        return is_covered && (wing->wing.is_closed || wing->wing.asleep_bytes);
    }
    if (is_covered && !cumr_stays_awake(cohort)) return true;
    if (is_covered || (side->tag && cumr_tag_is_within(cohort, side->tag)))
        cumr_side_leave_awake(side, is_covered ? &side->left.in_use : &side->left.other_tags,
                              reserved_by(wing));
    return false;
}

static cumr_status find(cumr_resource *source, cumr_side *side, cumr_found *sleepers) {
    cache *head = (cache *)source;
    for (cache *wing = head->next_wing; wing; wing = wing->next_wing)
        if (has_work(wing, side)) CUMR_TRY(cumr_found_add(sleepers, &wing->base));
    if (!side->is_waking && cumr_has_sleep_rules)
        cumr_side_leave_awake(side, &side->left.other_tags, cache_count_strays(head, side));
    return CUMR_OK;
}

static size_t list(cumr_resource *source, int64_t now, cumr_sleeper *rows) {
    size_t count = 0;
    for (cache *wing = ((cache *)source)->next_wing; wing; wing = wing->next_wing) {
        cache_lock(wing);
        cumr_tag_id cohort = wing->wing.cohort;
        size_t asleep = wing->wing.asleep_bytes, awake = wing->reserved_bytes;
        bool has_blocks = cache_live_bytes(wing) || wing->graph_count;
        bool is_in_use = !asleep && bytes_that_must_stay(wing) == awake;
        cache_unlock(wing);
        is_in_use |= cumr_stays_awake(cohort);
        int64_t idle = now - wing->wing.used_at;
        if (has_blocks && (asleep || awake))
            rows[count++] = (cumr_sleeper){sizeof *rows,
                                           cumr_tag_name(cohort),
                                           asleep ? asleep : awake,
                                           asleep != 0,
                                           is_in_use,
                                           idle > 0 ? (double)idle / 1e9 : 0};
    }
    return count;
}

static void give_back(cumr_resource *source) {
    cache_family_shed((cache *)source, NULL, 0, true);
}

static void lock(cumr_resource *mr) {
    pthread_mutex_lock(&((cache *)mr)->mutex);
}

static size_t asleep_in(const cache_range *range) {
    size_t bytes = 0;
    for (size_t page = 0; page < range->page_count; page++)
        if (range->naps[page].slumber.is_asleep) bytes += range->page_size;
    return bytes;
}

static void unlock(cumr_resource *mr) {
    cache *wing = (cache *)mr;
    if (wing->wing.is_frozen) {
        cache_lock(wing);
        wing->wing.asleep_bytes = asleep_in(&wing->large) + asleep_in(&wing->small);
        wing->wing.is_frozen = false;
        cache_unlock(wing);
    }
    wing->wing.is_closed = wing->wing.is_due = false;
    pthread_mutex_unlock(&wing->mutex);
}

/* With the wing's lock. *requested is what is left of the bytes that adaptors have charged. */
static cumr_status add_pages(cache *wing, cache_range *range, cumr_side *side, size_t *requested) {
    size_t stays_awake = bytes_that_must_stay(wing);
    for (size_t page = 0; page < range->page_count; page++) {
        const cumr_physical *physical = range->pages[page];
        cache_nap *nap = &range->naps[page];
        bool has_memory = physical && physical != &cache_absent_page;
        if (side->is_waking ? !nap->slumber.is_asleep : !has_memory) continue;
        if (!side->is_waking && must_stay(physical)) {
            cumr_side_leave_awake(
                side, physical->is_exported ? &side->left.exported : &side->left.other_tags,
                range->page_size);
            continue;
        }
        size_t part = cumr_min(*requested, range->page_size);
        *requested -= part;
        CUMR_TRY(cumr_side_add(
            side, &(cumr_extent){&wing->base, &wing->head->base, range, &nap->slumber,
                                 range->start + page * range->page_size, range->page_size, part,
                                 wing->wing.cohort, false, has_memory, stays_awake}));
    }
    return CUMR_OK;
}

/* What is free need not be copied, in either direction. */
static cumr_status freeze_and_add(cache *wing, cumr_side *side) {
    cache_lock(wing);
    cumr_status status = cache_trim_own(wing, 0, !side->is_waking);
    size_t requested = cache_live_bytes(wing) + wing->pending_bytes;
    wing->wing.is_frozen = true;
    if (status == CUMR_OK) status = add_pages(wing, &wing->large, side, &requested);
    if (status == CUMR_OK) status = add_pages(wing, &wing->small, side, &requested);
    cache_unlock(wing);
    return status;
}

static cumr_status choose(cumr_resource *mr, cumr_side *side) {
    cache *wing = (cache *)mr;
    int device = mr->context->ordinal;
    if (!cumr_side_covers(side, wing->wing.cohort)) return CUMR_OK;
    if (side->is_waking) {
        wing->wing.is_closed |= wing->wing.asleep_bytes != 0;
        return wing->wing.asleep_bytes ? freeze_and_add(wing, side) : CUMR_OK;
    }
    wing->wing.is_closed = true;
    bool is_in_use = cumr_stays_awake(wing->wing.cohort);
    wing->wing.is_closed = !is_in_use;
    while (!is_in_use && wing->wing.calls) cumr_sleep(NAP_NANOSECONDS);
    size_t reserved = reserved_by(wing);
    if (is_in_use) cumr_side_leave_awake(side, &side->left.in_use, reserved);
    wing->wing.is_due = reserved && !is_in_use;
    if (wing->wing.is_due) side->devices |= cumr_mapping_peers(device) | (uint64_t)1 << device;
    return CUMR_OK;
}

static cumr_status choose_at_rest(cumr_resource *mr, cumr_side *side) {
    return ((cache *)mr)->wing.is_due ? freeze_and_add((cache *)mr, side) : CUMR_OK;
}

static cumr_status check_device(const cache *head, size_t bytes) {
    return cache_room_on_device(head, bytes) < bytes ? CUMR_ERROR_OUT_OF_MEMORY : CUMR_OK;
}

/* A Quota's total fails no wake, but is a reason to give back what is idle. */
static bool has_room(cumr_resource *source, size_t bytes, size_t on_device) {
    cache *head = (cache *)source;
    size_t capacity = head->capacity;
    if (head->family_bytes + bytes > capacity)
        cache_family_shed(head, NULL, cumr_less(capacity, bytes), false);
    return head->family_bytes + bytes <= head->limit &&
           CUMR_IN_SCOPE(source->context, check_device(head, on_device)) !=
               CUMR_ERROR_OUT_OF_MEMORY;
}

static size_t index_of(const cumr_extent *extent) {
    const cache_range *range = extent->item;
    return (extent->start - range->start) / range->page_size;
}

/* A page that is neither a wing's nor the device's still counts towards the family's limit. */
static void drop_page(cache *head, cumr_physical **physical) {
    size_t size = *physical ? (*physical)->size : 0;
    cumr_physical_drop(physical);
    head->family_bytes -= size;
}

static void drop_spare(cumr_spare_page *spare) {
    cumr_physical *physical = spare->physical;
    spare->physical = NULL;
    drop_page((cache *)spare->source, &physical);
}

static void replace_page(const cumr_extent *extent, cumr_physical *physical) {
    cache *wing = (cache *)extent->sleeper;
    cache_lock(wing);
    ((cache_range *)extent->item)->pages[index_of(extent)] = physical;
    wing->reserved_bytes += physical == &cache_absent_page ? -extent->size : extent->size;
    cache_unlock(wing);
}

static cumr_status put_away(const cumr_extent *extent, cumr_spare_page *spare) {
    cache *wing = (cache *)extent->sleeper;
    cache_range *range = extent->item;
    cache_nap *nap = &range->naps[index_of(extent)];
    cumr_physical *physical = range->pages[index_of(extent)];
    drop_page(wing->head, &nap->taken);
    if (physical == &cache_absent_page) return CUMR_OK;
    CUMR_TRY(cumr_mapping_unmap(wing->base.context->ordinal, extent->start, extent->size));
    replace_page(extent, &cache_absent_page);
    if (nap->slumber.copy && !nap->has_claim) cumr_copies_change_claim(0, extent->size);
    nap->has_claim |= nap->slumber.copy != NULL;
    if (spare && !spare->physical) *spare = (cumr_spare_page){physical, extent->source};
    else drop_page(wing->head, &physical);
    return CUMR_OK;
}

static cumr_status take(const cumr_extent *extent, cumr_spare_page *spare) {
    cache *wing = (cache *)extent->sleeper;
    cumr_physical **taken = &((cache_range *)extent->item)->naps[index_of(extent)].taken;
    if (extent->has_memory) return CUMR_OK;
    if (spare->physical && ((cumr_physical *)spare->physical)->size == extent->size) {
        *taken = spare->physical;
        spare->physical = NULL;
        return CUMR_OK;
    }
    if (spare->physical) drop_spare(spare);
    return cache_create_page(wing, extent->size, taken);
}

static cumr_status map(const cumr_extent *extent) {
    cache_range *range = extent->item;
    cumr_physical **taken = &range->naps[index_of(extent)].taken;
    if (!*taken) return CUMR_OK;
    CUMR_TRY(cache_map_pages((cache *)extent->sleeper, range, index_of(extent), taken, 1));
    replace_page(extent, *taken);
    *taken = NULL;
    return CUMR_OK;
}

const cumr_sleep_ops cache_sleep_ops = {.find = find,
                                        .list = list,
                                        .give_back = give_back,
                                        .lock = lock,
                                        .unlock = unlock,
                                        .choose = choose,
                                        .choose_at_rest = choose_at_rest,
                                        .has_room = has_room,
                                        .put_away = put_away,
                                        .take = take,
                                        .map = map,
                                        .drop_spare = drop_spare};

static bool is_any_asleep(const cumr_resource *mr, uintptr_t ptr, size_t size) {
    const cache *wing = cache_owner(mr, ptr);
    const cache_range *range = cache_range_has(&wing->small, ptr) ? &wing->small : &wing->large;
    if (!range->naps || !size || !(wing->wing.is_closed || wing->wing.asleep_bytes)) return false;
    size_t last = (ptr + size - 1 - range->start) / range->page_size;
    for (size_t page = (ptr - range->start) / range->page_size; page <= last; page++)
        if (range->naps[page].slumber.is_asleep) return true;
    return false;
}

bool cache_is_asleep(const cumr_resource *mr, const cumr_block *block) {
    return is_any_asleep(mr, block->ptr, block->capacity);
}

cumr_status cache_check_awake(const cumr_resource *mr, const cumr_block *block, uintptr_t ptr,
                              size_t size, int device, bool writes) {
    (void)ptr, (void)size, (void)device, (void)writes;
    return cache_is_asleep(mr, block) ? CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, CUMR_ASLEEP_TEXT)
                                      : CUMR_OK;
}

void cache_retag(cumr_resource *mr, cumr_block *block, cumr_tag_id tag, bool is_whole) {
    const cache *wing = cache_owner(mr, block->ptr);
    (void)is_whole;
    if (wing != wing->head && cumr_sleep_cohort_of(tag) != wing->wing.cohort)
        cumr_mapping_mark(mr->context->ordinal, block->ptr, block->ptr + block->capacity, false);
}
