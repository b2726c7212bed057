/* What is tried before a request or a wake fails for lack of memory or quota. */
#pragma once

#include "core/lifetime/resource.h"

/* Something that is tried again and again. */
typedef struct cumr_attempt {
    /* One more try. With a victim, that tag goes to sleep first. */
    cumr_status (*run)(struct cumr_attempt *self, cumr_resource *level, cumr_tag_id victim);
    /* Fills in the limit that the last try has met, and how much it lacked. */
    void (*measure)(struct cumr_attempt *self, cumr_resource *level, cumr_status failure);
    cumr_shortage shortage;
    cumr_buffer *substitute; /* from on_exhausted; it stays NULL for a wake */
} cumr_attempt;

static inline bool cumr_is_shortage(cumr_status status) {
    return status == CUMR_ERROR_OUT_OF_MEMORY || status == CUMR_OVER_QUOTA;
}

/* For one level of a stack, after a try that has failed. injected_faults is the thread's count from
 * before it. */
cumr_status cumr_make_room(cumr_resource *level, cumr_attempt *attempt, cumr_status failure,
                           uint16_t injected_faults);

/* limits.c. The level that a request would go to after that one, with a reference; or NULL. */
cumr_resource *cumr_next_level(cumr_resource *level, const cumr_shortage *shortage);

/* For a Quota that has refused, or for a source or a level above it that has found no memory. */
void cumr_measure_shortage(cumr_resource *level, cumr_status failure, cumr_shortage *shortage);
