/* The physical pages behind a range: making them, moving them and giving them back. */
#include "resources/cache/cache.h"

#include "core/device/charges.h"
#include "resources/source/source.h"

#include <stdlib.h>

static size_t page_at(const cache_range *range, uintptr_t address) {
    return (address - range->start) / range->page_size;
}

static size_t page_after(const cache_range *range, uintptr_t address) {
    return page_at(range, address + range->page_size - 1);
}

static uintptr_t address_of(const cache_range *range, size_t page) {
    return range->start + page * range->page_size;
}

static void set_page(cache_range *range, size_t page, cumr_physical *physical) {
    CUMR_ASSERT(!range->pages[page] != !physical);
    range->pages[page] = physical;
    if (page >= range->page_count) range->page_count = page + 1;
    if (!physical && address_of(range, page) < range->dense_end)
        range->dense_end = address_of(range, page);
    /* The array ends with an entry that stays NULL. */
    while (range->pages[page_at(range, range->dense_end)]) range->dense_end += range->page_size;
}

/* The array has room for the smallest pages, which a lower limit may call for. */
cumr_status cache_range_open(cache_range *range, size_t page_size) {
    range->page_size = page_size;
    range->pages = calloc(range->size / CACHE_SUPERBLOCK + 1, sizeof(cumr_physical *));
    if (!range->pages) return CUMR_NO_HOST_MEMORY();
    range->dense_end = range->start;
    return cache_heap_init(&range->heap, range->start, range->size) ? CUMR_OK
                                                                    : CUMR_NO_HOST_MEMORY();
}

/* Another member of the family may take the room at once, so it has to be free by then. */
static void release_physical(cache *self, cumr_physical *physical) {
    size_t size = physical->size;
    CUMR_ASSERT(self->reserved_bytes >= size);
    self->reserved_bytes -= size;
    cumr_physical_drop(&physical);
    self->head->family_bytes -= size;
}

void cache_drop_copy(const cache_range *range, size_t page) {
    cache_nap *nap = &range->naps[page];
    cumr_copies_give(&nap->slumber.copy);
    if (nap->has_claim) cumr_copies_change_claim(range->page_size, 0);
    nap->has_claim = false;
}

static void end_nap(cache *self, const cache_range *range, size_t page) {
    cumr_slumber *slumber = &range->naps[page].slumber;
    if (slumber->is_asleep) self->wing.asleep_bytes -= range->page_size;
    cache_drop_copy(range, page);
    cumr_slumber_end(slumber, self->base.context, range->page_size);
}

static cumr_status release_page(cache *self, cache_range *range, size_t page) {
    if (range->pages[page] != &cache_absent_page) {
        CUMR_TRY(cumr_mapping_unmap(self->base.context->ordinal, address_of(range, page),
                                    range->page_size));
        release_physical(self, range->pages[page]);
    }
    if (range->naps) end_nap(self, range, page);
    set_page(range, page, NULL);
    return CUMR_OK;
}

void cache_range_close(cache *self, cache_range *range) {
    for (size_t page = range->page_count; page--;) {
        if (!range->pages[page]) continue;
        cumr_driver_destroyed(release_page(self, range, page), "a page");
        if (range->pages[page]) self->head->family_bytes -= range->page_size;
        if (range->naps) end_nap(self, range, page);
        cumr_physical_abandon(&range->pages[page]);
    }
    cumr_mapping_unlist(self->base.context->ordinal, range->start, range->size);
    cumr_driver_destroyed(cumr_address_free(&range->start, range->size), "an address range");
    cache_heap_destroy(&range->heap);
    free(range->pages);
    free(range->naps);
}

static size_t missing_pages(const cache_range *range, uintptr_t start, uintptr_t end) {
    size_t missing = 0;
    for (size_t page = page_at(range, start); page < page_after(range, end); page++)
        missing += !range->pages[page];
    return missing;
}

bool cache_is_mapped(const cache_range *range, uintptr_t start, uintptr_t end) {
    return end <= range->dense_end || !missing_pages(range, start, end);
}

