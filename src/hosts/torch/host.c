#include "hosts/torch/host.h"

#include "core/sleep/rules.h"
#include "core/stream/stream_tags.h"
#include "hosts/python/native/native.h"
#include "resources/pages/mapped.h"

cumr_instance *torch_instance;
cumr_torch_host torch_host;
atomic_bool torch_is_observed;

static void note_range(void *range, const cumr_mapped *mapping) {
    if (!mapping->is_imported) *(uintptr_t *)range = mapping->range;
}

uintptr_t torch_range_of(int device, uintptr_t address) {
    uintptr_t range = 0;
    cumr_mapped_visit(device, address, address + 1, note_range, &range);
    return range;
}

bool torch_is_capturing(cumr_cuda_stream stream) {
    bool is_capturing = false;
    if (!cumr_is_token(stream) && !cumr_driver_is_down && cumr_backend_load() == CUMR_OK)
        cumr_handle_is_capturing(stream, &is_capturing);
    return is_capturing;
}

cumr_tag_id torch_tag_for(int device, cumr_cuda_stream stream) {
    cumr_tag_id tag = cumr_python_tag();
    if (tag) return tag;
    return cumr_tag_for(&(cumr_order){cumr_bind_token(stream), NULL, cumr_context_if_open(device)});
}

bool cumr_torch_tag_may_sleep(void) {
    return atomic_load_explicit(&cumr_has_sleep_rules, memory_order_relaxed) &&
           cumr_sleep_cohort_of(cumr_python_tag());
}

void cumr_torch_allocate_for_all(bool is_so) {
    cumr_python_allocates_for_all = is_so;
}

static void tell_of_pages(int device, uintptr_t start, size_t size, bool is_mapped) {
    torch_host.observe(is_mapped ? CUMR_TORCH_SEGMENT_MAP : CUMR_TORCH_SEGMENT_UNMAP,
                       &(cumr_torch_extent){.address = start, .size = size, .device = device});
}

static void observe_mapping(int device, const cumr_mapped *mapping, bool is_mapped) {
    if (!mapping->is_imported) tell_of_pages(device, mapping->start, mapping->size, is_mapped);
}

void cumr_torch_set_observed(bool is_observed) {
    torch_is_observed = is_observed;
    cumr_mapped_observe(is_observed ? observe_mapping : NULL);
}

CUMR_SLOW_PATH void torch_observe_block(cumr_torch_action action, const torch_block *block) {
    const cumr_torch_extent *extent = &block->extent;
    bool is_segment = !block->span && !torch_range_of(extent->device, extent->address);
    if (is_segment && action == CUMR_TORCH_ALLOC)
        torch_host.observe(CUMR_TORCH_SEGMENT_ALLOC, extent);
    torch_host.observe(action, extent);
    if (is_segment && action == CUMR_TORCH_FREE_COMPLETED)
        torch_host.observe(CUMR_TORCH_SEGMENT_FREE, extent);
}

void torch_tell_of_segment(const cumr_torch_extent *segment, bool is_expandable, bool is_gained) {
    if (!torch_is_observed) return;
    bool is_in_pages = torch_range_of(segment->device, segment->address);
    if (is_in_pages && is_gained)
        tell_of_pages(segment->device, segment->address, segment->size, false);
    if (is_expandable)
        torch_host.observe(is_gained ? CUMR_TORCH_SEGMENT_MAP : CUMR_TORCH_SEGMENT_UNMAP, segment);
    else
        torch_host.observe(is_gained ? CUMR_TORCH_SEGMENT_ALLOC : CUMR_TORCH_SEGMENT_FREE, segment);
    if (is_in_pages && !is_gained)
        tell_of_pages(segment->device, segment->address, segment->size, true);
}
