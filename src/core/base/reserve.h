/* Host memory set aside for releases, which cannot refuse when malloc does. */
#pragma once

#include "core/base/compiler.h"

enum { CUMR_RESERVE_RECORDS = 16, CUMR_RESERVE_RECORD_SIZE = 3 * CUMR_CACHE_LINE };

/* Makes up for what was taken, as far as there is memory. */
void cumr_reserve_fill(void);

/* Returns allocated. For NULL it gives a record instead, if one is left; that is aligned to a cache
 * line, and goes to free like any other. */
void *cumr_or_reserve(void *allocated, size_t size);
