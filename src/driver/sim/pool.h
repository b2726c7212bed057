/* A simulated pool, for the files that share it. */
#pragma once

#include "driver/sim/sim.h"

enum { SIM_REUSE_FLAGS = 3 };

struct sim_pool {
    sim_pool *next;
    sim_device *device; /* the host for managed memory, which no device's size limits */
    CUmemLocation location;
    uint32_t accessible_by;
    bool is_managed, is_default, destroyed;
    size_t max_size;
    cuuint64_t release_threshold;
    size_t used, used_high;
    size_t occupied; /* used, plus the frees that their streams have not reached */
    size_t reserved, reserved_high;
    sim_region *pending;
    int reuse[SIM_REUSE_FLAGS];

    off_t file_offset; /* of one that can be exported, or was imported */
    size_t imports;    /* the destroys that it takes; 0 for one of this process's */
    int file;
    ino_t file_identity;
    sim_region *imported_blocks;
};

extern sim_pool *sim_pools; /* all, also those that were destroyed and still have blocks */

CUresult sim_pool_new(const CUmemPoolProps *properties, sim_pool **pool);
CUresult sim_pool_find(CUmemoryPool handle, sim_pool **pool);
void sim_pool_end_if_unused(sim_pool *pool);
