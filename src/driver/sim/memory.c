/* The simulated address space, and the fills and copies that it checks against it. */
#include "driver/sim/sim.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

static void *regions;

/* Ranges that overlap compare equal. */
static int by_range(const void *left, const void *right) {
    const sim_region *a = left, *b = right;
    if (a->start < b->start) return b->start - a->start >= a->extent ? -1 : 0;
    return a->start - b->start >= b->extent;
}

bool sim_region_add(sim_region *region) {
    return tsearch(region, &regions, by_range) != NULL;
}

void sim_region_remove(sim_region *region) {
    tdelete(region, &regions, by_range);
}

sim_region *sim_region_find(uintptr_t start, size_t size) {
    sim_region **node = tfind(&(sim_region){.start = start, .extent = size}, &regions, by_range);
    return node ? *node : NULL;
}

/* Work may span several mappings, but not several pool blocks. */
static CUresult find_operand(CUdeviceptr start, size_t size, sim_operand *operand) {
    *operand = (sim_operand){.start = start};
    for (size_t covered = 0; covered < size;) {
        sim_region *region = sim_region_find(start + covered, 1);
        if (!region || (covered && !region->physical)) return CUDA_ERROR_INVALID_VALUE;
        if (!region->physical && !region->size)
            sim_violation("use after free: work was queued on 0x%llx after its release", start);
        if (start + covered >= region->start + region->size) return CUDA_ERROR_INVALID_VALUE;
        covered = region->start + region->size - start;
        if (region->physical) continue;
        operand->block = region;
        operand->generation = region->generation;
        if (covered < size) return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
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
    else memmove(target, work->staged ? work->staged : (void *)work->source.start, work->size);
}

static CUresult submit_fill(CUdeviceptr start, uint32_t pattern, size_t width, size_t count,
                            CUstream handle) {
    SIM_CALL();
    sim_stream *stream;
    sim_work work = {.kind = SIM_FILL, .size = width * count, .pattern = pattern};
    SIM_TRY(sim_stream_for_work(handle, &stream));
    if (start % width || count > SIZE_MAX / width) return CUDA_ERROR_INVALID_VALUE;
    SIM_TRY(find_operand(start, work.size, &work.target));
    return stream->capture || !count ? CUDA_SUCCESS : sim_submit(stream, &work);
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

/* Host memory counts as pageable: it is staged on the way in, and waited for on the way out. */
CUresult sim_copy_to_device(CUdeviceptr target, const void *source, size_t size, CUstream handle) {
    SIM_CALL();
    sim_stream *stream;
    sim_work work = {.kind = SIM_COPY, .size = size};
    SIM_TRY(sim_stream_for_work(handle, &stream));
    SIM_TRY(find_operand(target, size, &work.target));
    if (stream->capture || !size) return CUDA_SUCCESS;
    work.staged = malloc(size);
    if (!work.staged) return CUDA_ERROR_OUT_OF_MEMORY;
    memcpy(work.staged, source, size);
    CUresult result = sim_submit(stream, &work);
    if (result != CUDA_SUCCESS) free(work.staged);
    return result;
}

CUresult sim_copy_to_host(void *target, CUdeviceptr source, size_t size, CUstream handle) {
    SIM_CALL();
    sim_stream *stream;
    sim_work work = {.kind = SIM_COPY, .size = size, .host_target = target};
    SIM_TRY(sim_stream_for_work(handle, &stream));
    SIM_TRY(find_operand(source, size, &work.source));
    if (stream->capture || !size) return CUDA_SUCCESS;
    SIM_TRY(sim_submit(stream, &work));
    sim_wait_for(stream, sim_last_ticket());
    return CUDA_SUCCESS;
}

CUresult sim_copy_on_device(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream handle) {
    SIM_CALL();
    sim_stream *stream;
    sim_work work = {.kind = SIM_COPY, .size = size};
    SIM_TRY(sim_stream_for_work(handle, &stream));
    SIM_TRY(find_operand(target, size, &work.target));
    SIM_TRY(find_operand(source, size, &work.source));
    return stream->capture || !size ? CUDA_SUCCESS : sim_submit(stream, &work);
}

/* A freed pool block still names its device, so that a use of it comes here and is reported. */
CUresult sim_pointer_get_attribute(void *value, CUpointer_attribute attribute, CUdeviceptr ptr) {
    SIM_CALL();
    const sim_region *region = sim_region_find(ptr, 1);
    if (!region || attribute != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        return CUDA_ERROR_INVALID_VALUE;
    *(int *)value = sim_device_ordinal(region->device);
    return CUDA_SUCCESS;
}
