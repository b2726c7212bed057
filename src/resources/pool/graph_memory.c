/* GraphMemoryResource: allocations that are nodes of the graph being captured. */
#include "core/ops/graph.h"
#include "resources/pool/interface.h"
#include "resources/source/source.h"

static cumr_status allocate_node(cumr_block *block, const cumr_use *use,
                                 cumr_graph_allocation *allocation) {
    CUdeviceptr ptr;
    CUMR_TRY(cumr_use_capture_id(use, &allocation->capture_id));
    if (!allocation->capture_id)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "a GraphMemoryResource allocates only on a stream that is capturing%s",
                         use->capturing ? ", and this one's capture is ruined or another's" : "");
    if (block->size >= CUMR_BEYOND_ANY_DEVICE) return CUMR_ERROR_OUT_OF_MEMORY;
    CUMR_TRY(CUMR_DRIVER(stream_allocate, &ptr, block->size, use->handle));
    block->ptr = allocation->ptr = ptr;
    return CUMR_OK;
}

static cumr_status graph_allocate(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    const cumr_context *actual = cumr_order_locate(order).context;
    if (actual != mr->context)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "the stream is on device %d, and a graph's memory for device %d needs one "
                         "of that device",
                         actual->ordinal, mr->context->ordinal);
    cumr_graph_allocation *allocation = calloc(1, sizeof *allocation);
    if (!allocation) return CUMR_NO_HOST_MEMORY();
    cumr_status status = CUMR_IN_USE(use, order, CUMR_USE_CONTEXT | CUMR_USE_CHECK_CAPTURE,
                                     allocate_node(block, &use, allocation));
    if (status != CUMR_OK) {
        free(allocation);
        return status == CUMR_ERROR_OUT_OF_MEMORY ? cumr_source_out_of_memory(mr, block->size)
                                                  : status;
    }
    allocation->body = cumr_graph_body_of_capture(allocation->capture_id);
    if (!allocation->body) {
        allocation->capture_stream = cumr_order_copy(order);
        cumr_order_outlive(&allocation->capture_stream);
    }
    block->data = allocation;
    return CUMR_OK;
}

/* A free in another capture would make that graph depend on this one's launches, so it waits. */
static cumr_status free_on(const cumr_graph_allocation *allocation, const cumr_use *use,
                           bool is_capture_over, bool *is_left_to_body) {
    uint64_t id;
    CUMR_TRY(cumr_use_capture_id(use, &id));
    if (id == allocation->capture_id) return CUMR_DRIVER(pool_free, allocation->ptr, use->handle);
    if (use->capturing || !is_capture_over) return CUMR_PUT_OFF;
    *is_left_to_body = allocation->body != NULL;
    return allocation->body ? CUMR_OK : cumr_graph_free_if_live(allocation->ptr, use->handle);
}

static cumr_status graph_free(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    cumr_graph_allocation *allocation = block->data;
    bool is_left_to_body = false;
    bool is_capture_over = allocation->body ? !allocation->body->is_capturing
                                            : !cumr_stream_any_capturing(mr->context);
    cumr_status status = CUMR_IN_USE(use, order, CUMR_USE_CONTEXT | CUMR_USE_CHECK_CAPTURE,
                                     free_on(allocation, &use, is_capture_over, &is_left_to_body));
    if (!cumr_source_is_done_with_block(mr, status)) return status;
    if (is_left_to_body) {
        cumr_graph_body_take(allocation, order);
    } else {
        cumr_order_drop(&allocation->capture_stream);
        cumr_graph_body_release(allocation->body);
        free(allocation);
    }
    return status;
}

/* A later capture may well use what an earlier graph has yet to allocate. */
static cumr_status graph_check_access(const cumr_resource *mr, const cumr_block *block,
                                      uintptr_t ptr, size_t size, int device, bool writes) {
    (void)ptr, (void)size, (void)device, (void)writes;
    const cumr_graph_body *body = ((const cumr_graph_allocation *)block->data)->body;
    if (!body || body->is_capturing || body->may_have_run || cumr_stream_any_capturing(mr->context))
        return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "the buffer has no memory until its graph has been launched");
}

static cumr_status graph_trim(cumr_resource *mr, size_t keep_bytes) {
    uint64_t reserved = 0;
    CUMR_TRY(cumr_graph_memory_attribute(mr, CUMR_POOL_RESERVED_MEM_CURRENT, false, &reserved));
    if (reserved <= keep_bytes) return CUMR_OK; /* the driver trims all or nothing */
    return CUMR_IN_SCOPE(mr->context, CUMR_DRIVER(graph_memory_trim, mr->context->device));
}

cumr_status cumr_graph_memory_attribute(const cumr_resource *mr, cumr_pool_attribute attribute,
                                        bool is_write, uint64_t *value) {
    static const CUgraphMem_attribute codes[] = {
        [CUMR_POOL_RESERVED_MEM_CURRENT] = CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT,
        [CUMR_POOL_RESERVED_MEM_HIGH] = CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH,
        [CUMR_POOL_USED_MEM_CURRENT] = CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT,
        [CUMR_POOL_USED_MEM_HIGH] = CU_GRAPH_MEM_ATTR_USED_MEM_HIGH};
    if (attribute < CUMR_POOL_RESERVED_MEM_CURRENT)
        return CUMR_FAIL(
            CUMR_ERROR_INVALID_ARGUMENT,
            "a GraphMemoryResource has only the attributes of used and reserved memory");
    CUdevice device = mr->context->device;
    return CUMR_IN_SCOPE(mr->context,
                         is_write ? CUMR_DRIVER(graph_memory_set, device, codes[attribute], value)
                                  : CUMR_DRIVER(graph_memory_get, device, codes[attribute], value));
}

cumr_status cumr_graph_memory_resource_create(int device, cumr_resource **mr) {
    /* A destroyed graph's addresses can come back while a block still has them. */
    static const cumr_resource_ops ops = {.name = "GraphMemoryResource",
                                          .allocate = graph_allocate,
                                          .free = graph_free,
                                          .trim = graph_trim,
                                          .check_access = graph_check_access,
                                          .has_aliases = true,
                                          .is_graph_memory = true};
    CUMR_REQUIRE_RESULT(mr);
    cumr_context *context;
    CUMR_TRY(cumr_context_get(device, &context));
    CUMR_TRY(cumr_context_require(context, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
                                  "memory allocation in graphs"));
    CUMR_TRY(cumr_resource_new(sizeof **mr, &ops, context, CUMR_DEVICE_ACCESSIBLE, mr));
    (*mr)->is_open = true;
    return CUMR_OK;
}