size_t cache_whole_pages_touched(const cache_range *range, const cache_span *span, uintptr_t start,
                                 uintptr_t end) {
    size_t first = page_at(range, start), after = page_after(range, end);
    if (first < page_after(range, span->start)) first++;
    if (after > page_at(range, cache_span_end(span))) after--;
    return after > first ? after - first : 0;
}

/* The last one within [floor, *end). */
static bool last_run(const cache_range *range, uintptr_t floor, uintptr_t *start, uintptr_t *end) {
    size_t first = page_at(range, floor), page = page_after(range, *end);
    if (page > range->page_count) page = range->page_count;
    while (page > first && !range->pages[page - 1]) page--;
    if (page <= first || *end <= floor) return false;
    if (address_of(range, page) < *end) *end = address_of(range, page);
    while (page > first && range->pages[page - 1]) page--;
    *start = address_of(range, page) > floor ? address_of(range, page) : floor;
    return true;
}

bool cache_last_mapped_run(const cache_range *range, const cache_span *span, uintptr_t *start,
                           uintptr_t *end) {
    *end = cache_span_end(span);
    return last_run(range, span->start, start, end);
}

size_t cache_largest_mapped(const cache_range *range) {
    size_t largest = 0;
    for (const cache_span *span = range->heap.tail; span; span = span->previous)
        for (uintptr_t start, end = cache_span_end(span);
             span->is_free && last_run(range, span->start, &start, &end); end = start)
            if (end - start > largest) largest = end - start;
    return largest;
}

/* Walks down through the mapped pages that lie wholly in free spans. */
typedef struct {
    cache_range *range;
    cache_span *span;
    size_t page;
    size_t first_excluded, after_excluded;
} idle_walk;

static idle_walk walk_idle(cache_range *range) {
    return (idle_walk){range, range->heap.tail, range->page_count, 0, 0};
}

static bool next_idle(idle_walk *walk) {
    const cache_range *range = walk->range;
    for (; walk->span; walk->span = walk->span->previous) {
        if (!walk->span->is_free) continue;
        size_t first = page_after(range, walk->span->start);
        size_t after = page_at(range, cache_span_end(walk->span));
        if (walk->page > after) walk->page = after;
        while (walk->page > first)
            if (range->pages[--walk->page] &&
                (walk->page < walk->first_excluded || walk->page >= walk->after_excluded))
                return true;
    }
    return false;
}

/* The walk goes on from the span before, which outlasts whatever becomes of the page's. */
static cache_span *take_idle(idle_walk *walk) {
    cache_range *range = walk->range;
    if (!cache_heap_prepare(&range->heap)) return NULL;
    cache_span *taken =
        cache_heap_take(&range->heap, walk->span, address_of(range, walk->page), range->page_size);
    walk->span = taken->previous;
    return taken;
}

cumr_status cache_map_pages(const cache *self, const cache_range *range, size_t page,
                            cumr_physical *const *physical, size_t count) {
    cumr_placement placement = {.start = address_of(range, page),
                                .range = range->start,
                                .size_class = range == &self->small ? CUMR_SMALL : CUMR_LARGE,
                                .writers = (uint64_t)1 << self->base.context->ordinal};
    return cumr_mapping_map(&placement, physical, count);
}

/* The page is at both addresses until the work on the old one is done, and its pieces come along so
 * that whoever takes it waits for that work. */
static cumr_status move_page(cache *self, idle_walk *from, cache_range *range, cache_span **span,
                             size_t page) {
    cache_range *source = from->range;
    cache_span *old = take_idle(from);
    if (!old) return CUMR_NO_HOST_MEMORY();
    cache_pending *entry = cache_pending_for_pieces(old);
    bool has_room = entry && cache_heap_prepare_for(&range->heap, entry->count);
    cumr_physical *physical = source->pages[from->page];
    cumr_status status =
        has_room ? cache_map_pages(self, range, page, &physical, 1) : CUMR_NO_HOST_MEMORY();
    if (status != CUMR_OK) {
        free(entry);
        cache_heap_untake(&source->heap, old);
        return status;
    }
    /* The page may have been cut out of that very span, below its new place. */
    while (cache_span_end(*span) <= address_of(range, page)) *span = (*span)->next;
    cumr_mapping_unlist(self->base.context->ordinal, old->start, old->size);
    if (source->naps) cache_drop_copy(source, from->page);
    set_page(source, from->page, NULL);
    set_page(range, page, physical);
    uintptr_t shift = address_of(range, page) - old->start;
    for (const cache_piece *piece = old->pieces; piece; piece = piece->next)
        cache_heap_add_piece(&range->heap, *span, piece->start + shift, piece->end + shift,
                             &piece->mark);
    cache_heap_drop_pieces(&source->heap, old);
    entry->kind = CACHE_OLD_ADDRESS;
    entry->range = source;
    entry->span = old;
    /* Finishing it now could merge away a header that the caller or the walk has. */
    entry->next = self->moved;
    self->moved = entry;
    return CUMR_OK;
}

