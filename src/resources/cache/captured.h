/* For a host that allocates during its own captures, and frees while their graphs can still run.
 * Only a cache keeps such a block for the graph, and a script may answer with any memory. */
#ifndef CUMR_CACHE_CAPTURED_H
#define CUMR_CACHE_CAPTURED_H

#include "core/context.h"

/* The one token that can be captured; cumr_stream_identify tells only of real handles. */
CUMR_INTERNAL bool cumr_per_thread_stream_is_capturing(cumr_context *context);

/* Whether a pointer that cumr_allocate has just returned is a block that a cache allocated in a
 * capture, with no other owner. Fails only for lack of host memory. */
CUMR_INTERNAL cumr_status cumr_cache_is_captured(cumr_resource *mr, void *ptr, bool *is_captured);

#endif
