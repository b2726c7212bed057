/* A cache and its wings. Each tag that may sleep gets a wing: a cache of its own, with its own
 * addresses and pages. The head is the resource that callers know. It has the ledger entries of all
 * the wings' blocks, which never go by headers alone, and its limit covers the whole family.
 *
 * None of this needs a lock, and all but the first three must be called under none. */
#pragma once

#include "resources/cache/cache.h"

static inline bool cache_has(const cache *self, uintptr_t ptr) {
    return cache_range_has(&self->large, ptr) || cache_range_has(&self->small, ptr);
}

/* The head, and then each wing.
 * NOLINTBEGIN(bugprone-macro-parentheses): member is a name that it declares */
#define CACHE_FOR_FAMILY(member, head)                                                             \
    for (cache *member = (head); member; member = member->next_wing)
/* NOLINTEND(bugprone-macro-parentheses) */

/* For a block's address. */
static inline cache *cache_owner(const cumr_resource *head, uintptr_t ptr) {
    cache *member = (cache *)head;
    while (CUMR_UNLIKELY(member->next_wing) && !cache_has(member, ptr)) member = member->next_wing;
    return member;
}

/* wings.c. The first gives NULL if the cohort has none. */
cache *cache_wing_find(cache *head, cumr_tag_id cohort);

/* An allocation lies between these. The first makes the wing if it must, waits for a sleep or a
 * wake that is under way, and refuses if the wing is asleep. */
cumr_status cache_wing_enter(cache *head, cumr_tag_id cohort, cache **found);
void cache_wing_leave(cache *wing);

/* After a release from a wing that is asleep. */
void cache_wing_drop_copies_if_empty(cache *wing);

/* The family gives back what is idle until it has that much, all but one member. With is_urgent it
 * waits for the device and uses the last resort. */
void cache_family_shed(cache *head, const cache *spared, size_t keep_bytes, bool is_urgent);

/* sleep.c */
extern const cumr_sleep_ops cache_sleep_ops;
bool cache_is_asleep(const cumr_resource *mr, const cumr_block *block);
cumr_status cache_check_awake(const cumr_resource *mr, const cumr_block *block, uintptr_t ptr,
                              size_t size, int device, bool writes);
void cache_retag(cumr_resource *mr, cumr_block *block, cumr_tag_id tag, bool is_whole);

/* strays.c. The bytes of the side's tags that were allocated before they had a wing, or that a
 * script has taken from elsewhere. */
size_t cache_count_strays(cache *head, const cumr_side *side);
