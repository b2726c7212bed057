/* The live allocations of a Stats, with where each was made. */
#pragma once

#include "core/lifetime/resource.h"

#include <cumr/stats.h>

typedef struct cumr_tracker cumr_tracker;

cumr_tracker *cumr_tracker_create(void); /* NULL without host memory */
void cumr_tracker_destroy(cumr_tracker *tracker);

cumr_status cumr_tracker_add(cumr_tracker *tracker, cumr_resource *mr, const cumr_request *request);
void cumr_tracker_remove(cumr_tracker *tracker, uintptr_t ptr);

cumr_status cumr_tracker_visit(cumr_tracker *tracker, cumr_live_visitor visit, void *user);
