/* The simulated address space, and the fills and copies that it checks against it. */
#include "driver/sim/pool.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

void *sim_regions;
static void *registered; /* ranges of the host's own memory */

/* Ranges that overlap compare equal. */
static int by_range(const void *left, const void *right) {
    const sim_region *a = left, *b = right;
    if (a->start < b->start) return b->start - a->start >= a->extent ? -1 : 0;
    return a->start - b->start >= b->extent;
}

sim_region *sim_tree_add(void **tree, const sim_region *value) {
    sim_region *region = malloc(sizeof *region);
    if (region) *region = *value;
    if (region && tsearch(region, tree, by_range)) return region;
    free(region);
    return NULL;
}

void sim_tree_delete(void **tree, sim_region *region) {
    tdelete(region, tree, by_range);
    free(region);
}

sim_region *sim_tree_find(void *const *tree, uintptr_t start, size_t size) {
    sim_region **node = tfind(&(sim_region){.start = start, .extent = size}, tree, by_range);
    return node ? *node : NULL;
}

sim_region *sim_region_find(uintptr_t start, size_t size) {
    return sim_tree_find(&sim_regions, start, size);
}

static bool is_reachable(const sim_region *region, const sim_stream *stream, const sim_work *work,
                         bool is_written) {
    uint32_t device = sim_device_bit(stream->device);
    /* A copy between devices needs no peer access, only that the memory's own device has some. */
    if (work->kind == SIM_COPY)
        device |= region->device == sim_host() ? UINT32_MAX : sim_device_bit(region->device);
    if (region->kind == SIM_MAPPING)
        return (is_written ? region->writers : region->readers) & device;
    if (region->pool) return region->pool->is_managed || region->pool->accessible_by & device;
    uint32_t peers = region->kind == SIM_GRAPHS ? region->writers : region->device->peers;
    return region->device == sim_host() || (sim_device_bit(region->device) | peers) & device;
}

/* Work may span several mappings, but not several blocks. A graph's memory can be named in a
 * capture before it exists. */
static CUresult find_operand(const sim_stream *stream, const sim_work *work, sim_operand *operand) {
    uintptr_t start = operand->start;
    *operand = (sim_operand){.start = start};
    for (size_t covered = 0; start && covered < work->size;) {
        sim_region *region = sim_region_find(start + covered, 1);
        if (!region || (covered && region->kind != SIM_MAPPING)) return CUDA_ERROR_INVALID_VALUE;
        bool is_to_come = region->kind == SIM_GRAPHS && stream->capture;
        size_t size = is_to_come ? region->charged : region->size;
        if (region->kind != SIM_MAPPING && !size)
            sim_violation("use after free: work was queued on 0x%" PRIxPTR " after its release%s",
                          start,
                          region->kind == SIM_GRAPHS ? ", or before its graph's launch" : "");
        if (start + covered >= region->start + size ||
            !is_reachable(region, stream, work, operand == &work->target))
            return CUDA_ERROR_INVALID_VALUE;
        covered = region->start + size - start;
        if (region->kind == SIM_MAPPING) continue;
        if (covered < work->size) return CUDA_ERROR_INVALID_VALUE;
        if (region->kind != SIM_IMPORTED)
            *operand = (sim_operand){start, region, region->generation};
    }
    return CUDA_SUCCESS;
}

CUresult sim_memory_submit(sim_stream *stream, sim_work work) {
    SIM_TRY(find_operand(stream, &work, &work.target));
    SIM_TRY(find_operand(stream, &work, &work.source));
    if (!work.size) return CUDA_SUCCESS;
    return stream->capture ? sim_capture_add(stream, &work) : sim_submit(stream, &work);
}

static bool overlaps(const sim_operand *operand, size_t operand_size, uintptr_t start,
                     size_t size) {
    return operand->start && operand->start < start + size && start < operand->start + operand_size;
}

