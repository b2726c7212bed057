/* The writing side of mapped.h, for mapping.c. All but the first need the lock. */
#ifndef CUMR_RESOURCES_PAGES_REGISTRY_H
#define CUMR_RESOURCES_PAGES_REGISTRY_H

#include "resources/pages/mapped.h"

typedef struct cumr_listing {
    cumr_mapped mapping;
    struct cumr_listing *below, *above;
} cumr_listing;

void cumr_registry_lock(void);
void cumr_registry_unlock(void);

/* It takes over a listing from malloc. */
void cumr_registry_add(int device, cumr_listing *listing);

/* Removes those that overlap [start, end). */
void cumr_registry_remove(int device, uintptr_t start, uintptr_t end);

/* The first that ends after address, or NULL. */
const cumr_mapped *cumr_registry_next(int device, uintptr_t address);

#endif
