/* Growing a buffer that has come through adaptors. They see the old block end and the new one
 * begin. The old buffer stays valid, and keeps the new one alive, since that now has the charge for
 * both.
 */
#pragma once

#include "core/lifetime/buffer.h"

/* Gives a larger alias of a buffer of the source's own. */
typedef cumr_status (*cumr_grower)(cumr_buffer *own, size_t size, const void *user,
                                   cumr_buffer **grown);

/* For a buffer that has a block. It fails unless each level passes on the whole of the next one's,
 * and gives the buffer at the bottom. */
cumr_status cumr_grow_find_source(cumr_buffer *buffer, cumr_buffer **own);

cumr_status cumr_grow_through(cumr_buffer *buffer, size_t size, cumr_grower grow, const void *user,
                              cumr_buffer **grown);
