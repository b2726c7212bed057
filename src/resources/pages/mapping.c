/* Address ranges and the mappings in them. Access is granted, and mappings end, under the
 * registry's lock, so a new peer misses none and meets none that is gone. */
#include "resources/pages/pages.h"

#include "core/base/thread.h"
#include "resources/pages/registry.h"

static _Atomic uint64_t peers[CUMR_MAX_DEVICES];

cumr_status cumr_address_reserve(size_t size, size_t alignment, CUdeviceptr hint,
                                 CUdeviceptr *start) {
    CUdeviceptr reserved;
    CUMR_TRY(CUMR_DRIVER(address_reserve, &reserved, size, alignment, hint, 0));
    *start = reserved;
    cumr_live_add(CUMR_LIVE_RESERVATIONS, 1);
    return CUMR_OK;
}

cumr_status cumr_address_free(CUdeviceptr *start, size_t size) {
    if (!*start) return CUMR_OK;
    if (!cumr_driver_is_down) CUMR_TRY(CUMR_DRIVER(address_free, *start, size));
    *start = 0;
    cumr_live_add(CUMR_LIVE_RESERVATIONS, -1);
    return CUMR_OK;
}

uint64_t cumr_mapping_peers(int device) {
    return device == CUMR_NO_DEVICE ? 0 : peers[device];
}

static cumr_status grant(CUdeviceptr start, size_t size, CUmemLocation location,
                         cumr_access access) {
    CUmemAccessDesc wanted = {location, access == CUMR_ACCESS_NONE ? CU_MEM_ACCESS_FLAGS_PROT_NONE
                                        : access == CUMR_ACCESS_READ
                                            ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                            : CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return CUMR_DRIVER(set_access, start, size, &wanted, 1);
}

cumr_status cumr_mapping_grant(CUdeviceptr start, size_t size, int device, cumr_access access) {
    return grant(start, size, (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, device}, access);
}

static cumr_status grant_all(const cumr_placement *placement, size_t size,
                             const cumr_physical *first) {
    int home = cumr_physical_device(first);
    uint64_t writers = placement->writers | cumr_mapping_peers(home);
    if (home == CUMR_NO_DEVICE)
        CUMR_TRY(grant(placement->start, size, first->location, CUMR_ACCESS_READ_WRITE));
    for (uint64_t rest = writers | placement->readers; rest; rest &= rest - 1) {
        int device = __builtin_ctzll(rest);
        CUMR_TRY(
            cumr_mapping_grant(placement->start, size, device,
                               writers >> device & 1 ? CUMR_ACCESS_READ_WRITE : CUMR_ACCESS_READ));
    }
    return CUMR_OK;
}

/* Leaves in *size what it has mapped, and in *listings what is to be listed, by rising address. */
static cumr_status map_each(cumr_placement *placement, cumr_physical *const *pages, size_t count,
                            size_t *size, cumr_listing **listings) {
    for (size_t i = 0; i < count; i++) {
        const cumr_physical *page = pages[i];
        CUdeviceptr start = placement->start + *size;
        if (cumr_physical_device(page) != CUMR_NO_DEVICE) {
            *listings = malloc(sizeof **listings);
            if (!*listings) return CUMR_NO_HOST_MEMORY();
            **listings = (cumr_listing){.mapping = {start, page->size, page->handle,
                                                    placement->range, placement->size_class,
                                                    page->is_imported, page->is_exportable}};
            listings = &(*listings)->above;
        }
        CUresult result = cumr_driver.map(start, page->size, 0, page->handle, 0);
        placement->is_refused =
            result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED;
        CUMR_TRY(cumr_driver_check(result, cumr_driver_name_map));
        *size += page->size;
    }
    return CUMR_OK;
}

static cumr_status undo(CUdeviceptr start, size_t size, cumr_status failure) {
    cumr_saved_error error;
    cumr_error_save(&error, failure);
    if (size && !cumr_driver_is_down)
        cumr_driver_destroyed(CUMR_DRIVER(unmap, start, size), "a mapping");
    return cumr_error_restore(&error);
}

cumr_status cumr_mapping_map(cumr_placement *placement, cumr_physical *const *pages, size_t count) {
    cumr_listing *listings = NULL;
    size_t size = 0;
    placement->is_refused = false;
    if (!count) return CUMR_OK;
    cumr_status status = map_each(placement, pages, count, &size, &listings);
    cumr_registry_lock();
    if (status == CUMR_OK) status = grant_all(placement, size, pages[0]);
    for (size_t i = 0; i < count && status == CUMR_OK; i++)
        cumr_physical_count(pages[i], placement->size_class);
    while (listings) {
        cumr_listing *listing = listings;
        listings = listing->above;
        if (status == CUMR_OK) cumr_registry_add(cumr_physical_device(pages[0]), listing);
        else free(listing);
    }
    cumr_registry_unlock();
    return status == CUMR_OK ? CUMR_OK : undo(placement->start, size, status);
}

cumr_status cumr_mapping_unmap(int device, CUdeviceptr start, size_t size) {
    cumr_registry_lock();
    cumr_status status = cumr_driver_is_down ? CUMR_OK : CUMR_DRIVER(unmap, start, size);
    if (status == CUMR_OK && device != CUMR_NO_DEVICE)
        cumr_registry_remove(device, start, start + size);
    cumr_registry_unlock();
    return status;
}

void cumr_mapping_unlist(int device, CUdeviceptr start, size_t size) {
    if (device == CUMR_NO_DEVICE) return;
    cumr_registry_lock();
    cumr_registry_remove(device, start, start + size);
    cumr_registry_unlock();
}

cumr_status cumr_mapping_add_peer(int device, int peer) {
    cumr_status status = CUMR_OK;
    cumr_registry_lock();
    for (const cumr_mapped *at = cumr_registry_next(device, 0); at && status == CUMR_OK;
         at = cumr_registry_next(device, at->start + at->size))
        status = cumr_mapping_grant(at->start, at->size, peer, CUMR_ACCESS_READ_WRITE);
    if (status == CUMR_OK) peers[device] |= (uint64_t)1 << peer;
    cumr_registry_unlock();
    return status;
}
