/* The release of a C caller's pointer through a deallocate override, where a cache's header is its
 * only record. Most overrides just call their base, and the header is enough for that. The pointer
 * becomes a kept block only if the script does anything else with it. */
#pragma once

#include "core/lifetime/release.h"

typedef enum {
    CUMR_RAW_LOOSE,   /* its header is still its record, and nobody's to release */
    CUMR_RAW_FREED,   /* from there */
    CUMR_RAW_SETTLED, /* it has become a block, and release has begun */
    CUMR_RAW_LOST     /* there was no host memory for that */
} cumr_raw_state;

typedef struct cumr_raw_release {
    cumr_release release;
    cumr_resource *source;
    cumr_raw_state state;
    size_t size;
    cumr_order order;
    const CUstream *stream; /* as the caller gave it */
} cumr_raw_release;

/* As cumr_pointer_release, where scripted is the one level from mr to source with such an override.
 */
bool cumr_raw_release_run(cumr_resource *mr, cumr_resource *scripted, cumr_resource *source,
                          cumr_request *request, const CUstream *stream, cumr_status *status);

/* The base deallocate of a loose one, on its release's stream. False if nothing has happened. */
CUMR_INTERNAL bool cumr_raw_release_free(cumr_raw_release *self, cumr_capture_state capture);

/* For before anything looks for a kept block: settles the one whose override this thread is in. */
CUMR_INTERNAL void cumr_raw_release_settle_now(void);

static inline void cumr_raw_release_settle(void) {
    if (CUMR_UNLIKELY(cumr_thread_state.raw_release)) cumr_raw_release_settle_now();
}

/* These bracket the override. The second is as cumr_release_end, and true if the block is kept. */
static inline void cumr_raw_release_begin(cumr_raw_release *self) {
    cumr_raw_release_settle();
    cumr_thread_state.raw_release = self;
}

CUMR_INTERNAL bool cumr_raw_release_end(cumr_raw_release *self, bool give_up);
