#include "core/lifetime/beneath.h"

#include "core/device/footprint.h"
#include "core/lifetime/branch.h"
#include "core/lifetime/front.h"

#include <string.h>

_Atomic uint64_t cumr_shape_changes;

void cumr_shape_note_change(void) {
    cumr_shape_changes++;
    cumr_footprint_note_change();
}

/* Where it is in the table, or belongs. */
static cumr_resource **place_of(const cumr_found *found, const cumr_resource *mr) {
    size_t slot = cumr_ledger_hash((uintptr_t)mr) >> 32, slots = 2 * found->room;
    while (found->table[slot % slots] && found->table[slot % slots] != mr) slot++;
    return &found->table[slot % slots];
}

static bool has(const cumr_found *found, const cumr_resource *mr) {
    if (found->table) return *place_of(found, mr) != NULL;
    for (size_t i = 0; i < found->count; i++)
        if (found->items[i] == mr) return true;
    return false;
}

static cumr_status grow(cumr_found *found) {
    size_t room = 2 * found->room;
    cumr_resource **items = calloc(3 * room, sizeof(cumr_resource *));
    if (!items) return CUMR_NO_HOST_MEMORY();
    memcpy(items, found->items, found->count * sizeof(cumr_resource *));
    if (found->items != found->few) free(found->items);
    found->items = items;
    found->table = items + room;
    found->room = room;
    for (size_t i = 0; i < found->count; i++) *place_of(found, items[i]) = items[i];
    return CUMR_OK;
}

cumr_status cumr_found_add(cumr_found *found, cumr_resource *mr) {
    if (has(found, mr)) return CUMR_OK;
    if (!found->room) *found = (cumr_found){.items = found->few, .room = CUMR_FEW_FOUND};
    if (found->count == found->room) CUMR_TRY(grow(found));
    if (found->table) *place_of(found, mr) = mr;
    cumr_resource_ref(mr);
    found->items[found->count++] = mr;
    return CUMR_OK;
}

cumr_status cumr_found_drop(cumr_found *found, cumr_status status) {
    for (size_t i = 0; i < found->count; i++) cumr_resource_unref(found->items[i]);
    if (found->items != found->few) free(found->items);
    *found = (cumr_found){0};
    return status;
}

static cumr_status add_targets(cumr_router *router, cumr_found *tops) {
    for (const cumr_branch *at = &router->usual; at; at = at->next) {
        cumr_lock_acquire(&router->lock);
        cumr_resource *target = at->holds.resource;
        bool is_alive = cumr_resource_try_ref(target);
        cumr_lock_release(&router->lock);
        if (is_alive) CUMR_TRY(cumr_done_with(target, cumr_found_add(tops, target)));
    }
    return CUMR_OK;
}

static cumr_status add_current(cumr_resource *front, cumr_found *tops) {
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter(front, &entry));
    return cumr_resource_leave(&entry, cumr_found_add(tops, entry.mr));
}

/* The tops of the stacks that are left to search form a queue, in which each is only once. */
cumr_status cumr_find_beneath(cumr_resource *mr, cumr_is_wanted is_wanted, const void *user,
                              cumr_found *found) {
    cumr_found tops = {0};
    cumr_status status = cumr_found_add(&tops, mr);
    for (size_t i = 0; i < tops.count && status == CUMR_OK; i++) {
        cumr_resource *at = tops.items[i];
        bool is_found;
        while (!(is_found = is_wanted(at, user)) && at->upstream && !at->is_router)
            at = at->upstream;
        if (is_found) status = cumr_found_add(found, at);
        else if (at->is_router) status = add_targets((cumr_router *)at, &tops);
        else if (at->ops == &cumr_front_ops) status = add_current(at, &tops);
    }
    return cumr_found_drop(&tops, status);
}

bool cumr_is_of_kind(cumr_resource *mr, const void *kind) {
    return mr->ops == kind;
}

cumr_status cumr_find_all(cumr_resource *mr, const cumr_resource_ops *kind, cumr_found *found) {
    cumr_entry entry;
    *found = (cumr_found){0};
    CUMR_TRY(cumr_resource_enter(mr, &entry));
    cumr_status status = cumr_find_beneath(entry.mr, cumr_is_of_kind, kind, found);
    if (status == CUMR_OK && !found->count)
        status = CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                           "the resource (%s) is no %s, and does not stand on one",
                           entry.mr->ops->name, kind->name);
    if (status != CUMR_OK) cumr_found_drop(found, status);
    return cumr_resource_leave(&entry, status);
}

static bool stands_on_another(const cumr_resource *mr, const cumr_found *found) {
    while (!mr->is_router && (mr = mr->upstream))
        if (has(found, mr)) return true;
    return false;
}

/* What is left out may stay in the table: whatever stands on it stands on one that is kept too. */
cumr_status cumr_find_disjoint(cumr_resource *mr, const cumr_resource_ops *kind,
                               cumr_found *found) {
    CUMR_TRY(cumr_find_all(mr, kind, found));
    for (size_t i = found->count; i-- > 0;) {
        cumr_resource *upper = found->items[i];
        if (!stands_on_another(upper, found)) continue;
        found->items[i] = found->items[--found->count];
        cumr_resource_unref(upper);
    }
    return CUMR_OK;
}

cumr_status cumr_find_one(cumr_resource *mr, const cumr_resource_ops *kind, cumr_resource **one) {
    cumr_found found;
    CUMR_TRY(cumr_find_all(mr, kind, &found));
    if (found.count > 1)
        return cumr_found_drop(
            &found, CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                              "there are %zu resources of the class %s behind a Router, and this "
                              "call is for one; make it in the script, or put one above the Router",
                              found.count, kind->name));
    cumr_resource_ref(*one = found.items[0]);
    return cumr_found_drop(&found, CUMR_OK);
}

static bool is_router(cumr_resource *mr, const void *user) {
    (void)user;
    return mr->is_router;
}

bool cumr_resource_has_router(cumr_resource *mr) {
    cumr_found found = {0};
    cumr_find_beneath(mr, is_router, NULL, &found);
    bool has_any = found.count;
    cumr_found_drop(&found, CUMR_OK);
    return has_any;
}
