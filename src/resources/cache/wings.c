/* Making a tag's wing, and letting allocations into it. */
#include "resources/cache/family.h"

cache *cache_wing_find(cache *head, cumr_tag_id cohort) {
    cache *wing = head->next_wing;
    while (wing && wing->wing.cohort != cohort) wing = wing->next_wing;
    return wing;
}

static bool has_no_blocks(cache *wing) {
    cache_lock(wing);
    bool is_empty = !cache_live_bytes(wing) && !wing->graph_count;
    cache_unlock(wing);
    return is_empty;
}

/* Addresses are scarce, so a wing that has nothing left goes to the next tag. */
static bool rename_if_empty(cache *wing, cumr_tag_id cohort) {
    if (pthread_mutex_trylock(&wing->mutex) != 0) return false;
    bool was_closed = atomic_exchange(&wing->wing.is_closed, true);
    bool is_empty = !was_closed && !wing->wing.calls && has_no_blocks(wing);
    if (is_empty) {
        cache_lock(wing);
        is_empty = cache_trim_own(wing, 0, false) == CUMR_OK && !wing->reserved_bytes &&
                   !wing->wing.asleep_bytes;
        cache_unlock(wing);
    }
    if (is_empty) wing->wing.cohort = cohort;
    wing->wing.is_closed = was_closed;
    pthread_mutex_unlock(&wing->mutex);
    return is_empty;
}

static cumr_status open_wing(cache *head, cumr_tag_id cohort, cache **wing) {
    enum { FEW_WINGS = 16 };
    size_t count = 0;
    cache *last = head;
    *wing = cache_wing_find(head, cohort);
    if (*wing) return CUMR_OK;
    for (; last->next_wing; last = last->next_wing) count++;
    for (*wing = count < FEW_WINGS ? NULL : head->next_wing; *wing; *wing = (*wing)->next_wing)
        if (rename_if_empty(*wing, cohort)) return CUMR_OK;
    if (count == CUMR_MOST_SLEEPERS)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "the tag '%s' cannot have pages of its own, since %d others have such",
                         cumr_tag_name(cohort), CUMR_MOST_SLEEPERS);
    CUMR_TRY(cache_create(head->base.context, head, 0, wing));
    (*wing)->wing.cohort = cohort;
    last->next_wing = *wing;
    return CUMR_OK;
}

/* Its last blocks may have been released since it fell asleep. */
static cumr_status await_awake(cache *wing, cumr_tag_id cohort) {
    pthread_mutex_lock(&wing->mutex);
    if (wing->wing.asleep_bytes && has_no_blocks(wing)) {
        cache_lock(wing);
        cache_trim_own(wing, 0, true);
        cache_unlock(wing);
    }
    bool is_refused =
        wing->wing.cohort == cohort && (wing->wing.asleep_bytes || wing->wing.is_closed);
    pthread_mutex_unlock(&wing->mutex);
    return is_refused ? CUMR_FAIL(CUMR_ERROR_REFUSED,
                                  "cannot allocate while the tag '%s' is asleep; wake it first",
                                  cumr_tag_name(cohort))
                      : CUMR_OK;
}

cumr_status cache_wing_enter(cache *head, cumr_tag_id cohort, cache **found) {
    for (;;) {
        cache *wing = cache_wing_find(head, cohort);
        if (!wing) {
            pthread_mutex_lock(&head->mutex);
            cumr_status status = open_wing(head, cohort, &wing);
            pthread_mutex_unlock(&head->mutex);
            CUMR_TRY(status);
        }
        wing->wing.calls++;
        if (!wing->wing.is_closed && !wing->wing.asleep_bytes && wing->wing.cohort == cohort) {
            atomic_store_explicit(&wing->wing.used_at, cumr_now(), memory_order_relaxed);
            *found = wing;
            return CUMR_OK;
        }
        wing->wing.calls--;
        CUMR_TRY(await_awake(wing, cohort));
    }
}

void cache_wing_leave(cache *wing) {
    wing->wing.calls--;
}

void cache_wing_drop_copies_if_empty(cache *wing) {
    if (pthread_mutex_trylock(&wing->mutex) != 0) return;
    bool is_empty = !wing->wing.is_closed && wing->wing.asleep_bytes && has_no_blocks(wing);
    if (is_empty) {
        cache_lock(wing);
        for (int i = 0; i < 2; i++) {
            const cache_range *range = i ? &wing->small : &wing->large;
            for (size_t page = 0; page < range->page_count; page++) cache_drop_copy(range, page);
        }
        cache_unlock(wing);
    }
    pthread_mutex_unlock(&wing->mutex);
}

static bool has_too_much(const cache *head, size_t keep_bytes) {
    return head->family_bytes > keep_bytes;
}

void cache_family_shed(cache *head, const cache *spared, size_t keep_bytes, bool is_urgent) {
    for (int waits = 0; waits <= is_urgent; waits++) {
        CACHE_FOR_FAMILY(member, head) {
            if (member == spared || !has_too_much(head, keep_bytes)) continue;
            cache_lock(member);
            if (waits && member->reserved_bytes) cache_wait_on_host(member);
            if (member->reserved_bytes)
                cache_trim_own(member, cache_own_part(member, keep_bytes), is_urgent);
            cache_unlock(member);
        }
    }
}
