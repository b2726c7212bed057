/* The way in. At each level of a stack a request goes to the allocate override if there is one,
 * else through the adaptor's callbacks to its upstream, or at the bottom to the source. It comes
 * out as a buffer or as a C caller's pointer.
 *
 * NOLINTBEGIN(misc-no-recursion): a stack has at most CUMR_MOST_ADAPTORS */
#include "core/allocation/allocate.h"
#include "core/allocation/failure.h"
#include "core/allocation/handover.h"
#include "core/allocation/neighbours.h"
#include "core/allocation/pointers.h"
#include "core/allocation/serve.h"
#include "core/lifetime/buffer.h"
#include "core/lifetime/front.h"
#include "core/lifetime/release.h"
#include "core/stream/deferred.h"
#include "core/stream/stream_tags.h"

#include <inttypes.h>
#include <stdlib.h>

/* A new block that is in the ledger, or a buffer that a script gave. With neither, the script has
 * served the request's pointer. */
typedef struct {
    cumr_block *block;
    cumr_buffer *buffer;
} product;

CUMR_NOT_INLINE cumr_status cumr_serve_check_scripted(const cumr_resource *mr, const char *method,
                                                      cumr_buffer *buffer, size_t size) {
    cumr_status status = CUMR_OK;
    if (buffer->size < size)
        status = CUMR_FAIL(CUMR_ERROR_SCRIPT,
                           "%s returned a Buffer that is too small: %zu bytes for a request of %zu",
                           method, buffer->size, size);
    else if (mr->access & ~buffer->access & CUMR_DEVICE_ACCESSIBLE)
        status = CUMR_FAIL(CUMR_ERROR_SCRIPT,
                           "%s returned a Buffer that the resource's device cannot reach", method);
    else if (buffer->access & CUMR_DEVICE_ACCESSIBLE && buffer->ptr % CUMR_ALIGNMENT)
        status = CUMR_FAIL(CUMR_ERROR_SCRIPT,
                           "%s returned device memory at 0x%" PRIxPTR
                           ", which is not aligned to %d bytes",
                           method, buffer->ptr, CUMR_ALIGNMENT);
    return status == CUMR_OK ? CUMR_OK : cumr_buffer_drop_after(buffer, status);
}

CUMR_NOT_INLINE static cumr_status adopt_from_upstream(cumr_resource *mr, cumr_request *request,
                                                       cumr_block *block) {
    cumr_buffer *inner;
    CUMR_TRY(
        mr->has_upstream_handle
            ? cumr_allocate_held_buffer(mr->upstream, request->size, request->order, &inner)
            : cumr_allocate_buffer(mr->upstream, request->size, request->order, false, &inner));
    return cumr_serve_adopt(request, block, inner);
}

/* Upstream has failed, or has served memory that the adaptor then refused. */
CUMR_SLOW_PATH static cumr_status undo(cumr_resource *mr, cumr_request *request, cumr_block *block,
                                       cumr_status failure, bool is_served) {
    cumr_saved_error error;
    cumr_status status = CUMR_OK;
    cumr_error_save(&error, failure);
    if (is_served && block) status = cumr_buffer_drop(block->backing, request->order, true);
    else if (is_served)
        cumr_pointer_release(mr->upstream, request->held, request->ptr, NULL, &status);
    cumr_report_release(status);
    request->ptr = request->page_bytes = 0;
    if (mr->ops->on.failed) mr->ops->on.failed(mr, request);
    return cumr_error_restore(&error);
}

static inline cumr_status admit(cumr_resource *mr, cumr_request *request) {
    CUMR_ASSERT_NO_LOCK();
    return mr->ops->on.admit ? mr->ops->on.admit(mr, request) : CUMR_OK;
}

/* Tells an adaptor what upstream made of a request that it admitted. */
static inline cumr_status answer(cumr_resource *mr, cumr_request *request, cumr_block *block,
                                 cumr_status status) {
    bool is_served = status == CUMR_OK;
    if (is_served && mr->ops->on.allocated) status = mr->ops->on.allocated(mr, request);
    return CUMR_UNLIKELY(status != CUMR_OK) ? undo(mr, request, block, status, is_served) : CUMR_OK;
}

