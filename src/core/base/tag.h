/* Tags are interned, so that a block keeps one in two bytes. */
#pragma once

#include "core/base/thread.h"

enum { CUMR_LONGEST_TAG = 255 };
enum { CUMR_NO_TAG = 0 }; /* it is also what lies above every tag */

CUMR_INTERNAL cumr_status cumr_tag_intern(const char *name, cumr_tag_id *tag);

CUMR_INTERNAL cumr_status cumr_tag_check(const char *name); /* it adds none */

/* Adds no tag: for one that was never used, it gives the nearest above it that was. */
CUMR_INTERNAL cumr_status cumr_tag_find_nearest(const char *name, cumr_tag_id *tag, bool *is_exact);

CUMR_INTERNAL const char *cumr_tag_name(cumr_tag_id tag); /* NULL for none */
cumr_tag_id cumr_tag_last(void);                          /* the highest so far */
CUMR_INTERNAL cumr_tag_id cumr_tag_parent(cumr_tag_id tag);
bool cumr_tag_is_within(cumr_tag_id tag, cumr_tag_id ancestor);
