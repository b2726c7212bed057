/* Other ways to load a policy, for cumr's own hosts. */
#pragma once

#include "core/base/compiler.h"

#include <cumr/policy.h>

/* As cumr_policy_load, but no devices in the options means none. The script is then only compiled,
 * and no driver is loaded until it is asked for a resource. */
CUMR_INTERNAL cumr_status cumr_policy_compile(const char *path, const cumr_policy_options *options,
                                              cumr_policy **policy);

/* As cumr_policy_load, for settings that several scripts share. One that this script does not read
 * is no error; was_read has a flag for each, which is set for those that it does. */
CUMR_INTERNAL cumr_status cumr_policy_load_among_others(const char *path,
                                                        const cumr_policy_options *options,
                                                        bool *was_read, cumr_policy **policy);

/* Runs after a reload that another process asked for, under no lock. The policy may be closed by
 * then, and user must last even so. */
typedef struct {
    cumr_status (*follow)(void *user);
    void *user;
} cumr_policy_follower;

CUMR_INTERNAL void cumr_policy_set_follower(cumr_policy *policy, cumr_policy_follower follower);
