#pragma once

#include "core/base/compiler.h"

#include <cumr/policy.h>

/* For a policy that shares its process with a program whose own cumr CUMR_SETTINGS is for. */
CUMR_INTERNAL void cumr_variables_ignore_settings(void);

/* Loads a policy with the options in CUMR_SETTINGS and CUMR_LIMITS. The given settings win over the
 * variable's. With a NULL path it gives no policy, and fails if there are settings. With no devices
 * the script runs for none yet. */
cumr_status cumr_policy_load_from_variables(const char *path, const cumr_setting *given,
                                            size_t given_count, const int *devices,
                                            size_t device_count, cumr_policy **policy);
