/* What the tests of Quota, Stats, Faults and Trace share. */
#ifndef CUMR_SPEC_ADAPTORS_H
#define CUMR_SPEC_ADAPTORS_H

#include "c/script.h"

/* Stacks adaptors on source, and consumes it. layers names them from the top by their first
 * letters, A for a plain one; L is a Stats with track_live. "QS" is a Quota over a Stats. */
cumr_resource *stack_on(const char *layers, cumr_resource *source);

/* Memory of no device, from malloc. */
cumr_resource *host_memory(void);

cumr_quota_usage usage_of(cumr_resource *mr, const char *tag);
cumr_stats_figures figures_of(cumr_resource *mr, const char *tag);

/* As allocate_on, with that as the thread's tag for the call. */
void *allocate_as(const char *tag, cumr_resource *mr, size_t size, CUstream stream);

/* For a stack that has both a Quota and a Stats. */
#define assert_charged(mr, tag, bytes)                                                             \
    do {                                                                                           \
        assert_int_equal(usage_of(mr, tag).used_bytes, bytes);                                     \
        assert_int_equal(figures_of(mr, tag).current_bytes, bytes);                                \
    } while (0)

/* As SCRIPTED, and the thread loses its tag. */
#define TAGGED(test) cmocka_unit_test_setup_teardown(test, script_setup, tagged_teardown)
#define TAGGED_WITH(test, label, value)                                                            \
    { #test " (" label ")", test, script_setup, tagged_teardown, (void *)(value) }
int tagged_teardown(void **state);

#endif