cumr_status cumr_serve_once(cumr_resource *mr, cumr_request *request, cumr_block *block) {
    if (block && !mr->upstream) return mr->ops->allocate(mr, block, request->order);
    if (CUMR_UNLIKELY(mr->is_router)) return cumr_serve_routed(mr, request, block);
    CUMR_TRY(admit(mr, request));
    return answer(mr, request, block,
                  block ? adopt_from_upstream(mr, request, block)
                        : cumr_serve_pointer(mr->upstream, request));
}

CUMR_NOT_INLINE cumr_status cumr_serve_enter_adopted(cumr_resource *mr, cumr_block *block) {
    cumr_status status = cumr_block_enter_unique(mr, block);
    if (status == CUMR_OK) return CUMR_OK;
    CUMR_KEEPING_ERROR(cumr_report_release(cumr_block_drop_backing(mr, block)));
    cumr_order_drop(&block->order);
    free(block);
    return status;
}

static inline cumr_status produce_base(cumr_resource *mr, cumr_request *request, product *made) {
    cumr_block *block = cumr_serve_new_block(request);
    if (CUMR_UNLIKELY(!block)) return CUMR_NO_HOST_MEMORY();
    uint16_t injected_faults = cumr_thread_state.injected_faults;
    cumr_status status = cumr_serve_once(mr, request, block);
    if (CUMR_UNLIKELY(status != CUMR_OK))
        status = cumr_serve_again(mr, request, block, status, injected_faults, &made->buffer);
    if (CUMR_UNLIKELY(status != CUMR_OK || made->buffer)) {
        free(block);
        return status;
    }
    block->order = cumr_order_copy(request->order);
    made->block = block;
    if (block->kind != CUMR_BLOCK_NATIVE) return cumr_serve_enter_adopted(mr, block);
    cumr_live_add(CUMR_LIVE_ALLOCATIONS, 1);
    cumr_ledger_add(&mr->ledger, block);
    return CUMR_OK;
}

static inline cumr_status produce(cumr_resource *mr, cumr_request *request, bool is_base,
                                  product *made) {
    *made = (product){0};
    cumr_hooks *hooks = is_base ? NULL : cumr_resource_hooks_for(mr, CUMR_OVERRIDES_ALLOCATE);
    if (hooks) {
        CUMR_ASSERT_NO_LOCK();
        request->ptr = 0;
        cumr_status status = hooks->functions->allocate(hooks, request, &made->buffer);
        if (CUMR_UNLIKELY(status != CUMR_OK)) return cumr_serve_give_up(mr, status);
        if (made->buffer)
            return cumr_serve_check_scripted(mr, "allocate", made->buffer, request->size);
        if (request->ptr) return CUMR_OK;
    }
    return produce_base(mr, request, made);
}

static inline cumr_status begin(cumr_request *request, size_t size, const cumr_order *order,
                                cumr_holds *held) {
    if (CUMR_UNLIKELY(size > CUMR_MAX_SIZE))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "size %zu is too large; was it a negative number?", size);
    cumr_deferred_poll(order);
    *request =
        (cumr_request){.size = size, .tag = cumr_tag_for(order), .order = order, .held = held};
    return CUMR_OK;
}

static cumr_status allocate_buffer(cumr_resource *mr, size_t size, const cumr_order *requested,
                                   bool is_base, bool is_held, cumr_buffer **made) {
    cumr_order order = cumr_order_within(requested, mr->context);
    cumr_request request;
    CUMR_TRY(begin(&request, size, &order, NULL));
    cumr_buffer *buffer = cumr_buffer_new();
    if (!buffer) return CUMR_ERROR_OUT_OF_MEMORY;
    product result = {0};
    cumr_status status = size ? produce(mr, &request, is_base, &result) : CUMR_OK;
    if (status != CUMR_OK || result.buffer) {
        free(buffer);
        if (status == CUMR_OK) *made = result.buffer;
        return status;
    }
    if (result.block) {
        cumr_buffer_own(buffer, mr, result.block, is_held);
    } else {
        buffer->context = mr->context;
        buffer->access = mr->access & CUMR_ALL_ACCESS;
        buffer->order = cumr_order_copy(&order);
    }
    *made = buffer;
    return CUMR_OK;
}