static bool touches(const sim_work *work, uintptr_t start, size_t size) {
    return (work->kind == SIM_FILL || work->kind == SIM_COPY) &&
           (overlaps(&work->target, work->size, start, size) ||
            overlaps(&work->source, work->size, start, size));
}

bool sim_memory_cancel(uintptr_t start, size_t size) {
    bool found = false;
    for (sim_stream *stream = sim_busy_streams(); stream; stream = stream->next_busy)
        for (sim_work *work = stream->first; work; work = work->next)
            if (touches(work, start, size)) {
                work->kind = SIM_NOTHING;
                found = true;
            }
    return found;
}

static bool overtakes_earlier_work(const sim_work *write) {
    for (sim_stream *stream = sim_busy_streams(); stream; stream = stream->next_busy)
        for (sim_work *work = stream->first; work && work->ticket < write->ticket;
             work = work->next)
            if (touches(work, write->target.start, write->size)) return true;
    return false;
}

static bool is_still_allocated(const sim_operand *operand) {
    if (!operand->block || operand->generation > operand->block->retired) return true;
    sim_violation("use after free: 0x%" PRIxPTR " was freed while another stream had work on it",
                  operand->start);
    return false;
}

static void fill(unsigned char *target, size_t size, uint32_t pattern) {
    if (pattern == (pattern & 0xff) * 0x01010101U) {
        memset(target, (int)(pattern & 0xff), size);
        return;
    }
    for (size_t i = 0; i < size; i++) target[i] = (unsigned char)(pattern >> (8 * (i % 4)));
}

void sim_memory_run(const sim_work *work) {
    if (!is_still_allocated(&work->target) || !is_still_allocated(&work->source)) return;
    if (work->target.start && overtakes_earlier_work(work))
        sim_violation("reuse with work pending: 0x%" PRIxPTR
                      " was written before another stream was done with it",
                      work->target.start);
    void *target = work->target.start ? (void *)work->target.start : work->host_target;
    if (work->kind == SIM_FILL) fill(target, work->size, work->pattern);
    else
        memmove(target, work->source.start ? (void *)work->source.start : work->host_source,
                work->size);
}

static CUresult submit_fill(CUdeviceptr start, uint32_t pattern, size_t width, size_t count,
                            CUstream handle) {
    SIM_CALL();
    sim_stream *stream;
    sim_work work = {
        .kind = SIM_FILL, .target.start = start, .size = width * count, .pattern = pattern};
    SIM_TRY(sim_stream_for_work(handle, &stream));
    if ((count && !start) || start % width || count > SIZE_MAX / width)
        return CUDA_ERROR_INVALID_VALUE;
    return sim_memory_submit(stream, work);
}

CUresult sim_fill_8(CUdeviceptr start, unsigned char value, size_t count, CUstream stream) {
    return submit_fill(start, value * 0x01010101U, sizeof value, count, stream);
}

CUresult sim_fill_16(CUdeviceptr start, unsigned short value, size_t count, CUstream stream) {
    return submit_fill(start, value * 0x00010001U, sizeof value, count, stream);
}

CUresult sim_fill_32(CUdeviceptr start, unsigned value, size_t count, CUstream stream) {
    return submit_fill(start, value, sizeof value, count, stream);
}