typedef struct {
    cache *cache;
    cache_range *range;
    cache_span **span;
    size_t first, after; /* the pages to fill */
    idle_walk donors[2];
    size_t donor_count;
} filling;

static bool has_donors(const filling *job, size_t wanted) {
    size_t count = 0;
    for (size_t i = 0; i < job->donor_count; i++)
        for (idle_walk walk = job->donors[i]; count < wanted && next_idle(&walk);) count++;
    return count == wanted;
}

/* How many of them the cache's limit and the process's allow. */
static size_t allowed_pages(const cache *self, const cache_range *range, size_t wanted) {
    const cache *head = self->head;
    size_t bytes = wanted * range->page_size;
    if (head->has_limit) bytes = cumr_min(bytes, cumr_less(head->capacity, head->family_bytes));
    size_t room = cumr_footprint_room(self->base.context->ordinal, bytes);
    return (room < bytes ? room : bytes) / range->page_size;
}

/* The driver takes this back from its pool before it lets an allocation fail. */
static size_t idle_in_device_pool(const cache *self) {
    CUmemoryPool pool;
    cuuint64_t reserved, used;
    bool is_known =
        cumr_driver.device_get_pool(&pool, self->base.context->device) == CUDA_SUCCESS &&
        cumr_driver.pool_get_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved) ==
            CUDA_SUCCESS &&
        cumr_driver.pool_get_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used) ==
            CUDA_SUCCESS;
    return is_known && reserved > used ? reserved - used : 0;
}

size_t cache_room_on_device(const cache *self, size_t wanted) {
    size_t room, total_bytes;
    if (cumr_driver.memory_get_info(&room, &total_bytes) != CUDA_SUCCESS) return wanted;
    return room < wanted ? room + idle_in_device_pool(self) : room;
}

/* Pages that were made for a request that then fails would be missed by others meanwhile. Asking
 * takes time too, so a modest request is trusted while the device seemed to have room. */
static size_t pages_on_device(cache *self, const cache_range *range, size_t wanted) {
    static const size_t modest = (size_t)256 << 20;
    size_t bytes = wanted * range->page_size;
    if (wanted < 2 || (bytes < modest && bytes <= self->free_on_device)) return wanted;
    self->free_on_device = cache_room_on_device(self, bytes);
    return cumr_min(self->free_on_device / range->page_size, wanted);
}

/* The members of a family grow under different locks. */
cumr_status cache_create_page(cache *self, size_t size, cumr_physical **physical) {
    cache *head = self->head;
    unsigned abilities = self->page_abilities;
    cumr_status status =
        atomic_fetch_add(&head->family_bytes, size) + size > head->limit
            ? CUMR_FAIL(CUMR_ERROR_OUT_OF_MEMORY, "out of memory: the cache is at its limit")
            : cumr_physical_create_at_best(self->base.context, &abilities, size, physical);
    if (status == CUMR_OK) self->page_abilities = abilities;
    else head->family_bytes -= size;
    return status;
}

/* Stops early, and succeeds, when the device has no more. */
static cumr_status create_pages(cache *self, const cache_range *range, cumr_physical **fresh,
                                size_t wanted, size_t *count) {
    for (; *count < wanted; ++*count) {
        cumr_status status = cache_create_page(self, range->page_size, &fresh[*count]);
        bool is_room_left = status == CUMR_OK && self->free_on_device > range->page_size;
        self->free_on_device = is_room_left ? self->free_on_device - range->page_size : 0;
        if (status != CUMR_OK) return cumr_source_is_exhausted(status) ? CUMR_OK : status;
        self->reserved_bytes += range->page_size;
    }
    return CUMR_OK;
}

