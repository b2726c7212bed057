/* The cache's limit, which may change while it runs, and the bound that its quotas give it.
 *
 * A quota counts requests, but whoever sets one means the device. So the cache reclaims before it
 * grows past the sum of its quotas, as it does at its limit. What a quota has admitted must not
 * fail for that, though: if the pages do not suffice, the request gets the few more that it needs.
 */
#include "resources/cache/family.h"

#include "core/lifetime/beneath.h"
#include "core/lifetime/front.h"
#include "resources/cache/interface.h"
#include "resources/source/source.h"

#define MIB ((size_t)1 << 20)

/* Large pages make a cold start short. Under a limit, small ones waste less at the ends of blocks.
 */
#define USUAL_PAGE (20 * MIB)
#define LARGEST_PAGE_UNDER_LIMIT (4 * MIB)
#define LEAST_FOR_QUOTAS (64 * MIB)

enum { FEWEST_PAGES = 512 };

cumr_status cache_check_limit(size_t limit) {
    if (limit >= CACHE_SUPERBLOCK) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "limit %zu is less than the smallest page, which is 2 MiB", limit);
}

static void update_capacity(cache *self) {
    bool is_bound = self->quota_bytes && !self->quotas_without_total && !self->has_other_users;
    size_t bound = cumr_max(self->quota_bytes, LEAST_FOR_QUOTAS) + self->allowance;
    self->capacity = is_bound && bound < self->limit ? bound : self->limit;
    self->has_limit = self->capacity < self->device_bytes;
}

void cache_store_limit(cache *self, size_t limit) {
    self->limit = limit < self->device_bytes ? limit : self->device_bytes;
    self->has_other_users = false;
    update_capacity(self);
}

void cumr_cache_follow_quota(cumr_resource *mr, size_t before, size_t after) {
    cache *self = (cache *)mr;
    size_t most = self->device_bytes;
    cache_lock(self);
    self->quotas_without_total += (size_t)(after >= most) - (before >= most);
    self->quota_bytes += (after < most ? after : 0) - (before < most ? before : 0);
    cache_store_limit(self, self->limit);
    if (!self->quotas_without_total) cache_fit_pages_to_limit(self);
    cache_unlock(self);
}

bool cache_must_not_grow(const cache *self, size_t size) {
    const cache *head = self->head;
    size_t needed = head->family_bytes + size, capacity = head->capacity, limit = head->limit;
    return capacity == limit || needed > 2 * cumr_less(capacity, head->allowance) ||
           needed > limit || capacity > needed + 2 * self->large.page_size;
}

/* How much more a request that has failed may try with; 0 if the quotas are not the cause. */
static size_t allow_more(cache *head, size_t size, size_t page, size_t granted) {
    size_t capacity = head->capacity, reserved = head->family_bytes;
    bool has_others = head->allowance != granted; /* theirs may have come after its failure */
    if (has_others && granted <= size) return size + page;
    if (capacity == head->limit || size > head->limit || capacity > reserved + size + 3 * page)
        return 0;
    size_t in_wings = cumr_less(reserved, head->reserved_bytes);
    size_t needed = cumr_max(cache_live_bytes(head) + in_wings + size, reserved);
    return cumr_less(needed, capacity) + cumr_max(granted, page);
}

static cumr_status pass_quotas(cache *self, size_t size, const cache_caller *caller,
                               uintptr_t *ptr) {
    cumr_status status = CUMR_ERROR_OUT_OF_MEMORY;
    cache *head = self->head;
    size_t granted = 0;
    cache_lock(head);
    for (size_t more; cumr_source_is_exhausted(status) &&
                      (more = allow_more(head, size, self->large.page_size, granted));) {
        granted += more;
        head->allowance += more;
        update_capacity(head);
        cache_unlock(head);
        status = cache_allocate(self, size, caller, NULL, ptr);
        cache_lock(head);
    }
    head->allowance -= granted;
    /* An adaptor under the quota may add a little to each request. */
    if (status == CUMR_OK)
        head->has_other_users |= cache_live_bytes(head) / 9 > head->quota_bytes / 8;
    update_capacity(head);
    cache_unlock(head);
    return status;
}

/* The rest of the family gives back what it can at once, and then all that it can. */
CUMR_SLOW_PATH static cumr_status try_harder(cache *self, size_t size, const cache_caller *caller,
                                             uintptr_t *ptr) {
    cache *head = self->head;
    for (int is_urgent = 0; is_urgent <= 1 && head->next_wing && size <= head->limit; is_urgent++) {
        cache_lock(self);
        bool is_due = !is_urgent || cache_must_not_grow(self, size);
        cache_unlock(self);
        if (!is_due || !cumr_source_is_exhausted(CUMR_ERROR_OUT_OF_MEMORY)) break;
        cache_family_shed(head, self, 0, is_urgent);
        cumr_status status = cache_allocate(self, size, caller, NULL, ptr);
        if (status != CUMR_ERROR_OUT_OF_MEMORY) return status;
    }
    return pass_quotas(self, size, caller, ptr);
}

cumr_status cache_allocate_entry(cache *self, size_t size, const cache_caller *caller,
                                 uintptr_t *ptr) {
    cumr_status status = cache_allocate(self, size, caller, NULL, ptr);
    return CUMR_UNLIKELY(status == CUMR_ERROR_OUT_OF_MEMORY) ? try_harder(self, size, caller, ptr)
                                                             : status;
}

