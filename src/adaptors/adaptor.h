/* An adaptor is a struct that begins with a cumr_resource, and the callbacks of
 * core/records/request.h. CONTRIBUTING.md has an example. */
#pragma once

#include "core/lifetime/front.h"

/* Allocates such a struct, zeroed. Its ops give its name and its callbacks, and may give an end. */
cumr_status cumr_adaptor_new(size_t size, const cumr_resource_ops *ops, cumr_resource *upstream,
                             cumr_resource **mr);

/* Stops a new one from keeping its upstream's table alive, because the script's own table for it
 * refers to that. A cycle between the two can then be collected. */
CUMR_INTERNAL void cumr_adaptor_link(cumr_resource *mr);

/* quota.c */
CUMR_INTERNAL bool cumr_adaptor_is_quota(const cumr_resource *mr);

/* Finds the first tag from *key on that has a limit, where 0 is the total. With none, *limit is
 * CUMR_NO_LIMIT. */
CUMR_INTERNAL cumr_status cumr_quota_find_limit(cumr_resource *mr, size_t *key, size_t *limit);

/* router.c. Only a script can give it routes. */
CUMR_INTERNAL cumr_status cumr_router_create(cumr_resource *upstream, cumr_resource **mr);
