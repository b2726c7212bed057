/* Trying a policy in a process of its own. What it leaves in the driver, such as the memory of a
 * borrowed pool, would otherwise be in the figures of the next. */
#pragma once

#include "core/base/status.h"

#include <cumr/policy.h>

#define PLAIN_CACHE "cache"

/* The work's results must be in shared memory. What it prints goes to stderr. A silent one prints
 * nothing and writes no file. The error of a process that ends early begins with `what`. */
cumr_status rehearse(const char *what, bool is_silent, cumr_status (*work)(void *user), void *user);

void *rehearsal_share(size_t size); /* zeros, for munmap; or NULL, with the error set */

/* sparing.c. For the option prepare: what a script writes changes no file that exists. */
void spare_files(struct lua_State *L, void *unused);
