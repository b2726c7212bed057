#include "core/lifetime/branch.h"

#include "core/lifetime/beneath.h"

/* A target has one for each handle whose callers have been sent there. */
enum { MOST_FOR_ONE_TARGET = 8 };

void cumr_branch_drained(cumr_holds *holds) {
    cumr_resource_unref(holds->resource);
}

static void aim(cumr_branch *branch, cumr_resource *target) {
    cumr_router *router = branch->router;
    cumr_resource *source = target;
    while (source->may_pass_through) source = source->upstream;
    if (!source->ops->allocate_raw || source->context != router->base.context) source = NULL;
    for (const cumr_branch *other = &router->usual; other && source; other = other->next)
        if (other != branch && other->source == source) router->shares_sources = true;
    branch->holds.resource = target;
    branch->source = source;
    for (int i = 0; i < CUMR_RAW_RANGES; i++) {
        branch->ranges[i].start = source ? source->raw_ranges[i].start : 0;
        branch->ranges[i].size = source ? source->raw_ranges[i].size : 0;
    }
}

void cumr_router_open(cumr_router *self) {
    self->base.is_router = true;
    self->base.may_pass_through = self->base.reaches_headers = false;
    self->lock.rank = CUMR_LOCK_ADAPTOR;
    self->usual.router = self;
    self->usual.is_usual = true;
    aim(&self->usual, self->base.upstream);
}

static cumr_status add_branch(cumr_router *self, cumr_branch **made) {
    if (self->branch_count == CUMR_MOST_BRANCHES)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "a Router can have %d resources behind it; drop those that are done with, "
                         "and call forget",
                         CUMR_MOST_BRANCHES);
    cumr_branch *branch = aligned_alloc(alignof(cumr_branch), sizeof *branch);
    if (!branch) return CUMR_NO_HOST_MEMORY();
    *branch = (cumr_branch){.router = self, .next = self->usual.next};
    cumr_holds_init(&branch->holds, cumr_branch_drained);
    self->branch_count++;
    self->usual.next = *made = branch;
    return CUMR_OK;
}

static bool has_drained(const cumr_branch *branch) {
    return !branch->holds.shared;
}

/* The best that the target has, or else one whose own target has ended; or NULL. */
static cumr_branch *find_branch(cumr_router *self, const cumr_resource *target,
                                const cumr_holds *outer) {
    cumr_branch *unclaimed = NULL, *other = NULL, *unused = NULL;
    int count = 0;
    for (cumr_branch *at = self->usual.next; at; at = at->next) {
        if (at->holds.resource != target) {
            if (!at->holds.resource->references) unused = at;
        } else if (!outer || at->outer == outer) {
            return at;
        } else {
            *(!at->outer || has_drained(at) ? &unclaimed : &other) = at;
            count++;
        }
    }
    if (unclaimed) return unclaimed;
    return count < MOST_FOR_ONE_TARGET ? unused : other;
}

cumr_status cumr_branch_open(cumr_router *self, cumr_resource *target, cumr_holds *outer,
                             cumr_branch **found) {
    CUMR_ASSERT(self->lock.taken);
    *found = &self->usual;
    if (target == self->base.upstream) return CUMR_OK;
    cumr_branch *branch = find_branch(self, target, outer);
    if (!branch) CUMR_TRY(add_branch(self, &branch));
    bool is_new = branch->holds.resource != target;
    if (is_new) {
        if (branch->holds.resource) cumr_resource_unwatch(branch->holds.resource);
        cumr_resource_watch(target);
        aim(branch, target);
    }
    if (has_drained(branch) || !branch->outer) branch->outer = outer;
    if (!branch->is_open && cumr_holds_open(&branch->holds)) cumr_resource_ref(target);
    branch->is_open = true;
    cumr_holds_enter(&branch->holds);
    if (is_new) cumr_shape_note_change();
    *found = branch;
    return CUMR_OK;
}

/* A target may end here, which must not happen under the lock. */
void cumr_router_forget(cumr_router *self) {
    cumr_branch *branch = &self->usual;
    do {
        cumr_lock_acquire(&self->lock);
        if (branch->is_usual || self->routes.count) cumr_routes_clear(&self->routes);
        bool has_let_go = branch->is_open && cumr_holds_close(&branch->holds);
        cumr_resource *target = branch->holds.resource;
        branch->is_open = false;
        cumr_lock_release(&self->lock);
        if (has_let_go) cumr_resource_unref(target);
    } while ((branch = branch->next));
}

void cumr_router_end(cumr_resource *mr) {
    cumr_router *self = (cumr_router *)mr;
    cumr_router_forget(self);
    cumr_routes_free(&self->routes);
    while (self->usual.next) {
        cumr_branch *branch = self->usual.next;
        CUMR_ASSERT(has_drained(branch));
        self->usual.next = branch->next;
        cumr_resource_unwatch(branch->holds.resource);
        free(branch);
    }
}
