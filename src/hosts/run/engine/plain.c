/* Plain, pitched and managed memory, and the frees of every kind of pointer.
 *
 * The driver puts small blocks together in pages, and a page is taken while any block in it lives.
 * So a block is charged for the pages that it is the first to touch. */
#include "hosts/run/engine/engine.h"

#include <pthread.h>

enum { USUAL_PITCH_UNIT = 512 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static run_table
    shared_pages; /* by their last byte; the size counts the blocks that begin or end there */

/* The pages that a block has to itself, and the keys of the one or two at its ends. */
typedef struct {
    size_t inner_bytes, end_count;
    uintptr_t ends[2];
} pages;

static pages pages_of(const run_block *block) {
    uintptr_t first = block->key | (RUN_PAGE - 1),
              last = (block->key + block->size - 1) | (RUN_PAGE - 1);
    return (pages){
        first == last ? 0 : last - first - RUN_PAGE, first == last ? 1 : 2, {first, last}};
}

/* Under the lock. Gives the bytes of the pages that are left empty. */
static size_t leave(const uintptr_t *ends, size_t count) {
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        run_block *page = run_table_find(&shared_pages, ends[i]);
        if (--page->size) continue;
        run_table_remove(&shared_pages, page);
        bytes += RUN_PAGE;
    }
    return bytes;
}

static CUresult charge_pages(const run_block *block, size_t precharged) {
    pages touched = pages_of(block);
    size_t bytes = touched.inner_bytes, joined = 0;
    pthread_mutex_lock(&lock);
    for (run_block *page;
         joined < touched.end_count && (page = run_table_add(&shared_pages, touched.ends[joined]));
         joined++)
        if (page->size++ == 0) bytes += RUN_PAGE;
    CUresult result = joined == touched.end_count
                          ? run_settle(block->device, precharged, bytes)
                          : run_abandon(block->device, precharged, CUDA_ERROR_OUT_OF_MEMORY);
    if (result != CUDA_SUCCESS) leave(touched.ends, joined);
    pthread_mutex_unlock(&lock);
    return result;
}

void run_refund(const run_block *block) {
    if (block->kind == RUN_LEFT_BY_POOL) run_leave_destroyed_pool(block);
    if (block->kind & (RUN_POOLED | RUN_LEFT_BY_POOL | RUN_SERVED)) return;
    if (block->kind != RUN_PLAIN) {
        cumr_footprint_refund(block->device, CUMR_LARGE, block->size);
        return;
    }
    pages touched = pages_of(block);
    pthread_mutex_lock(&lock);
    cumr_footprint_refund(block->device, CUMR_LARGE,
                          touched.inner_bytes + leave(touched.ends, touched.end_count));
    pthread_mutex_unlock(&lock);
}

/* What the driver said to a request that had this precharge. A block that does not fit is freed. */
static CUresult finish(run_place place, size_t precharged, CUresult result, CUdeviceptr *ptr,
                       size_t size) {
    if (result != CUDA_SUCCESS || !*ptr) return run_abandon(place.device, precharged, result);
    run_block block = {*ptr, size, .context = place.context, .device = place.device,
                       .kind = RUN_PLAIN};
    result = charge_pages(&block, precharged);
    if (result == CUDA_SUCCESS && run_ledger_add(block, NULL)) return CUDA_SUCCESS;
    RUN_RELAXED(run_driver.free(*ptr));
    if (result == CUDA_SUCCESS) run_refund(&block);
    *ptr = 0;
    return CUDA_ERROR_OUT_OF_MEMORY;
}

/* Whether the rest of a block needs a page of its own shows only in its address. */
static size_t whole_pages(size_t size) {
    return size / RUN_PAGE * RUN_PAGE;
}

static CUresult try_plain(run_place place, CUdeviceptr *ptr, size_t size, const unsigned *managed) {
    CUresult result = run_precharge(place.device, whole_pages(size));
    if (result != CUDA_SUCCESS) return result;
    result =
        managed ? run_driver.allocate_managed(ptr, size, *managed) : run_driver.allocate(ptr, size);
    return finish(place, whole_pages(size), result, ptr, size);
}

static CUresult allocate(CUdeviceptr *ptr, size_t size) {
    run_place place;
    CUresult result;
    if (!ptr || !size || !run_current_place(&place)) return run_driver.allocate(ptr, size);
    if (run_job.policy && run_serve(place, size, ptr, &result)) return result;
    return RUN_ALLOCATE(place.device, size, NULL, try_plain(place, ptr, size, NULL));
}

static CUresult allocate_managed(CUdeviceptr *ptr, size_t size, unsigned flags) {
    run_place place;
    if (!ptr || !size || !run_current_place(&place))
        return run_driver.allocate_managed(ptr, size, flags);
    return RUN_ALLOCATE(place.device, size, NULL, try_plain(place, ptr, size, &flags));
}

static CUresult try_pitch(run_place place, size_t guess, CUdeviceptr *ptr, size_t *pitch,
                          size_t width, size_t height, unsigned element) {
    CUresult result = run_precharge(place.device, whole_pages(guess));
    if (result != CUDA_SUCCESS) return result;
    result = run_driver.allocate_pitch(ptr, pitch, width, height, element);
    return finish(place, whole_pages(guess), result, ptr,
                  result == CUDA_SUCCESS ? *pitch * height : 0);
}

static CUresult allocate_pitch(CUdeviceptr *ptr, size_t *pitch, size_t width, size_t height,
                               unsigned element) {
    run_place place;
    size_t guess;
    if (!ptr || !pitch || !width || !height || !run_current_place(&place) ||
        __builtin_mul_overflow(run_round_up(width, USUAL_PITCH_UNIT), height, &guess))
        return run_driver.allocate_pitch(ptr, pitch, width, height, element);
    return RUN_ALLOCATE(place.device, guess, NULL,
                        try_pitch(place, guess, ptr, pitch, width, height, element));
}

static CUresult end_free(const run_block *block, CUstream stream, CUresult result) {
    if (CUMR_UNLIKELY(result != CUDA_SUCCESS)) run_ledger_add(*block, stream);
    else run_refund(block);
    return result;
}

/* A pointer that is not in the ledger is a graph's, another process's or a mistake. */
static CUresult free_now(CUdeviceptr ptr) {
    run_block block;
    if (!run_ledger_take(ptr, RUN_POINTERS, NULL, &block)) return run_driver.free(ptr);
    return end_free(&block, NULL,
                    block.kind == RUN_SERVED ? run_free_served(&block) : run_driver.free(ptr));
}

static CUresult free_async(CUdeviceptr ptr, CUstream stream) {
    run_block block;
    if (!run_ledger_take(ptr, RUN_POINTERS, stream, &block))
        return run_driver.free_async(ptr, stream);
    if (block.kind == RUN_SERVED)
        return end_free(&block, stream, run_free_served_async(&block, stream));
    if (block.kind != RUN_PLAIN)
        return end_free(&block, stream, run_driver.free_async(ptr, stream));
    CUresult result = run_free_lingering(&block, stream);
    return result == CUDA_SUCCESS ? result : end_free(&block, stream, result);
}

void run_add_plain_calls(run_calls *calls) {
    calls->allocate = allocate;
    calls->allocate_managed = allocate_managed;
    calls->allocate_pitch = allocate_pitch;
    calls->free = free_now;
    calls->free_async = free_async;
}
