/* Bringing a C caller's pointer up from its one record: it gets a block at each level on its way,
 * as a buffer has. */
#include "core/allocation/handover.h"
#include "core/allocation/pointers.h"
#include "core/allocation/routing.h"
#include "core/base/reserve.h"

/* Takes a pointer off its source's header, as a block that is in no ledger; or gives NULL. */
static cumr_block *take_header(cumr_resource *mr, uintptr_t ptr, cumr_status *status) {
    if (!mr->ops->surrender_raw) return NULL;
    cumr_block *block = cumr_or_reserve(cumr_block_new(), sizeof *block);
    if (!block) *status = CUMR_NO_HOST_MEMORY();
    else if (mr->ops->surrender_raw(mr, ptr, block)) return block;
    else cumr_block_delete(block);
    return NULL;
}

/* Several adaptors can stand on one upstream, and only the hold says which of them a pointer
 * passed. */
static bool has_passed(const cumr_holds *held, const cumr_resource *mr) {
    const cumr_resource *at = held->resource;
    while (at && at != mr) at = at->upstream;
    return at != NULL;
}

/* Under the shard's lock. Gives the buffer that owns what was a pointer: the unused one, or the
 * one that the pointer stood for. */
static cumr_buffer *take_into_buffer(cumr_resource *mr, cumr_shard *shard, cumr_block *block,
                                     cumr_buffer *unused) {
    cumr_buffer *buffer = block->kind == CUMR_BLOCK_ROUTED ? block->backing : unused;
    block->held = NULL;
    if (buffer == unused) {
        *buffer = (cumr_buffer){.references = 1};
        cumr_buffer_own(buffer, mr, block, false);
        return buffer;
    }
    free(unused);
    cumr_shard_unlink(shard, block);
    cumr_order_drop(&block->order); /* never the last reference */
    cumr_block_delete(block);
    return buffer;
}

/* Under the shard's lock. Fills in the adaptor's block for a pointer that is upstream's inner, and
 * the buffer by which it owns that. */
static void stand_on(cumr_resource *upstream, cumr_shard *shard, cumr_block *inner,
                     cumr_block *block, cumr_buffer *buffer) {
    *block = (cumr_block){.held = inner->held,
                          .tag = inner->tag,
                          .order = cumr_order_copy(&inner->order),
                          .metered = cumr_block_requested(inner)};
    cumr_block_back_with(block, take_into_buffer(upstream, shard, inner, buffer));
    if (block->is_counted) cumr_live_add(CUMR_LIVE_ALLOCATIONS, 1);
}

/* With a branch, mr is its router. */
static cumr_block *take_from_upstream(cumr_resource *mr, const cumr_branch *branch, uintptr_t ptr,
                                      cumr_status *status) {
    cumr_resource *upstream = branch ? branch->holds.resource : mr->upstream;
    cumr_block *block = NULL;
    cumr_shard *shard = cumr_ledger_lock(&upstream->ledger, ptr);
    cumr_block *inner = cumr_shard_find_raw(shard, ptr);
    if (inner && (branch && !branch->is_usual ? inner->held == &branch->holds
                                              : has_passed(inner->held, mr))) {
        cumr_buffer *buffer = cumr_or_reserve(malloc(sizeof *buffer), sizeof *buffer);
        block = buffer ? cumr_or_reserve(cumr_block_new(), sizeof *block) : NULL;
        if (block) stand_on(upstream, shard, inner, block, buffer);
        else free(buffer), *status = CUMR_NO_HOST_MEMORY();
    }
    cumr_shard_unlock(shard);
    return block;
}

/* NOLINTNEXTLINE(misc-no-recursion): a stack has at most CUMR_MOST_ADAPTORS */
static cumr_status enter(cumr_resource *mr, uintptr_t ptr) {
    cumr_status status = mr->may_pass_through ? enter(mr->upstream, ptr) : CUMR_OK;
    if (status != CUMR_OK) return status;
    cumr_block *block = mr->may_pass_through ? take_from_upstream(mr, NULL, ptr, &status)
                                             : take_header(mr, ptr, &status);
    if (block) cumr_ledger_add(&mr->ledger, block);
    return status;
}

/* On its way up a pointer can be found nowhere, so a second caller has to wait. */
static cumr_lock *take_turn(uintptr_t ptr) {
    enum { TURN_BITS = 6 };
    __extension__ static struct {
        alignas(CUMR_APART) cumr_lock lock;
    } turns[1 << TURN_BITS] = {[0 ...(1 << TURN_BITS) - 1].lock.rank = CUMR_LOCK_OUTERMOST};
    cumr_lock *turn = &turns[cumr_ledger_hash(ptr) >> (64 - TURN_BITS)].lock;
    cumr_lock_acquire(turn);
    return turn;
}

/* It leaves the branch. A pointer that came that way gets a block in the router, whose buffer keeps
 * the target from then on in place of the pointer's hold. */
static bool enter_router_from(cumr_branch *branch, uintptr_t ptr, cumr_status *status) {
    cumr_resource *mr = &branch->router->base;
    cumr_lock *turn = take_turn(ptr);
    if (branch->source) *status = enter(branch->holds.resource, ptr);
    cumr_block *block =
        branch->source && *status == CUMR_OK ? take_from_upstream(mr, branch, ptr, status) : NULL;
    if (block) block->held = cumr_callers_holds(block->held);
    if (block) cumr_ledger_add(&mr->ledger, block);
    cumr_lock_release(turn);
    cumr_branch_leave(branch, block ? 2 : 1);
    return block || *status != CUMR_OK;
}

/* A script on a branch can serve memory from anywhere, so the address is only a first guess. */
static cumr_status enter_router(cumr_router *router, uintptr_t ptr) {
    cumr_status status = CUMR_OK;
    cumr_shard *shard = cumr_ledger_lock(&router->base.ledger, ptr);
    bool is_there = cumr_shard_find_raw(shard, ptr) != NULL;
    cumr_shard_unlock(shard);
    cumr_branch *at = is_there ? NULL : cumr_route_of_pointer(router, ptr);
    if (is_there || (at && enter_router_from(at, ptr, &status))) return status;
    for (at = &router->usual; at; at = at->next)
        if (cumr_branch_enter(at) && enter_router_from(at, ptr, &status)) break;
    return status;
}

CUMR_NOT_INLINE cumr_status cumr_pointer_enter(cumr_resource *mr, uintptr_t ptr) {
    cumr_resource *bottom = mr;
    while (bottom->may_pass_through) bottom = bottom->upstream;
    if (bottom->is_router) CUMR_TRY(enter_router((cumr_router *)bottom, ptr));
    cumr_lock *turn = take_turn(ptr);
    cumr_status status = enter(mr, ptr);
    cumr_lock_release(turn);
    return status;
}

cumr_status cumr_pointer_to_buffer(cumr_resource *mr, const cumr_request *request,
                                   const cumr_order *order, cumr_buffer **made) {
    CUMR_TRY(cumr_pointer_enter(mr, request->ptr));
    cumr_buffer *buffer = cumr_or_reserve(malloc(sizeof *buffer), sizeof *buffer);
    if (!buffer) return CUMR_NO_HOST_MEMORY();
    cumr_shard *shard = cumr_ledger_lock(&mr->ledger, request->ptr);
    *made = take_into_buffer(mr, shard, cumr_shard_find_raw(shard, request->ptr), buffer);
    cumr_shard_unlock(shard);
    if (!(*made)->is_order_set) cumr_order_assign(&(*made)->order, order);
    return CUMR_OK;
}
