/* Reserved bytes, as the fall in the device's free memory. No policy has to report its own. */
#pragma once

#include "core/base/compiler.h"

enum { REPLAY_DEVICE = 0 };

/* It starts as zeros, and gauge_discount gives it its baseline. */
typedef struct {
    size_t reserved, total;
    size_t baseline; /* what would be free without the policy */
    bool is_costly;  /* as on a GPU */
    unsigned unread_calls;
    int64_t call_start;
    uint64_t changes; /* the witness's count at the last reading */
} memory_gauge;

cumr_status gauge_read(memory_gauge *self);

/* After each call to the policy. */
cumr_status gauge_after_call(memory_gauge *self);

/* Leaves out what has changed since the last reading, as the replay's own doing. */
cumr_status gauge_discount(memory_gauge *self);
