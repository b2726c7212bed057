/* Which tags may sleep, and which are being kept awake. Both hold for the whole process.
 *
 * A cohort is a tag that sleeps as a whole, with those beneath it that are no cohorts themselves.
 */
#pragma once

#include "core/base/tag.h"

#include <cumr/sleep.h>

CUMR_INTERNAL atomic_bool cumr_has_sleep_rules;
CUMR_INTERNAL cumr_tag_id cumr_sleep_find_cohort(cumr_tag_id tag);

/* CUMR_NO_TAG if it is in none. */
static inline cumr_tag_id cumr_sleep_cohort_of(cumr_tag_id tag) {
    return tag && atomic_load_explicit(&cumr_has_sleep_rules, memory_order_relaxed)
               ? cumr_sleep_find_cohort(tag)
               : CUMR_NO_TAG;
}

/* A cache puts a block of that tag on the cohort's pages, so no later rule may part the two. */
void cumr_sleep_note_served(cumr_tag_id tag, cumr_tag_id cohort);

/* As cumr_tag_intern, where a last part of * stands for the tag above it. */
cumr_status cumr_sleep_intern(const char *name, cumr_tag_id *tag);

/* The options of the tag's cohort. */
bool cumr_sleep_discards(cumr_tag_id tag);
bool cumr_sleep_is_open_to_outside(cumr_tag_id tag);

/* Whether the tag, or one beneath it, is or would be a cohort. */
bool cumr_sleep_has_cohort_within(cumr_tag_id tag, bool must_be_open_to_outside);

void cumr_stay_awake_add(cumr_tag_id tag);
bool cumr_stay_awake_remove(cumr_tag_id tag); /* false if there was nothing to remove */

/* Whether memory of that tag, or of that cohort, is being kept awake. */
bool cumr_stays_awake(cumr_tag_id tag);

/* Whether memory of the first tag is needed for the second to be awake. */
static inline bool cumr_sleep_concerns(cumr_tag_id own, cumr_tag_id tag) {
    return cumr_tag_is_within(own, tag) || (own && own == cumr_sleep_cohort_of(tag));
}
