/* Finding the slab around an address; pins.h explains slabs and parts. */
#pragma once

#include "core/lifetime/buffer.h"

/* Gives the reference or the pin for a part that mr is to have, or NULL if the range is in none of
 * cumr's blocks or is one that mr would take over. */
cumr_status cumr_slab_hold(const cumr_resource *mr, uintptr_t ptr, size_t size, cumr_buffer **slab);

/* The device of the block that has a range, or NULL. */
cumr_context *cumr_slab_context(uintptr_t ptr, size_t size);
