/* A slab is a block inside which from_handle has made another, a part. The part keeps it alive.
 *
 * If a buffer owns the slab, the part has a reference to that. A slab that is kept, or is a C
 * caller's pointer, has no buffer, so each part gets a pin: a buffer that has the block without
 * owning it. The slab's free then waits for the last pin. */
#ifndef CUMR_CORE_SLAB_H
#define CUMR_CORE_SLAB_H

#include "core/buffer.h"

/* Gives the reference or the pin for a part that mr is to have, or NULL if the range is in none of
 * cumr's blocks or is one that mr would take over. */
cumr_status cumr_slab_hold(const cumr_resource *mr, uintptr_t ptr, size_t size, cumr_buffer **slab);

/* The device of the block that has a range, or NULL. */
cumr_context *cumr_slab_context(uintptr_t ptr, size_t size);

/* In place of a release, when a pin's last reference is gone. */
cumr_status cumr_slab_unpin(cumr_buffer *pin);

/* Both are for a block that was_pinned. The second takes over one that is in no ledger, if pins
 * remain. */
bool cumr_slab_is_pinned(const cumr_block *block);
bool cumr_slab_free_later(cumr_block *block);

#endif
