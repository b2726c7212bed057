/* The nodes of a captured graph. A node is the work that was captured. */
#include "hosts/run/simulator/library.h"

LIBRARY_CALL(library_nodes, cuGraphGetNodes, "", 10000,
             (const sim_graph *graph, const sim_work **nodes, size_t *count)) {
    SIM_CALL();
    size_t found = 0;
    for (const sim_work *node = sim_graph_first_node(graph); node && (!nodes || found < *count);
         node = node->next, found++)
        if (nodes) nodes[found] = node;
    *count = found;
    return CUDA_SUCCESS;
}

LIBRARY_CALL(library_node_type, cuGraphNodeGetType, "", 10000,
             (const sim_work *node, CUgraphNodeType *type)) {
    switch (node->kind) {
    case SIM_ALLOCATE: *type = CU_GRAPH_NODE_TYPE_MEM_ALLOC; break;
    case SIM_FREE: *type = CU_GRAPH_NODE_TYPE_MEM_FREE; break;
    case SIM_FILL: *type = CU_GRAPH_NODE_TYPE_MEMSET; break;
    case SIM_COPY: *type = CU_GRAPH_NODE_TYPE_MEMCPY; break;
    default: *type = CU_GRAPH_NODE_TYPE_EMPTY;
    }
    return CUDA_SUCCESS;
}

LIBRARY_CALL(library_node_allocation, cuGraphMemAllocNodeGetParams, "", 11040,
             (const sim_work *node, CUDA_MEM_ALLOC_NODE_PARAMS *asked)) {
    SIM_CALL();
    if (node->kind != SIM_ALLOCATE) return CUDA_ERROR_INVALID_VALUE;
    CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE,
                              sim_device_ordinal(node->target.block->device)};
    *asked = (CUDA_MEM_ALLOC_NODE_PARAMS){{CU_MEM_ALLOCATION_TYPE_PINNED, .location = location},
                                          .bytesize = node->size,
                                          .dptr = node->target.start};
    return CUDA_SUCCESS;
}

/* No capture makes a node with a graph in it. */
LIBRARY_CALL(library_node_graph, cuGraphChildGraphNodeGetGraph, "", 10000, (void)) {
    return CUDA_ERROR_INVALID_VALUE;
}

LIBRARY_CALL(library_upload, cuGraphUpload, "", 11010, (CUgraphExec exec, CUstream stream)) {
    (void)stream;
    SIM_CALL();
    return sim_graph_upload(exec);
}

LIBRARY_CALL(library_instantiate_with, cuGraphInstantiateWithParams, "", 12000,
             (CUgraphExec * exec, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *options)) {
    options->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    SIM_TRY(sim_graph_instantiate(exec, graph, options->flags));
    if (options->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD)
        SIM_TRY(library_upload(*exec, options->hUploadStream));
    options->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
    return CUDA_SUCCESS;
}

LIBRARY_FORM(library_upload_per_thread, "cuGraphUpload", "_ptsz", 11010, true,
             (CUgraphExec exec, CUstream stream)) {
    return library_upload(exec, stream);
}
