#include "core/lifetime/front.h"

#include "core/lifetime/beneath.h"

#include <stdlib.h>

static void set_vacant(cumr_generation *generation, bool is_vacant) {
    cumr_front *front = generation->front;
    cumr_generation *only = NULL;
    size_t count = 0;
    cumr_lock_acquire(&front->lock);
    generation->is_vacant = is_vacant;
    for (cumr_generation *other = front->generations; other; other = other->next)
        if (!other->is_vacant) only = count++ ? NULL : other;
    front->only = only;
    cumr_lock_release(&front->lock);
}

static void vacate(cumr_holds *holds) {
    cumr_generation *generation = CUMR_CONTAINER_OF(holds, cumr_generation, holds);
    cumr_resource *front = &generation->front->base, *target = generation->holds.resource;
    set_vacant(generation, true);
    cumr_resource_release(target);
    cumr_resource_unwatch(front);
}

static void replace_current(cumr_front *front, cumr_generation *next) {
    cumr_generation *previous = atomic_exchange(&front->current, next);
    if (previous && cumr_holds_close(&previous->holds)) vacate(&previous->holds);
}

static void end(cumr_resource *mr) {
    replace_current((cumr_front *)mr, NULL);
}

static void dispose(cumr_resource *mr) {
    for (cumr_generation *next = ((cumr_front *)mr)->generations; next;) {
        cumr_generation *generation = next;
        next = generation->next;
        free(generation);
    }
}

const cumr_resource_ops cumr_front_ops = {.name = "policy", .end = end, .dispose = dispose};

cumr_status cumr_front_create(cumr_resource **front) {
    CUMR_TRY(cumr_resource_new(sizeof(cumr_front), &cumr_front_ops, NULL, 0, front));
    ((cumr_front *)*front)->lock.rank = CUMR_LOCK_ADAPTOR;
    return CUMR_OK;
}

static cumr_generation *find_vacant(cumr_front *front) {
    cumr_generation *generation = front->generations;
    while (generation && !generation->is_vacant) generation = generation->next;
    return generation;
}

cumr_status cumr_front_reserve(cumr_resource *mr) {
    cumr_front *front = (cumr_front *)mr;
    if (!front->reserved) front->reserved = find_vacant(front);
    if (front->reserved) return CUMR_OK;
    cumr_generation *generation = aligned_alloc(alignof(cumr_generation), sizeof *generation);
    if (!generation) return CUMR_NO_HOST_MEMORY();
    *generation = (cumr_generation){.front = front, .next = front->generations, .is_vacant = true};
    cumr_holds_init(&generation->holds, vacate);
    front->generations = front->reserved = generation;
    return CUMR_OK;
}

void cumr_front_switch(cumr_resource *mr, cumr_resource *target) {
    CUMR_ASSERT(((cumr_front *)mr)->reserved && target->ops != &cumr_front_ops);
    cumr_front *front = (cumr_front *)mr;
    cumr_generation *generation = front->reserved;
    front->reserved = NULL;
    generation->holds.resource = cumr_resource_retain(target);
    set_vacant(generation, false);
    cumr_resource_watch(mr);
    cumr_holds_open(&generation->holds);
    replace_current(front, generation);
    cumr_shape_note_change();
}

cumr_status cumr_resource_enter_own(cumr_resource *mr, const cumr_resource *wanted,
                                    cumr_entry *entry) {
    CUMR_REFUSE_IF_FORKED();
    for (cumr_generation *at = cumr_generations_of(mr); at; at = at->next) {
        if (!cumr_holds_enter(&at->holds)) continue;
        *entry = (cumr_entry){at->holds.resource, &at->holds};
        if (entry->mr == wanted) return CUMR_OK;
        cumr_holds_leave(&at->holds, 1);
    }
    return cumr_resource_enter(mr, entry);
}
