/* The live allocations of a Stats, with where each was made. */
#ifndef CUMR_ADAPTORS_TRACKER_H
#define CUMR_ADAPTORS_TRACKER_H

#include "core/resource.h"

typedef struct cumr_tracked cumr_tracked;

/* Zeroed, it is empty. */
typedef struct {
    cumr_lock lock;
    cumr_tracked *first, *last;
} cumr_tracker;

/* For a block that is about to be allocated. Until it is added, free ends it. */
cumr_status cumr_tracked_create(cumr_resource *mr, const cumr_block *block, cumr_tracked **tracked);

/* The block has the record in place of its metered. The second returns the size that was requested.
 */
void cumr_tracker_add(cumr_tracker *tracker, cumr_tracked *self, cumr_block *block);
size_t cumr_tracker_remove(cumr_tracker *tracker, const cumr_block *block);

cumr_status cumr_tracker_visit(cumr_tracker *tracker, cumr_live_visitor visit, void *user);

#endif
