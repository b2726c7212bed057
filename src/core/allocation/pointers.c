#include "core/allocation/pointers.h"

#include "core/allocation/raw_release.h"
#include "core/allocation/routing.h"
#include "core/lifetime/buffer.h"
#include "core/lifetime/front.h"
#include "core/lifetime/release.h"
#include "core/stream/deferred.h"

#include <inttypes.h>

static inline cumr_block *lock_entry(cumr_resource *mr, const cumr_holds *holds, uintptr_t ptr,
                                     cumr_shard **shard) {
    *shard = cumr_ledger_lock(&mr->ledger, ptr);
    cumr_block *block = cumr_shard_find_raw(*shard, ptr);
    if (block && block->held == holds) return block;
    cumr_shard_unlock(*shard);
    return NULL;
}

/* The same, once the pointer has been given a block in mr. */
CUMR_NOT_INLINE static cumr_block *lock_block(cumr_resource *mr, const cumr_holds *holds,
                                              uintptr_t ptr, cumr_shard **shard,
                                              cumr_status *status) {
    if (*status == CUMR_OK) *status = cumr_pointer_enter(mr, ptr);
    return lock_entry(mr, holds, ptr, shard);
}

/* The record is at level, unless an override has come or gone since the allocation. */
CUMR_WARM_PATH CUMR_NOT_INLINE static bool release_block(cumr_resource *mr, cumr_resource *level,
                                                         cumr_holds *holds, uintptr_t ptr,
                                                         const CUstream *stream,
                                                         cumr_status *status) {
    cumr_order order;
    cumr_shard *shard = NULL;
    if (stream) order = cumr_order_of_handle(*stream, mr->context);
    cumr_block *block = lock_entry(level, holds, ptr, &shard);
    if (!block) block = lock_block(level, holds, ptr, &shard, status);
    if (!block && level != mr) block = lock_block(level = mr, holds, ptr, &shard, status);
    if (CUMR_UNLIKELY(!block)) return false;
    *status = cumr_release_through(mr, level, shard, block, stream ? &order : NULL);
    return true;
}

/* For adaptors that must see the address before it can be reused. The pointer first becomes the
 * source's own, so that a second release of it is refused. */
CUMR_WARM_PATH CUMR_NOT_INLINE static bool
release_in_two_steps(cumr_resource *mr, cumr_resource *source, cumr_request *request,
                     const CUstream *stream, cumr_status *status) {
    cumr_order order;
    if (!source->ops->disown_raw(source, request, &source->holds, &order))
        return release_block(mr, source, request->held, request->ptr, stream, status);
    if (stream) order = cumr_order_of_handle(*stream, mr->context);
    order = cumr_order_copy(&order);
    request->order = &order;
    request->capture = CUMR_CAPTURE_UNKNOWN;
    cumr_tell_releasing(mr, source, request);
    cumr_holds *held = request->held;
    request->held = &source->holds;
    if (source->ops->release_raw(source, request, stream)) {
        request->capture = CUMR_CAPTURE_NONE;
        cumr_live_add(CUMR_LIVE_ALLOCATIONS, -1);
    } else {
        release_block(source, source, &source->holds, request->ptr, stream, status);
    }
    request->held = held;
    cumr_tell_outcome(mr, source, request, *status);
    cumr_order_drop(&order);
    return true;
}

static inline cumr_resource *level_of_record(cumr_resource *mr) {
    while (mr->may_pass_through && !cumr_resource_is_overridden(mr)) mr = mr->upstream;
    return mr;
}

/* For a pointer whose header is its record, with no deallocate override on the way. */
static inline bool release_header(cumr_resource *mr, cumr_resource *source, cumr_request *request,
                                  const CUstream *stream) {
    if (!source->ops->release_raw(source, request, stream)) return false;
    cumr_live_add(CUMR_LIVE_ALLOCATIONS, -1);
    cumr_tell_releasing(mr, source, request);
    cumr_tell_released(mr, source, request);
    return true;
}

/* A pointer that has passed an override may still have only a header. False if it has not, or if
 * the overrides need more. */
CUMR_WARM_PATH CUMR_NOT_INLINE static bool
release_past_script(cumr_resource *mr, cumr_resource *level, cumr_request *request,
                    bool needs_address, const CUstream *stream, cumr_status *status) {
    cumr_resource *scripted = NULL;
    for (;; level = level->upstream) {
        const cumr_hooks *hooks = cumr_resource_hooks_for(level, CUMR_OVERRIDES_DEALLOCATE);
        if (hooks && (scripted || !cumr_resource_releases_raw(level, hooks))) return false;
        if (hooks) scripted = level;
        if (!level->upstream) break;
    }
    if (scripted) return cumr_raw_release_run(mr, scripted, level, request, stream, status);
    return !needs_address && release_header(mr, level, request, stream);
}

static inline bool release_at(cumr_resource *mr, cumr_resource *level, cumr_holds *holds,
                              bool needs_address, uintptr_t ptr, const CUstream *stream,
                              cumr_status *status) {
    cumr_request request = {.ptr = ptr, .capture = CUMR_CAPTURE_NONE, .held = holds};
    if (level->reaches_headers && !cumr_deferred_concerns(stream ? *stream : NULL)) {
        if (level->upstream || cumr_resource_hooks_for(level, CUMR_OVERRIDES_DEALLOCATE)) {
            if (release_past_script(mr, level, &request, needs_address, stream, status))
                return true;
        } else if (needs_address) {
            return release_in_two_steps(mr, level, &request, stream, status);
        } else if (release_header(mr, level, &request, stream)) {
            return true;
        }
    }
    return release_block(mr, level, holds, ptr, stream, status);
}

