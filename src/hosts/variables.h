#ifndef CUMR_HOSTS_VARIABLES_H
#define CUMR_HOSTS_VARIABLES_H

#include <cumr/policy.h>

/* Loads a policy for one device, with the options in CUMR_SETTINGS and CUMR_LIMITS. The given
 * settings win over the variable's. */
cumr_status cumr_policy_load_from_variables(const char *path, const cumr_setting *given,
                                            size_t given_count, int device, cumr_policy **policy);

#endif