void cache_measure(cumr_resource *mr, const cumr_shortage *shortage, cumr_room *room) {
    cache *head = (cache *)mr;
    cumr_tag_id cohort = cumr_sleep_cohort_of(shortage->tag);
    cache *wing = cohort ? cache_wing_find(head, cohort) : NULL, *self = wing ? wing : head;
    size_t limit = head->limit, reserved = head->family_bytes;
    cache_lock(self);
    room->page = self->large.page_size;
    if (!shortage->is_wake)
        room->idle = cumr_less(self->reserved_bytes, cache_live_bytes(self) + self->pending_bytes);
    cache_unlock(self);
    if (limit == head->device_bytes) return;
    room->kind = CUMR_LIMIT_OF_CACHE;
    room->bytes = cumr_less(limit, reserved);
}

size_t cache_page_size_for(size_t capacity, bool has_limit) {
    size_t page = capacity / FEWEST_PAGES / CACHE_SUPERBLOCK * CACHE_SUPERBLOCK;
    size_t largest = has_limit ? LARGEST_PAGE_UNDER_LIMIT : USUAL_PAGE;
    return cumr_min(cumr_max(page, CACHE_SUPERBLOCK), largest);
}

static bool is_empty(const cache_range *range) {
    return !range->heap.taken_count && !cache_largest_mapped(range);
}

static void set_page_size(cache_range *range, size_t page_size) {
    if (range->page_size == page_size) return;
    range->page_size = page_size;
    range->page_count = 0;
}

void cache_fit_pages_to_limit(cache *self) {
    size_t page = cache_page_size_for(self->capacity, true);
    bool is_worth_it = self->limit < self->device_bytes ||
                       (self->has_limit && self->capacity / FEWEST_PAGES < self->large.page_size);
    if (!is_worth_it || page >= self->large.page_size || !is_empty(&self->large)) return;
    if (is_empty(&self->small)) set_page_size(&self->small, page);
    set_page_size(&self->large, self->small.page_size);
}

/* A failure leaves the pages for the next time. */
void cache_shed(cache *self, const cache_caller *caller) {
    bool is_unfinished = false;
    self->released_over_limit = 0;
    cache_collect_all(self, caller, false);
    size_t limit = cache_own_part(self, self->head->limit);
    if (cache_release_pages(self, &self->large, limit, &is_unfinished) == CUMR_OK)
        cache_release_pages(self, &self->small, limit, &is_unfinished);
    cache_fit_pages_to_limit(self);
    self->is_over_limit = self->head->family_bytes > self->head->limit;
}

/* Each try looks at the whole cache, so there are few of them while it is far over. */
void cache_shed_after_release(cache *self, size_t size, const cache_caller *caller) {
    enum { TRIES = 16 };
    self->released_over_limit += size;
    if (self->released_over_limit * TRIES + self->head->limit >= self->head->family_bytes)
        cache_shed(self, caller);
}

bool cache_fits_lowered_limit(cache *self, size_t size, const cache_caller *caller) {
    if (cache_live_bytes(self) + size > cache_own_part(self, self->head->limit)) return false;
    cache_shed_after_release(self, size, caller);
    return true;
}

/* No stream keeps an arena or a stash, so that every call comes by the limit. */
static cumr_status begin_to_shed(cache *self) {
    self->is_over_limit = self->head->family_bytes > self->head->limit;
    if (!self->is_over_limit) return CUMR_OK;
    CUMR_TRY(cache_go_multi_stream(self, NULL));
    for (cache_stream *stream = self->streams; stream; stream = stream->next) {
        stream->stash.most_bytes = 0;
        if (!stream->is_graph) cache_superblocks_collect(self, stream, 0);
    }
    cache_shed(self, NULL);
    return CUMR_OK;
}

static cumr_status set_limit(cache *self, size_t limit) {
    CUMR_TRY(cache_check_limit(limit));
    cache_lock(self);
    cache_store_limit(self, limit);
    cache_unlock(self);
    cumr_status trimmed = cache_trim(&self->base, limit);
    cumr_status status = CUMR_OK;
    CACHE_FOR_FAMILY(member, self) {
        cache_lock(member);
        if (status == CUMR_OK) status = begin_to_shed(member);
        cache_unlock(member);
    }
    return status != CUMR_OK ? status : trimmed;
}

cumr_status cumr_cache_set_limit(cumr_resource *mr, size_t bytes) {
    CUMR_REQUIRE(mr);
    cumr_resource *one;
    CUMR_TRY(cumr_find_one(mr, &cache_ops, &one));
    return cumr_done_with(one, set_limit((cache *)one, bytes));
}

cumr_status cumr_cache_share_in_bytes(int device, double share, size_t *limit) {
    CUMR_TRY(cumr_device_share(device, share, limit));
    return cache_check_limit(*limit);
}

cumr_status cumr_cache_set_share(cumr_resource *mr, double share) {
    CUMR_REQUIRE(mr);
    cumr_resource *one;
    size_t limit = 0;
    CUMR_TRY(cumr_find_one(mr, &cache_ops, &one));
    cumr_status status = cumr_cache_share_in_bytes(one->context->ordinal, share, &limit);
    if (status == CUMR_OK) status = set_limit((cache *)one, limit);
    return cumr_done_with(one, status);
}
