/* The tags of streams, and the one that an allocation gets. */
#pragma once

#include "core/base/tag.h"
#include "core/stream/order.h"

/* The flag is set once any stream has had a tag. */
CUMR_INTERNAL atomic_bool cumr_streams_have_tags;
CUMR_INTERNAL cumr_tag_id cumr_order_tag(const cumr_order *order);
CUMR_INTERNAL cumr_status cumr_order_set_tag(const cumr_order *order, const char *name);

/* The tag that an allocation gets now: the thread's, or else the stream's. */
static inline cumr_tag_id cumr_tag_for(const cumr_order *order) {
    cumr_tag_id tag = cumr_thread_state.tag;
    if (tag || !atomic_load_explicit(&cumr_streams_have_tags, memory_order_relaxed)) return tag;
    return cumr_order_tag(order);
}
