/* What the tests of Router share: a policy in whose state a test can run code with no reload, which
 * would make its Routers forget.
 *
 * Besides those of script.h, its scripts have these globals:
 *   Router, Quota, Stats   the classes
 *   new_cache([options])   a CachingMemoryResource of device 0
 *   by_tag(upstream, to)   a Router that sends a tag to to[tag], and counts its calls in asked */
#ifndef CUMR_SPEC_ROUTERS_H
#define CUMR_SPEC_ROUTERS_H

#include "c/adaptors.h"

/* As SCRIPTED. The thread loses its tag, and what in_policy needs is released. */
#define ROUTED(test) cmocka_unit_test_setup_teardown(test, script_setup, routed_teardown)
#define ROUTED_WITH(test, label, value)                                                            \
    { #test " (" label ")", test, script_setup, routed_teardown, (void *)(value) }
int routed_teardown(void **state);

/* As policy_open. */
cumr_resource *routed_open(const char *body);

/* The code must raise no error. */
#define in_policy(code) assert_ok(run_in_policy(code))
cumr_status run_in_policy(const char *code);

/* The values of Lua expressions. The resource's reference is the fixture's. */
size_t policy_number(const char *expression);
cumr_resource *policy_handle(const char *expression);

#define assert_asked(count) assert_int_equal(policy_number("asked"), count)

/* With that as the thread's tag for the call. It frees what it got. */
cumr_status try_as(const char *tag, cumr_resource *mr, size_t size);

#endif
