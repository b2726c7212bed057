#pragma once

#include "core/base/compiler.h"

#include <cumr/resource.h>

/* A Stats whose size classes stay at zero, which halves its cost. */
CUMR_INTERNAL cumr_status cumr_stats_create_by_tag(cumr_resource *upstream, cumr_resource **mr);

bool cumr_resource_is_stats(const cumr_resource *mr);

/* Adds the live bytes of each tag, without those of the tags beneath it, to an array by tag id. */
void cumr_stats_add_own_bytes(cumr_resource *mr, size_t *bytes);
