/* What the life of a block adds to PyTorch's statistics. */
#ifndef CUMR_HOSTS_TORCH_STATISTICS_H
#define CUMR_HOSTS_TORCH_STATISTICS_H

#include "hosts/torch/block.h"

enum { TORCH_WAS_ALLOCATED = 1, TORCH_WAS_ACTIVE = 2 };

void torch_stats_add(const cumr_torch_extent *block);

/* states says which of the two it has stopped being. */
void torch_stats_remove(const cumr_torch_extent *block, unsigned states);

#endif
