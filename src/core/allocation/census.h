/* Counting who holds a device's memory. Nothing is kept for this beforehand: it reads the records
 * that the resources need for their releases. */
#pragma once

#include "core/lifetime/resource.h"

/* Fills in all but the limit and its room. It calls the driver only about pools. */
CUMR_INTERNAL void cumr_read_memory_state(int device, cumr_memory_state *state);

enum { CUMR_CENSUS_TAGS = 20, CUMR_CENSUS_BLOCKS = 10 };

typedef struct {
    cumr_tag_id tag;
    size_t bytes, blocks;
} cumr_tag_total;

/* The blocks that are awake. Both lists are by falling size, and end at the first with no bytes. */
typedef struct {
    cumr_tag_total tags[CUMR_CENSUS_TAGS], other_tags, untagged, kept;
    cumr_holder largest[CUMR_CENSUS_BLOCKS];
} cumr_census;

/* False without host memory. */
CUMR_INTERNAL bool cumr_take_census(int device, cumr_census *census);

/* For a host that has blocks of no resource. */
extern
    __attribute__((visibility("hidden"))) void (*cumr_visit_host_blocks)(int device,
                                                                         cumr_holder_visitor visit,
                                                                         void *user);

/* For a host with graph pools of its own, which are live blocks to cumr: what is free in them. */
CUMR_INTERNAL _Atomic(size_t (*)(int device)) cumr_count_free_in_host_graphs;
