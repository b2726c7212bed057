#include "core/allocation/routing.h"

#include "core/lifetime/beneath.h"

/* A host's stream cannot be asked its id while it captures, and its handle may be reused. */
CUMR_NOT_INLINE uint64_t cumr_route_answer_of_stream(cumr_step_kind kind, cumr_request *request) {
    const cumr_order *order = request->order;
    unsigned long long id;
    if (kind == CUMR_ASK_THREAD_TAG) return cumr_thread_state.tag;
    if (!order->context) return 0;
    if (kind == CUMR_ASK_CAPTURING)
        return cumr_request_may_capture(request) && cumr_order_is_capturing(order);
    if (cumr_is_token(order->handle)) return cumr_token_id(order->context, order->handle);
    if (order->stream) return order->stream->id;
    bool has_id = !cumr_request_may_capture(request) &&
                  cumr_driver.stream_get_id(order->handle, &id) == CUDA_SUCCESS;
    return has_id ? id : CUMR_NO_ANSWER;
}

static cumr_status refuse(const char *message) {
    return CUMR_FAIL(CUMR_ERROR_REFUSED, "%s", message);
}

/* A message lasts only until the routes are cleared, so it is read under the lock. */
cumr_status cumr_route_recall(cumr_router *router, cumr_request *request, cumr_branch **branch) {
    uint64_t version = router->routes.version, operand = 0;
    if (cumr_route_walk(&router->routes, request, &operand) != CUMR_STEP_REFUSAL) {
        *branch = cumr_route_find(router, request);
        return CUMR_OK;
    }
    *branch = NULL;
    cumr_lock_acquire(&router->lock);
    cumr_status status =
        router->routes.version == version ? refuse((const char *)(uintptr_t)operand) : CUMR_OK;
    cumr_lock_release(&router->lock);
    return status;
}

CUMR_SLOW_PATH cumr_status cumr_route_choose(cumr_router *router, cumr_request *request,
                                             cumr_branch **branch) {
    CUMR_TRY(cumr_route_recall(router, request, branch));
    cumr_hooks *hooks = router->base.hooks;
    CUMR_ASSERT_NO_LOCK();
    return *branch ? CUMR_OK : hooks->functions->route(hooks, request, branch);
}

static bool is_same(cumr_resource *mr, const void *other) {
    return mr == other;
}

static cumr_status check_target(const cumr_router *router, cumr_resource *target) {
    cumr_found found = {0};
    if (router->base.access & ~target->access & CUMR_DEVICE_ACCESSIBLE)
        return CUMR_FAIL(CUMR_ERROR_SCRIPT,
                         "route returned a resource whose memory the Router's device cannot reach");
    cumr_status status = cumr_find_beneath(target, is_same, router, &found);
    if (found.count)
        status = CUMR_FAIL(CUMR_ERROR_SCRIPT, "route returned a resource that stands on the Router "
                                              "itself, so the request would go in a circle");
    return cumr_found_drop(&found, status);
}

/* False if the decision holds for this request alone. */
static bool fill_in_answers(const cumr_decision *decision, cumr_request *request) {
    bool is_complete = true;
    for (size_t i = 0; i < decision->question_count; i++) {
        cumr_route_step *step = &decision->steps[i];
        step->answer = cumr_route_answer(step->kind, step->operand, request);
        is_complete &= step->answer != CUMR_NO_ANSWER;
    }
    return is_complete;
}

cumr_status cumr_route_learn(cumr_router *router, cumr_request *request,
                             const cumr_decision *decision, cumr_branch **branch) {
    cumr_resource *target = decision->target;
    cumr_routes *routes = &router->routes;
    size_t count = decision->question_count + 1;
    *branch = NULL;
    if (target) CUMR_TRY(check_target(router, target));
    bool is_reusable = fill_in_answers(decision, request);
    if (!target) refuse(decision->message); /* shortens it as its caller will see it */
    cumr_lock_acquire(&router->lock);
    cumr_status status = target ? cumr_branch_open(router, target, request->held, branch) : CUMR_OK;
    decision->steps[count - 1] =
        target ? (cumr_route_step){.kind = CUMR_STEP_BRANCH, .operand = (uintptr_t)*branch}
               : (cumr_route_step){CUMR_STEP_REFUSAL, (uintptr_t)cumr_last_error(), 0};
    if (status == CUMR_OK && is_reusable && routes->version == decision->version &&
        !cumr_routes_add(routes, decision->steps, count)) {
        cumr_routes_clear(routes);
        cumr_routes_add(routes, decision->steps, count);
    }
    cumr_lock_release(&router->lock);
    if (status != CUMR_OK) *branch = NULL;
    return target ? status : refuse(decision->message);
}

cumr_status cumr_route_introduce(cumr_router *router, cumr_resource *target) {
    cumr_branch *branch;
    CUMR_TRY(check_target(router, target));
    cumr_lock_acquire(&router->lock);
    cumr_status status = cumr_branch_open(router, target, NULL, &branch);
    cumr_lock_release(&router->lock);
    if (status == CUMR_OK) cumr_branch_leave(branch, 1);
    return status;
}

static cumr_branch *enter_claimed(cumr_router *router, const cumr_resource *target,
                                  const cumr_holds *outer) {
    for (cumr_branch *at = router->usual.next; at; at = at->next) {
        if (at->outer != outer || !cumr_branch_enter(at)) continue;
        if (at->outer == outer && at->holds.resource == target) return at;
        cumr_branch_leave(at, 1);
    }
    return NULL;
}

CUMR_SLOW_PATH bool cumr_route_claim(cumr_branch **branch, const cumr_request *request) {
    cumr_router *router = (*branch)->router;
    cumr_resource *target = (*branch)->holds.resource;
    cumr_branch *other = enter_claimed(router, target, request->held);
    if (!other) {
        cumr_lock_acquire(&router->lock);
        cumr_status status = cumr_branch_open(router, target, request->held, &other);
        cumr_lock_release(&router->lock);
        if (status != CUMR_OK) return false;
    }
    cumr_branch_leave(*branch, 1);
    *branch = other;
    return other->outer == request->held;
}

CUMR_NOT_INLINE cumr_branch *cumr_route_scan(cumr_router *router, uintptr_t ptr,
                                             _Atomic(cumr_branch *) *hint) {
    cumr_branch *at = &router->usual;
    while (at && !(cumr_branch_may_have(at, ptr) && cumr_branch_enter(at))) at = at->next;
    if (at) *hint = at;
    return at;
}

CUMR_NOT_INLINE cumr_branch *cumr_route_ask_source(cumr_branch *branch, uintptr_t ptr) {
    cumr_router *router = branch->router;
    cumr_resource *source = branch->source;
    const cumr_holds *held = source ? source->ops->holder_of_raw(source, ptr) : NULL;
    cumr_branch *found = cumr_branch_of(held);
    if (held && !found) found = &router->usual;
    if (found == branch) return branch;
    if (found && !(found->router == router && cumr_branch_enter(found))) found = NULL;
    cumr_branch_leave(branch, 1);
    return found;
}