CUMR_WARM_PATH cumr_status cumr_allocate_buffer(cumr_resource *mr, size_t size,
                                                const cumr_order *order, bool is_base,
                                                cumr_buffer **buffer) {
    CUMR_REFUSE_IF_FORKED();
    return allocate_buffer(mr, size, order, is_base, false, buffer);
}

CUMR_SLOW_PATH bool cumr_allocate_again(cumr_wait *wait, cumr_status status, cumr_resource *mr,
                                        size_t size, const cumr_order *order) {
    int device = cumr_device_of_memory(mr);
    if (cumr_wait_for_room(wait, status, device, size)) return true;
    if (!cumr_wait_is_outermost(wait)) return false;
    cumr_order own = cumr_order_within(order, mr->context);
    cumr_explain_failure(status, mr, device, size, &own);
    return false;
}

static cumr_status allocate_entered(const cumr_entry *entry, size_t size, const cumr_order *order,
                                    bool is_nested, cumr_buffer **made) {
    cumr_wait wait = cumr_wait_begin();
    cumr_status status;
    wait.is_nested = is_nested;
    do status = allocate_buffer(entry->mr, size, order, false, true, made);
    while (CUMR_UNLIKELY(status != CUMR_OK) &&
           cumr_allocate_again(&wait, status, entry->mr, size, order));
    if (status != CUMR_OK) {
        cumr_holds_leave(entry->holds, 1);
        return status;
    }
    cumr_buffer *buffer = *made;
    buffer->held = entry->holds;
    if (!buffer->is_order_set) {
        /* Whichever stream a script allocated on, the caller's work goes on the caller's. */
        cumr_order own = cumr_order_within(order, buffer->context);
        cumr_order_assign(&buffer->order, &own);
    }
    return CUMR_OK;
}

cumr_status cumr_allocate_held_buffer(cumr_resource *mr, size_t size, const cumr_order *order,
                                      cumr_buffer **buffer) {
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter(mr, &entry));
    return allocate_entered(&entry, size, order, true, buffer);
}

cumr_status cumr_buffer_allocate(cumr_resource *mr, size_t size, cumr_cuda_stream stream,
                                 cumr_buffer **buffer) {
    CUMR_REQUIRE_RESULT(buffer);
    CUMR_REQUIRE(mr);
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter(mr, &entry));
    cumr_order order = cumr_order_of_handle(stream, entry.mr->context);
    return allocate_entered(&entry, size, &order, false, buffer);
}

static cumr_order order_for_caller(const cumr_buffer *buffer, const cumr_order *order) {
    return buffer->is_order_set ? buffer->order : cumr_order_within(order, buffer->context);
}

/* A buffer that is nothing but one of mr's blocks passes that block on, and ends. Adaptors above mr
 * will take the size, the tag and the pages from it, so those must be the request's. */
static bool pass_block_on(cumr_resource *mr, cumr_buffer *buffer, const cumr_request *request) {
    if (buffer->resource != mr || buffer->references != 1 || buffer->parent ||
        buffer->attachments || buffer->users || buffer->ptr != request->ptr)
        return false;
    cumr_block *block = buffer->block;
    if (cumr_callers_holds(request->held)->resource != mr &&
        (cumr_block_requested(block) != request->size || block->tag != request->tag ||
         cumr_block_page_bytes(block) != request->page_bytes))
        return false;
    cumr_order own = order_for_caller(buffer, request->order);
    cumr_order_assign(&block->order, &own);
    cumr_shard *shard = cumr_ledger_lock(&mr->ledger, block->ptr);
    bool is_free = !cumr_shard_find_raw(shard, block->ptr);
    if (is_free) block->held = request->held;
    cumr_shard_unlock(shard);
    if (is_free) cumr_buffer_discard(buffer);
    return is_free;
}

