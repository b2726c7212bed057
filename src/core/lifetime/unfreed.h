/* Blocks whose free has failed. They stay kept, later calls try again, and the adaptors that they
 * came through go on counting them until one succeeds. */
#pragma once

#include "core/lifetime/resource.h"

/* For a native block that is about to go back into the ledger. */
void cumr_unfreed_add(cumr_resource *mr, cumr_block *block);

/* For a block that is_unfreed, when it has been freed or given out again. */
void cumr_unfreed_settle(cumr_block *block);

/* In place of cumr_tell_released, after a release that has failed. If its memory is among these,
 * the adaptors hear of that now, and of the release later. */
void cumr_unfreed_owe(cumr_resource *top, const cumr_resource *end, cumr_request *request);
