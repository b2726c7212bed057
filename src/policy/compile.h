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
