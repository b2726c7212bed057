/* A router passes each request to one of several resources, its branches, so a stack with a router
 * in it is a tree.
 *
 * Where a branch is plain adaptors over a cache, a C caller's pointer passes through the router and
 * has its one record beneath it. That record has the branch's holds in place of the caller's, which
 * tells a release the way that the pointer came. Any other block is in the router's own ledger. */
#pragma once

#include "core/lifetime/resource.h"
#include "core/records/routes.h"

enum { CUMR_MOST_BRANCHES = 4096, CUMR_BRANCH_HINT_BITS = 10 };

/* Branches are reused and never unlinked, so a reader needs no lock. The holds are open while the
 * routes may lead there, and have a reference to the target until they drain. After that the target
 * is only watched, so that a trim or a count still reaches it for as long as it lives. */
typedef struct cumr_branch {
    _Atomic(struct cumr_branch *) next;
    struct cumr_router *router;
    _Atomic(cumr_holds *) outer; /* the callers' holds that it stands for; NULL until the first */
    struct {
        atomic_uintptr_t start, size;
    } ranges[CUMR_RAW_RANGES]; /* the source's */
    cumr_resource *source;     /* NULL if no pointer passes through */
    bool is_usual;             /* it is the upstream, which needs no holds since it never changes */
    bool is_open;
    cumr_holds holds; /* their resource is its target */
} cumr_branch;

typedef struct cumr_router {
    cumr_resource base;
    cumr_routes routes;
    atomic_bool shares_sources; /* so an address does not tell the branch */
    _Atomic(cumr_branch *)
        hints[1 << CUMR_BRANCH_HINT_BITS]; /* the last that had an address's GiB */
    cumr_lock lock;                        /* for changing the routes and the branches */
    size_t branch_count;
    cumr_branch usual; /* the first in the list */
} cumr_router;

void cumr_branch_drained(cumr_holds *holds);

/* NULL for any other holds. */
static inline cumr_branch *cumr_branch_of(const cumr_holds *holds) {
    if (!holds || holds->drained != cumr_branch_drained) return NULL;
    return CUMR_CONTAINER_OF(holds, cumr_branch, holds);
}

/* For the holds in a pointer's record: those that its caller entered with. */
static inline cumr_holds *cumr_callers_holds(cumr_holds *held) {
    const cumr_branch *branch = cumr_branch_of(held);
    return branch ? branch->outer : held;
}

/* The next resource on the way of a pointer whose record has those holds. */
static inline cumr_resource *cumr_resource_next(const cumr_resource *mr, const cumr_holds *held) {
    return CUMR_UNLIKELY(mr->is_router) && cumr_branch_of(held) ? held->resource : mr->upstream;
}

/* Fails once it has drained. */
static inline bool cumr_branch_enter(cumr_branch *branch) {
    return branch->is_usual || cumr_holds_enter(&branch->holds);
}

static inline void cumr_branch_leave(cumr_branch *branch, long count) {
    if (!branch->is_usual) cumr_holds_leave(&branch->holds, count);
}

static inline bool cumr_branch_may_have(const cumr_branch *branch, uintptr_t ptr) {
    for (int i = 0; i < CUMR_RAW_RANGES; i++)
        if (ptr - branch->ranges[i].start < branch->ranges[i].size) return true;
    return false;
}

/* For a new adaptor, and for its end. */
void cumr_router_open(cumr_router *self);
void cumr_router_end(cumr_resource *mr);

/* Under the lock. Gives an open branch to the target, entered. With outer, it is one that stands
 * for those holds, unless the target has many branches already. */
cumr_status cumr_branch_open(cumr_router *self, cumr_resource *target, cumr_holds *outer,
                             cumr_branch **found);

/* Drops all routes. A branch's target is let go when its pointers are gone. */
CUMR_INTERNAL void cumr_router_forget(cumr_router *self);
