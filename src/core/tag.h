/* Tags are interned, so that a block keeps one in two bytes. */
#ifndef CUMR_CORE_TAG_H
#define CUMR_CORE_TAG_H

#include "core/order.h"

enum { CUMR_LONGEST_TAG = 255 };
enum { CUMR_NO_TAG = 0 }; /* it is also what lies above every tag */

cumr_status cumr_tag_intern(const char *name, cumr_tag_id *tag);

/* Adds no tag: for one that was never used, it gives the nearest above it that was. */
cumr_status cumr_tag_find_nearest(const char *name, cumr_tag_id *tag, bool *is_exact);

CUMR_INTERNAL const char *cumr_tag_name(cumr_tag_id tag); /* NULL for none */
cumr_tag_id cumr_tag_parent(cumr_tag_id tag);
bool cumr_tag_is_within(cumr_tag_id tag, cumr_tag_id ancestor);

/* stream_tags.c. The flag is set once any stream has had a tag. */
CUMR_INTERNAL atomic_bool cumr_streams_have_tags;
CUMR_INTERNAL cumr_tag_id cumr_order_tag(const cumr_order *order);
CUMR_INTERNAL cumr_status cumr_order_set_tag(const cumr_order *order, const char *name);

/* The one that an allocation gets now. */
static inline cumr_tag_id cumr_tag_for(const cumr_order *order) {
    cumr_tag_id tag = cumr_thread_state.tag;
    if (tag || !atomic_load_explicit(&cumr_streams_have_tags, memory_order_relaxed)) return tag;
    return cumr_order_tag(order);
}

#endif
