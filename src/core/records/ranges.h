/* Blocks by the addresses that they span, which may overlap. A ledger's shard has this only while
 * somebody asks it such questions, and its lock covers it. */
#pragma once

#include "core/records/ledger.h"

/* Visits the blocks that have all of the size bytes at ptr, or with no size the byte there. */
void cumr_shard_visit_around(cumr_shard *shard, uintptr_t ptr, size_t size,
                             void (*visit)(cumr_block *block, void *user), void *user);
