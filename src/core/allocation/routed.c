/* Serving a request at a router, once its branch is chosen. */
#include "core/allocation/allocate.h"
#include "core/allocation/routing.h"
#include "core/allocation/serve.h"

enum { MOST_ROUTED_DEPTH = 2 * CUMR_MOST_ADAPTORS };

/* Routers can stand behind one another, so the depth of each stack alone is no bound. */
static cumr_status adopt_from_branch(cumr_resource *mr, cumr_resource *target,
                                     cumr_request *request, cumr_block *block) {
    uint16_t depth = cumr_thread_state.routed_depth;
    cumr_buffer *inner;
    if (depth > MOST_ROUTED_DEPTH)
        return CUMR_FAIL(CUMR_ERROR_SCRIPT, "the routes lead through more than %d adaptors",
                         MOST_ROUTED_DEPTH);
    cumr_thread_state.routed_depth = (uint16_t)(depth + target->depth + 1);
    cumr_status status = cumr_allocate_buffer(target, request->size, request->order, false, &inner);
    cumr_thread_state.routed_depth = depth;
    CUMR_TRY(status);
    CUMR_TRY(cumr_serve_check_scripted(mr, "the resource that route chose", inner, request->size));
    return cumr_serve_adopt(request, block, inner);
}

/* With no block, the pointer gets one here. */
CUMR_NOT_INLINE static cumr_status record_in_router(cumr_branch *branch, cumr_request *request,
                                                    cumr_block *block) {
    cumr_resource *mr = &branch->router->base;
    cumr_block *own = block ? block : cumr_serve_new_block(request);
    cumr_status status =
        own ? adopt_from_branch(mr, branch->holds.resource, request, own) : CUMR_NO_HOST_MEMORY();
    cumr_branch_leave(branch, 1);
    if (block) return status;
    if (status != CUMR_OK) {
        free(own);
        return status;
    }
    own->order = cumr_order_copy(request->order);
    return cumr_serve_enter_adopted(mr, own);
}

/* A pointer that passes through keeps the hold on its branch. */
CUMR_WARM_PATH CUMR_NOT_INLINE cumr_status cumr_serve_routed(cumr_resource *mr,
                                                             cumr_request *request,
                                                             cumr_block *block) {
    cumr_branch *branch = cumr_route_find((cumr_router *)mr, request);
    cumr_holds *outer = request->held;
    if (CUMR_UNLIKELY(!branch)) CUMR_TRY(cumr_route_choose((cumr_router *)mr, request, &branch));
    if (block || !branch->source ||
        (!branch->is_usual && branch->outer != outer && !cumr_route_claim(&branch, request)))
        return record_in_router(branch, request, block);
    if (branch->is_usual) return cumr_serve_pointer(mr->upstream, request);
    request->held = &branch->holds;
    cumr_status status = cumr_serve_pointer(branch->holds.resource, request);
    request->held = outer;
    if (CUMR_UNLIKELY(status != CUMR_OK)) cumr_branch_leave(branch, 1);
    return status;
}
