/* Choosing a router's branch for a request: from what it has learned, or by asking its script. */
#pragma once

#include "core/lifetime/branch.h"

/* What a question about a request is answered with where the answer must not be remembered. */
#define CUMR_NO_ANSWER UINT64_MAX

CUMR_INTERNAL uint64_t cumr_route_answer_of_stream(cumr_step_kind kind, cumr_request *request);

static inline uint64_t cumr_route_answer(cumr_step_kind kind, uint64_t operand,
                                         cumr_request *request) {
    if (kind == CUMR_ASK_AT_LEAST) return request->size >= operand;
    if (kind == CUMR_ASK_TAG) return request->tag;
    return kind == CUMR_ASK_SIZE ? request->size : cumr_route_answer_of_stream(kind, request);
}

/* Follows the questions to a decision, or to a case that is unknown. */
static inline cumr_step_kind cumr_route_walk(cumr_routes *routes, cumr_request *request,
                                             uint64_t *operand) {
    for (const cumr_step *step = &routes->root; step->parent;) {
        cumr_step_kind kind = step->kind;
        *operand = step->operand;
        if (kind < CUMR_ASK_AT_LEAST) return kind;
        step = cumr_routes_next(routes, step->id, cumr_route_answer(kind, *operand, request));
    }
    return CUMR_STEP_UNKNOWN;
}

/* The branch that is known to serve the request, entered; or NULL. */
static inline cumr_branch *cumr_route_find(cumr_router *router, cumr_request *request) {
    uint64_t version = router->routes.version, operand = 0;
    if (cumr_route_walk(&router->routes, request, &operand) != CUMR_STEP_BRANCH || version & 1 ||
        router->routes.version != version)
        return NULL;
    cumr_branch *branch = (cumr_branch *)(uintptr_t)operand;
    if (branch->is_usual) return branch;
    if (!cumr_holds_enter(&branch->holds)) return NULL;
    if (router->routes.version == version) return branch;
    cumr_branch_leave(branch, 1); /* it may lead elsewhere by now */
    return NULL;
}

/* The same, but it also fails with a refusal that is known. */
CUMR_INTERNAL cumr_status cumr_route_recall(cumr_router *router, cumr_request *request,
                                            cumr_branch **branch);

/* The same, but it asks the script about a case that is unknown. */
cumr_status cumr_route_choose(cumr_router *router, cumr_request *request, cumr_branch **branch);

/* What a script has decided. */
typedef struct {
    uint64_t version;       /* of the routes before it was asked; if that has passed, so has this */
    cumr_route_step *steps; /* its questions, without answers, and room for one more step */
    size_t question_count;
    cumr_resource *target; /* NULL for a refusal */
    const char *message;
} cumr_decision;

/* Remembers a decision about the request, and then gives what cumr_route_recall would. */
CUMR_INTERNAL cumr_status cumr_route_learn(cumr_router *router, cumr_request *request,
                                           const cumr_decision *decision, cumr_branch **branch);

/* Makes a resource one that searches find behind the router, with no route to it. */
CUMR_INTERNAL cumr_status cumr_route_introduce(cumr_router *router, cumr_resource *target);

/* Exchanges an entered branch for one to the same target that stands for the request's holds. False
 * if there is none to be had, and the pointer needs a record in the router. */
bool cumr_route_claim(cumr_branch **branch, const cumr_request *request);

/* Of an entered branch whose source has ptr: the one that the pointer came by, entered instead; or
 * NULL. */
cumr_branch *cumr_route_ask_source(cumr_branch *branch, uintptr_t ptr);

/* The first branch whose source may have ptr, entered, which becomes the hint; or NULL. */
cumr_branch *cumr_route_scan(cumr_router *router, uintptr_t ptr, _Atomic(cumr_branch *) *hint);

/* The branch by which a caller's pointer has most likely passed through, entered; or NULL. */
static inline cumr_branch *cumr_route_of_pointer(cumr_router *router, uintptr_t ptr) {
    _Atomic(cumr_branch *) *hint =
        &router->hints[cumr_ledger_hash(ptr >> 30) >> (64 - CUMR_BRANCH_HINT_BITS)];
    cumr_branch *at = *hint;
    if (CUMR_UNLIKELY(!at || !cumr_branch_may_have(at, ptr) || !cumr_branch_enter(at)))
        at = cumr_route_scan(router, ptr, hint);
    return at && CUMR_UNLIKELY(router->shares_sources) ? cumr_route_ask_source(at, ptr) : at;
}
