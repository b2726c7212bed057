/* A slab is a block inside which from_handle has made another, a part. The part keeps it alive.
 *
 * If a buffer owns the slab, the part has a reference to that. A slab that is kept, or is a C
 * caller's pointer, has no buffer, so each part gets a pin: a buffer that has the block without
 * owning it. The slab's free then waits for the last pin. */
#pragma once

#include "core/lifetime/buffer.h"

/* Counts one more; false without host memory. */
bool cumr_slab_pin(const cumr_block *block);

/* In place of a release, when a pin's last reference is gone. */
cumr_status cumr_slab_unpin(cumr_buffer *pin);

/* Both are for a block that was_pinned. The second takes over one that is in no ledger, if pins
 * remain. */
bool cumr_slab_is_pinned(const cumr_block *block);
bool cumr_slab_free_later(cumr_block *block);
