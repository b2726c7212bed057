/* What the Python package cannot do in Python: all that runs without the GIL, or after the
 * interpreter. Only the package calls this library, so none of it is public. */
#pragma once

#include <cumr/cumr.h>

typedef struct cumr_instance cumr_instance;

/* That of the calling thread's Python context, or else the thread's own. It needs no GIL. */
CUMR_API uint16_t cumr_python_tag(void);

/* On the default stream, under that tag. */
CUMR_API cumr_status cumr_python_allocate_buffer(cumr_resource *mr, size_t size,
                                                 cumr_buffer **buffer);

/* As cumr_allocate, under that tag. During a capture it refuses all but a new block of a cache: any
 * other source would take the block back while the graph can still be launched. */
CUMR_API cumr_status cumr_python_allocate(cumr_instance *instance, size_t size, int device,
                                          cumr_cuda_stream stream, void **ptr);

/* In the order of the allocation's stream, which may be another thread's per-thread stream. */
CUMR_API void cumr_python_free(cumr_instance *instance, void *ptr, int device);

/* A pool's segment, under the tag that is given. With no waiter it has the order of cudaMalloc,
 * which is what a MemPool assumes: the memory is ready for every stream. Otherwise it is ready only
 * for *waiter, so the host waits only if that is capturing. */
CUMR_API cumr_status cumr_python_allocate_segment(cumr_instance *instance, size_t size, int device,
                                                  uint16_t tag, const cumr_cuda_stream *waiter,
                                                  void **ptr);

/* As cudaFree, it waits for the device. cumr_python_free will do once no kernel uses a segment. */
CUMR_API void cumr_python_free_segment(cumr_instance *instance, void *ptr, int device);

#ifndef __cplusplus
#include "core/base/stacks.h"

/* NULL until the program first uses a tag. */
extern _Atomic(uint16_t (*)(void)) cumr_python_read_tag;

/* While this is set, a tag that can sleep stands for the nearest above it that cannot. */
extern _Thread_local bool cumr_python_allocates_for_all;
uint16_t cumr_python_usable_tag(uint16_t tag);

/* The stack of the request in progress, and what reads it. */
extern _Thread_local cumr_stack_id cumr_python_stack;
extern _Atomic(cumr_stack_id (*)(void)) cumr_python_read_stack;

bool cumr_python_note_stack(void);

/* A request lies between these two. The first may take the GIL, so it comes before any lock. */
static inline bool cumr_python_begin_stack(void) {
    return CUMR_UNLIKELY(atomic_load_explicit(&cumr_stack_users, memory_order_relaxed)) &&
           cumr_python_note_stack();
}

static inline cumr_status cumr_python_end_stack(bool has_begun, cumr_status status) {
    if (CUMR_UNLIKELY(has_begun)) cumr_python_stack = CUMR_NO_STACK;
    return status;
}

cumr_status cumr_python_is_capturing(int device, cumr_cuda_stream stream, bool *is_capturing);

/* The stream in that slot, which the first call makes. It lasts as long as the process. */
cumr_status cumr_python_keep_stream(_Atomic(cumr_stream *) *slot, int device, cumr_stream **stream);
#endif
