/* What the life of a block adds to PyTorch's statistics. */
#pragma once

#include "hosts/torch/block.h"

enum { TORCH_WAS_ALLOCATED = 1, TORCH_WAS_ACTIVE = 2 };

void torch_stats_add(const cumr_torch_extent *block);

/* states says which of the two it has stopped being. */
void torch_stats_remove(const cumr_torch_extent *block, unsigned states);
