/* Nodes whose lives do not overlap share memory by sharing addresses, so a graph needs as much as
 * the addresses of its nodes cover. */
#include "hosts/run/engine/graph_needs.h"

#include "resources/pool/interface.h"

#include <stdlib.h>

typedef struct {
    CUdeviceptr start, end;
    int device;
} span;

typedef struct {
    span *spans;
    size_t count, capacity;
} span_list;

static CUresult add_allocation(span_list *list, CUgraphNode node) {
    CUDA_MEM_ALLOC_NODE_PARAMS asked = {0};
    CUresult result = run_ask.node_allocation(node, &asked);
    CUmemLocation location = asked.poolProps.location;
    if (result != CUDA_SUCCESS || location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
        location.id >= run_device_count)
        return result;
    if (list->count == list->capacity) {
        span *more = reallocarray(list->spans, list->capacity = 2 * list->count + 16, sizeof *more);
        if (!more) return CUDA_ERROR_OUT_OF_MEMORY;
        list->spans = more;
    }
    list->spans[list->count++] = (span){asked.dptr, asked.dptr + asked.bytesize, location.id};
    return CUDA_SUCCESS;
}

static CUresult add_graph(span_list *list, CUgraph graph) {
    size_t count = 0;
    CUresult result = run_ask.graph_nodes(graph, NULL, &count);
    if (result != CUDA_SUCCESS || !count) return result;
    CUgraphNode *nodes = calloc(count, sizeof(CUgraphNode));
    result = nodes ? run_ask.graph_nodes(graph, nodes, &count) : CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < count && result == CUDA_SUCCESS; i++) {
        CUgraphNodeType type;
        CUgraph child;
        if (run_ask.node_type(nodes[i], &type) != CUDA_SUCCESS) continue;
        if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) result = add_allocation(list, nodes[i]);
        if (type == CU_GRAPH_NODE_TYPE_GRAPH &&
            run_ask.node_graph(nodes[i], &child) == CUDA_SUCCESS)
            result = add_graph(list, child);
    }
    free((void *)nodes);
    return result;
}

static int by_start(const void *left, const void *right) {
    const span *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static void add_up(const span_list *list, run_graph_needs *needs) {
    CUdeviceptr covered = 0;
    qsort(list->spans, list->count, sizeof *list->spans, by_start);
    for (const span *at = list->spans; at < list->spans + list->count; at++) {
        if (at->end <= covered) continue;
        needs->bytes[at->device] += at->end - cumr_max(at->start, covered);
        covered = at->end;
    }
    for (int device = 0; device < run_device_count; device++)
        needs->bytes[device] = cumr_pool_growth_for(needs->bytes[device]);
}

CUresult run_graph_measure(CUgraph graph, run_graph_needs **needs) {
    span_list list = {0};
    CUresult result = add_graph(&list, graph);
    *needs = result == CUDA_SUCCESS && list.count ? calloc(1, sizeof **needs) : NULL;
    if (*needs) add_up(&list, *needs);
    else if (result == CUDA_SUCCESS && list.count) result = CUDA_ERROR_OUT_OF_MEMORY;
    free(list.spans);
    return result;
}
