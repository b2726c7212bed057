/* Blocks whose free has failed. They stay kept, later calls try again, and the adaptors that they
 * came through go on counting them until one succeeds. */
#ifndef CUMR_CORE_UNFREED_H
#define CUMR_CORE_UNFREED_H

#include "core/resource.h"

/* For a native block that is about to go back into the ledger. */
void cumr_unfreed_add(cumr_resource *mr, cumr_block *block);

/* For a block that is_unfreed, when it has been freed or given out again. */
void cumr_unfreed_settle(cumr_block *block);

/* After the release of a metered block has failed: whether its memory is among these. If so, this
 * takes over the block, which must be in no ledger and have no backing, and calls the adaptor's
 * release_metered for it later. */
bool cumr_unfreed_owe(cumr_resource *adaptor, cumr_block *block);

#endif
