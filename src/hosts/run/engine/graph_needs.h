/* The memory that a graph's allocation nodes take of each device when it is launched. */
#pragma once

#include "hosts/run/engine/engine.h"

typedef struct {
    size_t bytes[CUMR_MAX_DEVICES];
} run_graph_needs;

/* *needs is from malloc, or NULL if the graph allocates nothing. */
CUresult run_graph_measure(CUgraph graph, run_graph_needs **needs);
