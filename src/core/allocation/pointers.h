/* The pointers that C callers own. Each has one record, at the first level of its stack that does
 * not pass requests through: the source's own header if it has such, and else a ledger entry. */
#pragma once

#include "core/lifetime/front.h"

/* Returns false, having done nothing, unless mr handed out the pointer under holds. A NULL stream
 * is that of the allocation. *status must be CUMR_OK, and the caller leaves the hold. */
CUMR_INTERNAL bool cumr_pointer_release(cumr_resource *mr, cumr_holds *holds, uintptr_t ptr,
                                        const CUstream *stream, cumr_status *status);

/* lift.c. Gives a pointer that has passed through mr a block there, and at every level beneath. */
CUMR_INTERNAL cumr_status cumr_pointer_enter(cumr_resource *mr, uintptr_t ptr);

/* The same for a handle, which may be a front. It gives the block, and an entry for the caller to
 * leave. */
cumr_status cumr_pointer_find(cumr_resource *mr, uintptr_t ptr, cumr_entry *entry,
                              cumr_block **block);

/* lift.c. Makes the pointer that mr has just served a request with into a buffer on that order. The
 * request's hold stays with the caller. */
CUMR_INTERNAL cumr_status cumr_pointer_to_buffer(cumr_resource *mr, const cumr_request *request,
                                                 const cumr_order *order, cumr_buffer **buffer);
