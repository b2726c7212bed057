/* The one interface to physical pages, under the cache and virtual memory: create, map, grant,
 * export, import, unmap and release.
 *
 * It charges pages to the footprint before it creates them. It also keeps the live counts, the
 * registry of mapped.h and the peers' access.
 *
 * Whatever calls the driver runs inside a scope. Those that undo something zero its variable, and
 * skip one that is zero, so a teardown that failed halfway can be run again. */
#pragma once

#include "core/device/footprint.h"

#include <cumr/virtual.h>

typedef struct {
    CUmemGenericAllocationHandle handle;
    size_t size;
    CUmemLocation location;
    cumr_size_class size_class; /* in the footprint; CUMR_ALL_SIZES until it is first mapped */
    bool is_imported, is_exportable;
    atomic_bool is_exported, serves_other_tags; /* either keeps it awake from then on */
} cumr_physical;

/* CUMR_NO_DEVICE on the host. */
static inline int cumr_physical_device(const cumr_physical *physical) {
    return physical->location.type == CU_MEM_LOCATION_TYPE_DEVICE ? physical->location.id
                                                                  : CUMR_NO_DEVICE;
}

/* physical.c. It fails with NOT_SUPPORTED on a device without virtual memory management. */
CUMR_INTERNAL cumr_status cumr_mapping_granularity(const cumr_context *context,
                                                   size_t *granularity);

enum { CUMR_PHYSICAL_RDMA = 1, CUMR_PHYSICAL_EXPORTABLE = 2 };

/* Those that the device's attributes allow. */
cumr_status cumr_physical_abilities(const cumr_context *context, unsigned *abilities);

/* Device memory counts against the limit from here on, and shows in the footprint once it is
 * mapped. */
cumr_status cumr_physical_create(const CUmemAllocationProp *properties, size_t size,
                                 cumr_physical **physical);

/* The same, but it does without the abilities that the driver refuses, and takes them out. */
cumr_status cumr_physical_create_at_best(const cumr_context *context, unsigned *abilities,
                                         size_t size, cumr_physical **physical);

/* The file descriptor is the caller's to close, in both. chunk is a number for the messages. An
 * import's size is only checked when it is mapped. */
CUMR_INTERNAL cumr_status cumr_physical_export(CUmemGenericAllocationHandle handle, size_t chunk,
                                               int *fd);
CUMR_INTERNAL cumr_status cumr_physical_import(int fd, size_t size, size_t chunk,
                                               cumr_physical **physical);

CUMR_INTERNAL cumr_status cumr_physical_release(cumr_physical **physical);

/* Gives up after a release that failed. It needs no scope, and the memory stays counted. */
CUMR_INTERNAL void cumr_physical_abandon(cumr_physical **physical);

/* A release that reports its failure and has a later call try again. It keeps cumr_last_error(). */
CUMR_INTERNAL void cumr_physical_drop(cumr_physical **physical);

/* For mapping.c: it is in use, as that class. */
void cumr_physical_count(cumr_physical *physical, cumr_size_class size_class);

/* mapping.c */
CUMR_INTERNAL cumr_status cumr_address_reserve(size_t size, size_t alignment, CUdeviceptr hint,
                                               CUdeviceptr *start);
CUMR_INTERNAL cumr_status cumr_address_free(CUdeviceptr *start, size_t size);

typedef struct {
    CUdeviceptr start;
    CUdeviceptr range;          /* as in cumr_mapped */
    cumr_size_class size_class; /* small or large */
    uint64_t writers, readers;  /* a bit for each device; a writer reads too */
    bool is_refused;            /* a result: the driver would not map that size there */
} cumr_placement;

/* Maps memory of one location end to end, grants access and lists it: all of it, or none. The
 * device's peers are writers too, as is the host of its own memory. */
CUMR_INTERNAL cumr_status cumr_mapping_map(cumr_placement *placement, cumr_physical *const *pages,
                                           size_t count);

/* Whole mappings, whose work is done. device is that of their memory. */
CUMR_INTERNAL cumr_status cumr_mapping_unmap(int device, CUdeviceptr start, size_t size);

/* Takes mappings out of the registry although they stay: until their work is done, or as a leak. */
CUMR_INTERNAL void cumr_mapping_unlist(int device, CUdeviceptr start, size_t size);

/* Changes one device's access to whole mappings. */
cumr_status cumr_mapping_grant(CUdeviceptr start, size_t size, int device, cumr_access access);

/* Makes peer a writer of all the device's mappings, present and future. */
cumr_status cumr_mapping_add_peer(int device, int peer);
uint64_t cumr_mapping_peers(int device); /* none for CUMR_NO_DEVICE */
