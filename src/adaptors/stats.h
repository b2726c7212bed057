#ifndef CUMR_ADAPTORS_STATS_H
#define CUMR_ADAPTORS_STATS_H

#include "core/base/compiler.h"

/* A Stats whose size classes stay at zero, which halves its cost. */
CUMR_INTERNAL cumr_status cumr_stats_create_by_tag(cumr_resource *upstream, cumr_resource **mr);

#endif