/* Hands out an address within a buffer as the request's pointer. It consumes the buffer. */
CUMR_NOT_INLINE static cumr_status route(cumr_resource *mr, cumr_request *request,
                                         cumr_buffer *buffer, size_t offset) {
    request->ptr = buffer->ptr + offset;
    request->page_bytes = cumr_buffer_page_bytes(buffer);
    if (pass_block_on(mr, buffer, request)) return CUMR_OK;
    cumr_block *note = malloc(sizeof *note);
    if (!note) return cumr_buffer_drop_after(buffer, CUMR_NO_HOST_MEMORY());
    cumr_order own = order_for_caller(buffer, request->order);
    *note = (cumr_block){.ptr = request->ptr,
                         .held = request->held,
                         .kind = CUMR_BLOCK_ROUTED,
                         .tag = request->tag,
                         .size = request->size,
                         .order = cumr_order_copy(&own),
                         .backing = buffer};
    if (cumr_serve_enter_adopted(mr, note) == CUMR_OK) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_SCRIPT,
                     "the script returned 0x%" PRIxPTR ", which an earlier caller still has",
                     request->ptr);
}

CUMR_WARM_PATH CUMR_NOT_INLINE static cumr_status
serve_from_ledger(cumr_resource *mr, cumr_request *request, bool is_base) {
    product made;
    CUMR_TRY(produce(mr, request, is_base, &made));
    if (made.block) request->ptr = made.block->ptr;
    return made.buffer ? route(mr, request, made.buffer, 0) : CUMR_OK;
}

static inline cumr_status serve_from_header(cumr_resource *mr, cumr_request *request,
                                            bool is_base) {
    if (!mr->ops->allocate_raw(mr, request)) return serve_from_ledger(mr, request, is_base);
    cumr_live_add(CUMR_LIVE_ALLOCATIONS, 1);
    return CUMR_OK;
}

CUMR_SLOW_PATH static cumr_status pass_again(cumr_resource *mr, cumr_request *request,
                                             cumr_status status, uint16_t injected_faults) {
    cumr_buffer *substitute = NULL;
    CUMR_TRY(cumr_serve_again(mr, request, NULL, status, injected_faults, &substitute));
    return substitute ? route(mr, request, substitute, 0) : CUMR_OK;
}

/* At the level that keeps the pointer's one record: see pointers.h. */
static inline cumr_status serve_with_record(cumr_resource *mr, cumr_request *request) {
    if (cumr_resource_stops_pointers(mr)) return serve_from_ledger(mr, request, false);
    if (mr->ops->allocate_raw) return serve_from_header(mr, request, false);
    if (!mr->is_router) return serve_from_ledger(mr, request, false);
    uint16_t injected_faults = cumr_thread_state.injected_faults;
    cumr_status status = cumr_serve_routed(mr, request, NULL);
    return status == CUMR_OK ? CUMR_OK : pass_again(mr, request, status, injected_faults);
}

/* Down through the adaptors that admit the request, and up again. Each retries a failure. */
CUMR_WARM_PATH CUMR_NOT_INLINE static cumr_status pass_through(cumr_resource *mr,
                                                               cumr_request *request) {
    cumr_resource *passed[CUMR_MOST_ADAPTORS], **end = passed;
    uint16_t injected_faults = cumr_thread_state.injected_faults;
    cumr_status status;
    while ((status = admit(mr, request)) == CUMR_OK) {
        *end++ = mr;
        mr = mr->upstream;
        if (!cumr_resource_passes_through(mr)) break;
    }
    status = CUMR_UNLIKELY(status != CUMR_OK) ? pass_again(mr, request, status, injected_faults)
                                              : serve_with_record(mr, request);
    while (end != passed) {
        status = answer(*--end, request, NULL, status);
        if (CUMR_UNLIKELY(status != CUMR_OK))
            status = pass_again(*end, request, status, injected_faults);
    }
    return status;
}

cumr_status cumr_serve_pointer(cumr_resource *mr, cumr_request *request) {
    return cumr_resource_passes_through(mr) ? pass_through(mr, request)
                                            : serve_with_record(mr, request);
}

