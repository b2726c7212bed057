/* The mappings of each device, in a treap by address. */
#include "resources/pages/registry.h"

#include "core/base/thread.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static cumr_listing *roots[CUMR_MAX_DEVICES];
static _Atomic cumr_mapped_observer observer;

void cumr_registry_lock(void) {
    pthread_mutex_lock(&lock);
}

void cumr_registry_unlock(void) {
    pthread_mutex_unlock(&lock);
}

static uint64_t rank(const cumr_listing *listing) {
    uint64_t mixed = listing->mapping.start * 0x9E3779B97F4A7C15ULL;
    return (mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15ULL;
}

static cumr_listing **toward(cumr_listing *from, uintptr_t start) {
    return start < from->mapping.start ? &from->below : &from->above;
}

static void tell(int device, const cumr_mapped *mapping, bool is_mapped) {
    cumr_mapped_observer observe = observer;
    if (observe) observe(device, mapping, is_mapped);
}

void cumr_registry_add(int device, cumr_listing *listing) {
    uintptr_t start = listing->mapping.start;
    cumr_listing **link = &roots[device], **below = &listing->below, **above = &listing->above;
    while (*link && rank(*link) > rank(listing)) link = toward(*link, start);
    for (cumr_listing *rest = *link; rest; rest = *toward(rest, start)) {
        if (start < rest->mapping.start) {
            *above = rest;
            above = &rest->below;
        } else {
            *below = rest;
            below = &rest->above;
        }
    }
    *below = *above = NULL;
    *link = listing;
    tell(device, &listing->mapping, true);
}

static cumr_listing **find_next(int device, uintptr_t address) {
    cumr_listing **found = NULL;
    for (cumr_listing **link = &roots[device]; *link;) {
        bool is_after = (*link)->mapping.start + (*link)->mapping.size > address;
        if (is_after) found = link;
        link = is_after ? &(*link)->below : &(*link)->above;
    }
    return found;
}

const cumr_mapped *cumr_registry_next(int device, uintptr_t address) {
    cumr_listing **link = find_next(device, address);
    return link ? &(*link)->mapping : NULL;
}

static void join(cumr_listing **link, cumr_listing *below, cumr_listing *above) {
    while (below && above) {
        if (rank(below) > rank(above)) {
            *link = below;
            link = &below->above;
            below = *link;
        } else {
            *link = above;
            link = &above->below;
            above = *link;
        }
    }
    *link = below ? below : above;
}

void cumr_registry_remove(int device, uintptr_t start, uintptr_t end) {
    for (cumr_listing **link; (link = find_next(device, start)) && (*link)->mapping.start < end;) {
        cumr_listing *listing = *link;
        join(link, listing->below, listing->above);
        tell(device, &listing->mapping, false);
        free(listing);
    }
}

/* Before there is a back end nothing is mapped, and a fork would not be noticed. */
static bool lock_if_in_use(void) {
    if (cumr_is_forked || !cumr_backend_is_loaded()) return false;
    cumr_registry_lock();
    return true;
}

void cumr_mapped_visit(int device, uintptr_t start, uintptr_t end, cumr_mapped_visitor visit,
                       void *user) {
    if (start >= end || !lock_if_in_use()) return;
    for (const cumr_mapped *at = cumr_registry_next(device, start); at && at->start < end;
         at = cumr_registry_next(device, at->start + at->size))
        visit(user, at);
    cumr_registry_unlock();
}

/* The lock sees out a call to the old one. */
void cumr_mapped_observe(cumr_mapped_observer observe) {
    observer = observe;
    if (lock_if_in_use()) cumr_registry_unlock();
}