/* Where the guess at the branch fails, the pointer is brought up to the router. */
CUMR_WARM_PATH CUMR_NOT_INLINE static bool release_routed(cumr_resource *mr, cumr_resource *router,
                                                          cumr_holds *holds, uintptr_t ptr,
                                                          const CUstream *stream,
                                                          cumr_status *status) {
    cumr_branch *branch = cumr_resource_is_overridden(router)
                              ? NULL
                              : cumr_route_of_pointer((cumr_router *)router, ptr);
    if (branch) {
        cumr_resource *target = branch->holds.resource;
        cumr_holds *held = branch->is_usual ? holds : &branch->holds;
        bool is_released =
            (branch->is_usual || branch->outer == holds) &&
            (mr == router && target == branch->source /* so there is no adaptor to tell */
                 ? release_at(target, target, held, false, ptr, stream, status)
                 : release_at(mr, level_of_record(target), held,
                              mr->needs_address || target->needs_address, ptr, stream, status));
        cumr_branch_leave(branch, is_released ? 2 : 1);
        if (is_released) return true;
    }
    return release_block(mr, router, holds, ptr, stream, status);
}

bool cumr_pointer_release(cumr_resource *mr, cumr_holds *holds, uintptr_t ptr,
                          const CUstream *stream, cumr_status *status) {
    cumr_resource *level = level_of_record(mr);
    return CUMR_UNLIKELY(level->is_router)
               ? release_routed(mr, level, holds, ptr, stream, status)
               : release_at(mr, level, holds, mr->needs_address, ptr, stream, status);
}

CUMR_NOT_INLINE static bool release_in_any(const cumr_front *front, uintptr_t ptr,
                                           const CUstream *stream, cumr_status *status) {
    bool found = false;
    for (cumr_generation *at = front->generations; at && !found; at = at->next) {
        if (!cumr_holds_enter(&at->holds)) continue;
        found = cumr_pointer_release(at->holds.resource, &at->holds, ptr, stream, status);
        cumr_holds_leave(&at->holds, found ? 2 : 1);
    }
    return found;
}

CUMR_SLOW_PATH static cumr_status refuse(uintptr_t ptr) {
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "ptr 0x%" PRIxPTR " is not out from this resource: a double free, or a "
                     "pointer that cumr_allocate did not return",
                     ptr);
}

static inline cumr_status deallocate(cumr_resource *mr, uintptr_t ptr, const CUstream *stream) {
    if (CUMR_UNLIKELY(!ptr || cumr_is_forked)) return CUMR_OK;
    cumr_status status = CUMR_OK;
    cumr_entry entry = {mr, &mr->holds};
    if (mr->ops == &cumr_front_ops) {
        cumr_generation *only = ((cumr_front *)mr)->only;
        entry = only ? (cumr_entry){only->holds.resource, &only->holds} : (cumr_entry){0};
    }
    if (!entry.mr) {
        if (release_in_any((cumr_front *)mr, ptr, stream, &status)) return status;
    } else if (cumr_pointer_release(entry.mr, entry.holds, ptr, stream, &status)) {
        return cumr_resource_leave(&entry, status);
    }
    return status != CUMR_OK ? status : refuse(ptr);
}

CUMR_WARM_PATH cumr_status cumr_deallocate(cumr_resource *mr, void *ptr) {
    CUMR_REQUIRE(mr);
    return deallocate(mr, (uintptr_t)ptr, NULL);
}

CUMR_WARM_PATH cumr_status cumr_deallocate_on(cumr_resource *mr, void *ptr,
                                              cumr_cuda_stream stream) {
    CUMR_REQUIRE(mr);
    return deallocate(mr, (uintptr_t)ptr, &stream);
}

cumr_status cumr_pointer_find(cumr_resource *mr, uintptr_t ptr, cumr_entry *entry,
                              cumr_block **block) {
    cumr_status status = CUMR_OK;
    cumr_generation *at = cumr_generations_of(mr);
    for (cumr_holds *holds = at ? &at->holds : &mr->holds; holds && status == CUMR_OK;
         holds = at && (at = at->next) ? &at->holds : NULL) {
        cumr_shard *shard;
        if (!cumr_holds_enter(holds)) continue;
        *entry = (cumr_entry){holds->resource, holds};
        *block = lock_block(entry->mr, holds, ptr, &shard, &status);
        if (*block) cumr_shard_unlock(shard);
        if (*block) return CUMR_OK;
        cumr_holds_leave(holds, 1);
    }
    return status != CUMR_OK ? status : refuse(ptr);
}

cumr_status cumr_record_stream(cumr_resource *mr, void *ptr, cumr_cuda_stream stream) {
    CUMR_REQUIRE(mr);
    CUMR_REFUSE_IF_FORKED();
    cumr_entry entry;
    cumr_block *block;
    if (!ptr) return CUMR_OK;
    CUMR_TRY(cumr_pointer_find(mr, (uintptr_t)ptr, &entry, &block));
    cumr_order order = cumr_order_of_handle(stream, entry.mr->context);
    return cumr_resource_leave(&entry, cumr_block_record(entry.mr, block, &order));
}
