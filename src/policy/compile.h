#ifndef CUMR_POLICY_COMPILE_H
#define CUMR_POLICY_COMPILE_H

#include "core/base.h"

#include <cumr/policy.h>

/* As cumr_policy_load, but no devices in the options means none. The script is then only compiled,
 * and no driver is loaded until it is asked for a resource. */
CUMR_INTERNAL cumr_status cumr_policy_compile(const char *path, const cumr_policy_options *options,
                                              cumr_policy **policy);

#endif