CUMR_WARM_PATH cumr_status cumr_allocate_base_pointer(cumr_resource *mr, cumr_request *request) {
    if (!mr->reaches_headers) return serve_from_ledger(mr, request, true);
    return mr->upstream ? pass_through(mr, request) : serve_from_header(mr, request, true);
}

static inline cumr_status allocate_raw(const cumr_entry *entry, size_t size, CUstream stream,
                                       void **ptr) {
    cumr_order order = cumr_order_of_handle(stream, entry->mr->context);
    cumr_request request;
    CUMR_TRY(begin(&request, size, &order, entry->holds));
    CUMR_TRY(cumr_serve_pointer(entry->mr, &request));
    *ptr = (void *)request.ptr;
    return CUMR_OK;
}

static cumr_status allocate_padded(const cumr_entry *entry, size_t size, size_t alignment,
                                   CUstream stream, void **ptr) {
    cumr_order order = cumr_order_of_handle(stream, entry->mr->context);
    cumr_request request = {.size = size, .order = &order, .held = entry->holds};
    cumr_buffer *buffer;
    size_t padded = size <= CUMR_MAX_SIZE ? size + (alignment - 1) : size;
    CUMR_TRY(allocate_buffer(entry->mr, padded, &order, false, true, &buffer));
    CUMR_TRY(route(entry->mr, &request, buffer, -buffer->ptr & (alignment - 1)));
    *ptr = (void *)request.ptr;
    return CUMR_OK;
}

static cumr_status allocate_aligned(const cumr_entry *entry, size_t size, size_t alignment,
                                    CUstream stream, void **ptr) {
    size_t assured = entry->mr->access & CUMR_DEVICE_ACCESSIBLE ? CUMR_ALIGNMENT : 1;
    return alignment <= assured ? allocate_raw(entry, size, stream, ptr)
                                : allocate_padded(entry, size, alignment, stream, ptr);
}

/* After a first try that has failed. The hold ends unless a later one succeeds. */
CUMR_SLOW_PATH static cumr_status persist(cumr_entry entry, size_t size, size_t alignment,
                                          CUstream stream, void **ptr, cumr_status status,
                                          uint16_t refusals) {
    cumr_wait wait = cumr_wait_since(refusals);
    cumr_order order = cumr_order_of_handle(stream, entry.mr->context);
    while (status != CUMR_OK && cumr_allocate_again(&wait, status, entry.mr, size, &order))
        status = allocate_aligned(&entry, size, alignment, stream, ptr);
    if (status != CUMR_OK) cumr_holds_leave(entry.holds, 1);
    return status;
}

/* The hold that it enters with passes to the pointer. */
CUMR_WARM_PATH cumr_status cumr_allocate(cumr_resource *mr, size_t size, cumr_cuda_stream stream,
                                         void **ptr) {
    CUMR_REQUIRE_RESULT(ptr);
    CUMR_REQUIRE(mr);
    if (CUMR_UNLIKELY(!size)) return CUMR_OK;
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter(mr, &entry));
    uint16_t refusals = cumr_thread_state.group_refusals;
    cumr_status status = allocate_raw(&entry, size, stream, ptr);
    return CUMR_UNLIKELY(status != CUMR_OK) ? persist(entry, size, 1, stream, ptr, status, refusals)
                                            : CUMR_OK;
}

cumr_status cumr_allocate_aligned(cumr_resource *mr, size_t size, size_t alignment,
                                  cumr_cuda_stream stream, void **ptr) {
    CUMR_REQUIRE_RESULT(ptr);
    CUMR_REQUIRE(mr);
    if (!alignment || alignment & (alignment - 1))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "alignment %zu is not a power of two",
                         alignment);
    if (!size) return CUMR_OK;
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter(mr, &entry));
    uint16_t refusals = cumr_thread_state.group_refusals;
    cumr_status status = allocate_aligned(&entry, size, alignment, stream, ptr);
    return status != CUMR_OK ? persist(entry, size, alignment, stream, ptr, status, refusals)
                             : CUMR_OK;
}

/* NOLINTEND(misc-no-recursion) */
