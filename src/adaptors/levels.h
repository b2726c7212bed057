/* Levels. It notes when live or reserved bytes cross a level, for its script to hear of. */
#pragma once

#include "adaptors/notifier.h"
#include "core/base/tag.h"

enum { CUMR_LONGEST_LEVEL_NAME = 63 };

typedef struct {
    bool is_reserved;
    const char *tag; /* for live bytes; NULL for all */
    bool is_share;   /* of the device; else it is in bytes */
    double share;
    size_t bytes;
} cumr_level_options;

typedef struct {
    char name[CUMR_LONGEST_LEVEL_NAME + 1];
    bool is_above;
    size_t bytes;
} cumr_crossing;

/* Only a script can hear it. */
CUMR_INTERNAL cumr_status cumr_levels_create(cumr_resource *upstream, cumr_resource **mr);

/* Adds or moves a level, or with no options removes it. A new one counts as not reached so far. */
CUMR_INTERNAL cumr_status cumr_levels_set(cumr_resource *mr, const char *name,
                                          const cumr_level_options *options);

/* The first looks at the reserved bytes, and says how many crossings wait. The second takes the
 * oldest, and is false if there is none. */
CUMR_INTERNAL size_t cumr_levels_count_crossings(cumr_resource *mr);
CUMR_INTERNAL bool cumr_levels_take_crossing(cumr_resource *mr, cumr_crossing *crossing);

/* For the crossing that was taken last, if the script could not be told. */
CUMR_INTERNAL void cumr_levels_put_back(cumr_resource *mr, const cumr_crossing *crossing);
