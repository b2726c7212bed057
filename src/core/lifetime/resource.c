/* A resource's lifetime, and the questions that any resource answers. */
#include "core/base/reserve.h"
#include "core/lifetime/front.h"
#include "core/lifetime/release.h"

#include <stdlib.h>
#include <string.h>

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static cumr_resource *live_resources;

static void on_drained(cumr_holds *holds) {
    cumr_resource *mr = CUMR_CONTAINER_OF(holds, cumr_resource, holds);
    cumr_hooks *hooks = mr->hooks;
    if (hooks) hooks->functions->unheld(hooks);
    cumr_resource_unref(mr);
}

cumr_status cumr_resource_new(size_t size, const cumr_resource_ops *ops, cumr_context *context,
                              unsigned access, cumr_resource **made) {
    CUMR_REFUSE_IF_FORKED();
    cumr_watch_for_fork();
    cumr_resource *mr = aligned_alloc(alignof(cumr_resource), size);
    if (!mr) return CUMR_NO_HOST_MEMORY();
    cumr_reserve_fill();
    memset(mr, 0, size);
    mr->ops = ops;
    mr->context = context;
    mr->access = access;
    mr->reaches_headers = ops->allocate_raw != NULL;
    mr->has_aliases = ops->has_aliases;
    mr->references = 1;
    mr->watchers = 1;
    mr->handles = 1;
    cumr_holds_init(&mr->holds, on_drained);
    mr->holds.resource = mr;
    cumr_holds_open(&mr->holds);
    cumr_ledger_init(&mr->ledger);

    pthread_mutex_lock(&list_lock);
    mr->next = live_resources;
    if (mr->next) mr->next->previous = mr;
    live_resources = mr;
    pthread_mutex_unlock(&list_lock);
    *made = mr;
    return CUMR_OK;
}

bool cumr_resource_visit(bool (*visit)(cumr_resource *mr, void *user), void *user) {
    pthread_mutex_lock(&list_lock);
    cumr_resource *mr = live_resources;
    while (mr && !visit(mr, user)) mr = mr->next;
    pthread_mutex_unlock(&list_lock);
    return mr != NULL;
}

cumr_resource **cumr_resource_gather(bool (*is_wanted)(cumr_resource *mr, const void *user),
                                     const void *user, size_t *count) {
    size_t room = *count = 0;
    pthread_mutex_lock(&list_lock);
    for (cumr_resource *mr = live_resources; mr; mr = mr->next) room += is_wanted(mr, user);
    cumr_resource **found = room ? calloc(room, sizeof(cumr_resource *)) : NULL;
    for (cumr_resource *mr = live_resources; found && mr && *count < room; mr = mr->next)
        if (is_wanted(mr, user) && cumr_resource_try_ref(mr)) found[(*count)++] = mr;
    pthread_mutex_unlock(&list_lock);
    return found;
}

/* Frees the kept blocks under a new reference, which a free that is put off then shares. Returns
 * whether the resource is over after all. */
static bool free_kept_blocks(cumr_resource *mr) {
    cumr_block *kept = cumr_ledger_take_all(&mr->ledger);
    if (!kept) return true;
    mr->is_ending = true;
    mr->references = 1;
    while (kept) {
        cumr_block *block = kept;
        kept = block->next;
        cumr_block_free_or_report(mr, block);
    }
    return atomic_fetch_sub(&mr->references, 1) == 1;
}

static void dismantle(cumr_resource *mr) {
    CUMR_ASSERT(!mr->references && !mr->handles && !cumr_resource_is_held(mr));
    pthread_mutex_lock(&list_lock);
    *(mr->previous ? &mr->previous->next : &live_resources) = mr->next;
    if (mr->next) mr->next->previous = mr->previous;
    pthread_mutex_unlock(&list_lock);
    if (mr->ops->end) mr->ops->end(mr);
    if (mr->has_upstream_handle) cumr_resource_release(mr->upstream);
    else if (mr->upstream) cumr_resource_unref(mr->upstream);
    cumr_resource_unwatch(mr);
}

/* The call that lets go last may have a failure of its own to return. */
CUMR_SLOW_PATH static void end(cumr_resource *mr) {
    if (!cumr_is_forked) CUMR_KEEPING_ERROR(if (free_kept_blocks(mr)) dismantle(mr));
}

void cumr_resource_ref(cumr_resource *mr) {
    atomic_fetch_add_explicit(&mr->references, 1, memory_order_relaxed);
}

bool cumr_resource_try_ref(cumr_resource *mr) {
    size_t count = mr->references;
    while (count && !atomic_compare_exchange_weak(&mr->references, &count, count + 1)) {
    }
    return count != 0;
}

void cumr_resource_unref(cumr_resource *mr) {
    CUMR_ASSERT(mr->references);
    if (atomic_fetch_sub(&mr->references, 1) == 1) end(mr);
}

void cumr_resource_watch(cumr_resource *mr) {
    atomic_fetch_add_explicit(&mr->watchers, 1, memory_order_relaxed);
}

void cumr_resource_unwatch(cumr_resource *mr) {
    CUMR_ASSERT(mr->watchers);
    if (atomic_fetch_sub(&mr->watchers, 1) != 1) return;
    cumr_hooks *hooks = mr->hooks;
    if (hooks) hooks->functions->dispose(hooks);
    if (mr->ops->dispose) mr->ops->dispose(mr);
    free(mr);
}

cumr_resource *cumr_resource_retain(cumr_resource *mr) {
    if (!mr || cumr_is_forked) return mr;
    cumr_resource_ref(mr); /* becomes the holds' reference, if they had drained */
    cumr_lock_acquire(&mr->handle_lock);
    bool revived = mr->handles++ == 0 && cumr_holds_open(&mr->holds);
    cumr_lock_release(&mr->handle_lock);
    if (!revived) atomic_fetch_sub(&mr->references, 1); /* never the last: the holds have one */
    return mr;
}

void cumr_resource_release(cumr_resource *mr) {
    if (!mr || cumr_is_forked) return;
    cumr_resource_ref(mr); /* another thread may drain the holds before the lock is released */
    cumr_lock_acquire(&mr->handle_lock);
    bool drained = --mr->handles == 0 && cumr_holds_close(&mr->holds);
    CUMR_ASSERT(mr->handles != SIZE_MAX);
    cumr_lock_release(&mr->handle_lock);
    if (drained) on_drained(&mr->holds);
    cumr_resource_unref(mr);
}

typedef struct {
    const cumr_context *context;
    unsigned access;
} properties;

static properties properties_of(const cumr_resource *mr) {
    cumr_entry entry;
    if (!mr || cumr_resource_enter((cumr_resource *)mr, &entry) != CUMR_OK) return (properties){0};
    properties found = {entry.mr->context, entry.mr->access};
    cumr_holds_leave(entry.holds, 1);
    return found;
}

int cumr_resource_device(const cumr_resource *mr) {
    const cumr_context *context = properties_of(mr).context;
    return context ? context->ordinal : CUMR_NO_DEVICE;
}

bool cumr_resource_is_device_accessible(const cumr_resource *mr) {
    return properties_of(mr).access & CUMR_DEVICE_ACCESSIBLE;
}

bool cumr_resource_is_host_accessible(const cumr_resource *mr) {
    return properties_of(mr).access & CUMR_HOST_ACCESSIBLE;
}

bool cumr_resource_is_managed(const cumr_resource *mr) {
    return properties_of(mr).access & CUMR_MANAGED;
}
