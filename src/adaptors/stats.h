#pragma once

#include "core/base/compiler.h"

#include <cumr/resource.h>

/* A Stats whose size classes stay at zero, which halves its cost. */
CUMR_INTERNAL cumr_status cumr_stats_create_by_tag(cumr_resource *upstream, cumr_resource **mr);