CUresult sim_host_register(void *ptr, size_t size, unsigned flags) {
    (void)flags;
    SIM_CALL();
    if (!sim_current_device()) return CUDA_ERROR_INVALID_CONTEXT;
    SIM_TRY(sim_capture_check_unsafe_call());
    if (!ptr || !size) return CUDA_ERROR_INVALID_VALUE;
    if (sim_tree_find(&registered, (uintptr_t)ptr, size))
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    return sim_tree_add(&registered, &(sim_region){.start = (uintptr_t)ptr, .extent = size})
               ? CUDA_SUCCESS
               : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult sim_host_unregister(void *ptr) {
    SIM_CALL();
    if (!sim_current_device()) return CUDA_ERROR_INVALID_CONTEXT;
    SIM_TRY(sim_capture_check_unsafe_call());
    sim_region *range = sim_tree_find(&registered, (uintptr_t)ptr, 1);
    if (!range) return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    if (range->start != (uintptr_t)ptr) return CUDA_ERROR_INVALID_VALUE;
    sim_wait_for_device(sim_current_device());
    sim_tree_delete(&registered, range);
    return CUDA_SUCCESS;
}

/* Pageable host memory is staged on the way in, and waited for on the way out. */
static CUresult submit_copy(sim_work work, CUstream handle) {
    uintptr_t host = (uintptr_t)(work.host_source ? work.host_source : work.host_target);
    const sim_region *pinned = host ? sim_tree_find(&registered, host, 1) : NULL;
    sim_stream *stream;
    work.kind = SIM_COPY;
    SIM_TRY(sim_stream_for_work(handle, &stream));
    if (work.size &&
        ((!work.target.start && !work.host_target) || (!work.source.start && !work.host_source)))
        return CUDA_ERROR_INVALID_VALUE;
    if (pinned)
        return work.size > pinned->start + pinned->extent - host ? CUDA_ERROR_INVALID_VALUE
                                                                 : sim_memory_submit(stream, work);
    if (work.host_source && work.size && !stream->capture) {
        work.staged = malloc(work.size);
        if (!work.staged) return CUDA_ERROR_OUT_OF_MEMORY;
        work.host_source = memcpy(work.staged, work.host_source, work.size);
    }
    CUresult result = sim_memory_submit(stream, work);
    if (result != CUDA_SUCCESS) free(work.staged);
    else if (work.host_target && !stream->capture) sim_wait_for(stream, sim_last_ticket());
    return result;
}

/* The copies that name a direction do not take a pinned pool's memory for the device's. */
static CUresult submit_directed_copy(sim_work work, CUstream handle) {
    SIM_CALL();
    for (int side = 0; side < 2; side++) {
        const sim_region *region = sim_region_find(side ? work.source.start : work.target.start, 1);
        if (region && region->pool && region->device == sim_host() && !region->is_managed)
            return CUDA_ERROR_INVALID_VALUE;
    }
    return submit_copy(work, handle);
}

CUresult sim_copy_to_device(CUdeviceptr target, const void *source, size_t size, CUstream handle) {
    return submit_directed_copy(
        (sim_work){.target.start = target, .host_source = source, .size = size}, handle);
}

CUresult sim_copy_to_host(void *target, CUdeviceptr source, size_t size, CUstream handle) {
    return submit_directed_copy(
        (sim_work){.host_target = target, .source.start = source, .size = size}, handle);
}

CUresult sim_copy_on_device(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream handle) {
    return submit_directed_copy(
        (sim_work){.target.start = target, .source.start = source, .size = size}, handle);
}

CUresult sim_copy(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream handle) {
    SIM_CALL();
    sim_work work = {.size = size};
    if (sim_region_find(target, 1)) work.target.start = target;
    else work.host_target = (void *)target;
    if (sim_region_find(source, 1)) work.source.start = source;
    else work.host_source = (void *)source;
    return submit_copy(work, handle);
}

/* A freed block still names its device, so that a use of it comes here and is reported. */
CUresult sim_pointer_get_attribute(void *value, CUpointer_attribute attribute, CUdeviceptr ptr) {
    SIM_CALL();
    const sim_region *region = sim_region_find(ptr, 1);
    if (!region) return CUDA_ERROR_INVALID_VALUE;
    bool is_on_host = region->device == sim_host() && !region->is_managed;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = sim_device_ordinal(region->device);
        break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = is_on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)value = region->is_managed; break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        if (!region->size) return CUDA_ERROR_INVALID_VALUE;
        *(uint64_t *)value = region->start + region->generation;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)value = region->size; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}
