#include "hosts/torch/segments.h"

#include "core/allocation/neighbours.h"
#include "hosts/python/native/native.h"

enum { MIB = 1 << 20 };

/* PyTorch's own sizes, but for the small ones that may be joined: a cache keeps those among its
 * small blocks, where they do not come between the large segments. */
size_t torch_segment_size(size_t block_size, bool may_join) {
    if (block_size <= TORCH_LARGEST_SMALL) return (size_t)(may_join ? 1 : 2) * MIB;
    if (block_size < (size_t)10 * MIB) return (size_t)20 * MIB;
    return torch_round_up(block_size, (size_t)2 * MIB);
}

static cumr_size_class class_of(const torch_segment *segment) {
    return segment->is_large ? CUMR_LARGE : CUMR_SMALL;
}

/* The scope lets the source call the driver during a capture. */
static cumr_status ask_source(void *source, const torch_segment *segment, void **ptr) {
    const cumr_torch_extent *extent = &segment->extent;
    cumr_context *context;
    cumr_scope scope;
    CUMR_TRY(cumr_context_get(extent->device, &context));
    cumr_wait wait = cumr_wait_begin();
    cumr_status status;
    do status = cumr_footprint_charge(extent->device, class_of(segment), extent->size);
    while (status == CUMR_ERROR_OUT_OF_MEMORY &&
           cumr_ask_and_wait(&wait, extent->device, extent->size));
    CUMR_TRY(status);
    status = cumr_scope_enter(&scope, context);
    if (status == CUMR_OK)
        status = cumr_scope_leave(&scope, torch_host.source_allocate(source, extent->size, ptr));
    if (status != CUMR_OK) cumr_footprint_refund(extent->device, class_of(segment), extent->size);
    return status;
}

cumr_status torch_segment_allocate(const torch_origin *origin, cumr_tag_id tag, bool may_join,
                                   torch_segment *segment) {
    void *ptr;
    cumr_torch_extent *extent = &segment->extent;
    CUMR_TRY(origin->source
                 ? ask_source(origin->source, segment, &ptr)
                 : cumr_python_allocate_segment(origin->instance, extent->size, extent->device, tag,
                                                &extent->stream, &ptr));
    extent->address = (uintptr_t)ptr;
    segment->range = may_join ? torch_range_of(extent->device, extent->address) : 0;
    return CUMR_OK;
}

void torch_segment_free(const torch_origin *origin, const torch_segment *segment) {
    const cumr_torch_extent *extent = &segment->extent;
    if (origin->source) {
        torch_host.source_free(origin->source, (void *)extent->address);
        cumr_footprint_refund(extent->device, class_of(segment), extent->size);
    } else {
        cumr_python_free(origin->instance, (void *)extent->address, extent->device);
    }
}