/* Maps fresh pages over a run of missing ones, from the end of the array. */
static cumr_status map_run(const filling *job, size_t *page, cumr_physical *const *fresh,
                           size_t *count) {
    cache_range *range = job->range;
    size_t length = 0;
    while (length < *count && *page + length < job->after && !range->pages[*page + length])
        length++;
    CUMR_TRY(cache_map_pages(job->cache, range, *page, fresh + *count - length, length));
    *count -= length;
    for (size_t i = 0; i < length; i++) set_page(range, (*page)++, fresh[*count + i]);
    return CUMR_OK;
}

static cumr_status fill(filling *job, cumr_physical *const *fresh, size_t *count) {
    idle_walk *donor = job->donors;
    for (size_t page = job->first; page < job->after;) {
        if (job->range->pages[page]) {
            page++;
        } else if (*count) {
            CUMR_TRY(map_run(job, &page, fresh, count));
        } else {
            while (!next_idle(donor)) donor++;
            CUMR_TRY(move_page(job->cache, donor, job->range, job->span, page));
        }
    }
    return CUMR_OK;
}

static cumr_status create_and_fill(filling *job, size_t missing) {
    cache *self = job->cache;
    size_t count = 0, allowed = allowed_pages(self, job->range, missing);
    allowed = pages_on_device(self, job->range, allowed);
    if (!has_donors(job, missing - allowed)) return CUMR_ERROR_OUT_OF_MEMORY;
    cumr_physical **fresh = calloc(missing, sizeof(cumr_physical *));
    if (!fresh) return CUMR_NO_HOST_MEMORY();
    cumr_status status = create_pages(self, job->range, fresh, allowed, &count);
    if (status == CUMR_OK && !has_donors(job, missing - count)) status = CUMR_ERROR_OUT_OF_MEMORY;
    if (status == CUMR_OK) status = fill(job, fresh, &count);
    while (count) release_physical(self, fresh[--count]);
    free(fresh);
    return status;
}

cumr_status cache_populate(cache *self, cache_range *range, cache_span **span, uintptr_t start,
                           uintptr_t end, bool may_move) {
    size_t missing = missing_pages(range, start, end);
    if (!missing) return CUMR_OK;
    cache_range *other = range == &self->large ? &self->small : &self->large;
    filling job = {self,
                   range,
                   span,
                   page_at(range, start),
                   page_after(range, end),
                   {walk_idle(range), walk_idle(other)},
                   0};
    job.donors[0].first_excluded = job.first;
    job.donors[0].after_excluded = job.after;
    if (may_move) job.donor_count = other->page_size == range->page_size ? 2 : 1;
    return CUMR_IN_SCOPE(self->base.context, create_and_fill(&job, missing));
}

void cache_finish_moves(cache *self) {
    while (self->moved) {
        cache_pending *entry = self->moved;
        self->moved = entry->next;
        cache_pending_add(self, entry);
    }
}

static bool is_unused(const cache_span *span) {
    const cache_piece *piece = span->pieces;
    while (piece && cache_mark_is_done(&piece->mark)) piece = piece->next;
    return !piece;
}

static cumr_status release_idle(cache *self, cache_range *range, size_t keep_bytes,
                                bool *is_unfinished) {
    for (idle_walk walk = walk_idle(range);
         !self->wing.is_frozen && cache_has_more_than(self, keep_bytes) && next_idle(&walk);) {
        cache_span *page = take_idle(&walk);
        if (!page) return CUMR_NO_HOST_MEMORY();
        cumr_status status = CUMR_OK;
        if (is_unused(page)) {
            cache_heap_drop_pieces(&range->heap, page);
            status = release_page(self, range, walk.page);
        } else {
            *is_unfinished = true;
        }
        cache_heap_untake(&range->heap, page);
        CUMR_TRY(status);
    }
    return CUMR_OK;
}

cumr_status cache_release_pages(cache *self, cache_range *range, size_t keep_bytes,
                                bool *is_unfinished) {
    return CUMR_IN_SCOPE(self->base.context, release_idle(self, range, keep_bytes, is_unfinished));
}
