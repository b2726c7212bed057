/* Address ranges, the mappings in them, and the registry of those. Access is granted, and mappings
 * end, under the registry's lock, so a new peer misses none and meets none that is gone. */
#include "resources/pages/pages.h"

#include "core/base/thread.h"
#include "resources/pages/mapped.h"

#include <pthread.h>
#include <search.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *registry[CUMR_MAX_DEVICES]; /* tsearch's trees of cumr_mapped */
static _Atomic cumr_mapped_observer observer;
static _Atomic uint64_t peers[CUMR_MAX_DEVICES];

/* Mappings never overlap each other, so a range can count as equal to each one that it overlaps. */
static int by_address(const void *left, const void *right) {
    const cumr_mapped *a = left, *b = right;
    return (a->start >= b->start + b->size) - (b->start >= a->start + a->size);
}

/* The lowest mapping that overlaps [start, end), or NULL. */
static cumr_mapped *first_in(int device, uintptr_t start, uintptr_t end) {
    cumr_mapped *first = NULL;
    for (; start < end; end = first->start) {
        cumr_mapped range = {.start = start, .size = end - start};
        cumr_mapped **found = tfind(&range, &registry[device], by_address);
        if (!found) break;
        first = *found;
    }
    return first;
}

static void unlist(int device, uintptr_t start, size_t size, cumr_mapped_observer observe) {
    for (cumr_mapped *at;
         device != CUMR_NO_DEVICE && (at = first_in(device, start, start + size));) {
        tdelete(at, &registry[device], by_address);
        if (observe) observe(device, at, false);
        free(at);
    }
}

/* Before there is a back end nothing is mapped, and a fork would not be noticed. */
static bool lock_if_in_use(void) {
    if (cumr_is_forked || !cumr_backend_is_loaded()) return false;
    pthread_mutex_lock(&lock);
    return true;
}

void cumr_mapped_visit(int device, uintptr_t start, uintptr_t end, cumr_mapped_visitor visit,
                       void *user) {
    if (start >= end || !lock_if_in_use()) return;
    for (const cumr_mapped *at; (at = first_in(device, start, end)); start = at->start + at->size)
        visit(user, at);
    pthread_mutex_unlock(&lock);
}

static void mark(void *is_exported, const cumr_mapped *mapping) {
    cumr_physical *page = mapping->page;
    *(*(bool *)is_exported ? &page->is_exported : &page->serves_other_tags) = true;
}

void cumr_mapping_mark(int device, uintptr_t start, uintptr_t end, bool is_exported) {
    cumr_mapped_visit(device, start, end, mark, &is_exported);
}

/* Taking the lock waits for a call to the old observer to end. */
void cumr_mapped_observe(cumr_mapped_observer observe) {
    observer = observe;
    if (lock_if_in_use()) pthread_mutex_unlock(&lock);
}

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

/* Leaves in *size what it has mapped. */
static cumr_status map_each(cumr_placement *placement, cumr_physical *const *pages, size_t count,
                            size_t *size) {
    for (size_t i = 0; i < count; i++) {
        CUresult result =
            cumr_driver.map(placement->start + *size, pages[i]->size, 0, pages[i]->handle, 0);
        placement->is_refused =
            result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED;
        CUMR_TRY(cumr_driver_check(result, cumr_driver_name_map));
        *size += pages[i]->size;
    }
    return CUMR_OK;
}

static cumr_status list(int device, const cumr_placement *placement, CUdeviceptr start,
                        cumr_physical *page) {
    CUMR_ASSERT(!first_in(device, start, start + page->size));
    cumr_mapped *mapping = malloc(sizeof *mapping);
    if (!mapping) return CUMR_NO_HOST_MEMORY();
    *mapping = (cumr_mapped){start,
                             page->size,
                             page->handle,
                             placement->range,
                             placement->size_class,
                             page->is_imported,
                             page->is_exportable,
                             page};
    if (tsearch(mapping, &registry[device], by_address)) return CUMR_OK;
    free(mapping);
    return CUMR_NO_HOST_MEMORY();
}

/* The footprint and the observer hear of the pages only once nothing can fail. */
static cumr_status publish(const cumr_placement *placement, cumr_physical *const *pages,
                           size_t count, size_t size) {
    int device = cumr_physical_device(pages[0]);
    if (device == CUMR_NO_DEVICE) return grant_all(placement, size, pages[0]);
    for (size_t i = 0, offset = 0; i < count; offset += pages[i++]->size)
        CUMR_TRY(list(device, placement, placement->start + offset, pages[i]));
    CUMR_TRY(grant_all(placement, size, pages[0]));
    for (size_t i = 0; i < count; i++) cumr_physical_count(pages[i], placement->size_class);
    cumr_mapped_observer observe = observer;
    for (size_t i = 0, offset = 0; observe && i < count; offset += pages[i++]->size)
        observe(device, first_in(device, placement->start + offset, placement->start + size), true);
    return CUMR_OK;
}

cumr_status cumr_mapping_map(cumr_placement *placement, cumr_physical *const *pages, size_t count) {
    size_t size = 0;
    placement->is_refused = false;
    if (!count) return CUMR_OK;
    cumr_status status = map_each(placement, pages, count, &size);
    pthread_mutex_lock(&lock);
    if (status == CUMR_OK) status = publish(placement, pages, count, size);
    if (status != CUMR_OK) unlist(cumr_physical_device(pages[0]), placement->start, size, NULL);
    pthread_mutex_unlock(&lock);
    if (status == CUMR_OK || !size || cumr_driver_is_down) return status;
    return CUMR_CLEAN_UP(
        status, cumr_driver_destroyed(CUMR_DRIVER(unmap, placement->start, size), "a mapping"));
}

cumr_status cumr_mapping_unmap(int device, CUdeviceptr start, size_t size) {
    pthread_mutex_lock(&lock);
    cumr_status status = cumr_driver_is_down ? CUMR_OK : CUMR_DRIVER(unmap, start, size);
    if (status == CUMR_OK) unlist(device, start, size, observer);
    pthread_mutex_unlock(&lock);
    return status;
}

void cumr_mapping_unlist(int device, CUdeviceptr start, size_t size) {
    pthread_mutex_lock(&lock);
    unlist(device, start, size, observer);
    pthread_mutex_unlock(&lock);
}

cumr_status cumr_mapping_add_peer(int device, int peer) {
    cumr_status status = CUMR_OK;
    pthread_mutex_lock(&lock);
    for (const cumr_mapped *at = first_in(device, 0, UINTPTR_MAX); at && status == CUMR_OK;
         at = first_in(device, at->start + at->size, UINTPTR_MAX))
        status = cumr_mapping_grant(at->start, at->size, peer, CUMR_ACCESS_READ_WRITE);
    if (status == CUMR_OK) peers[device] |= (uint64_t)1 << peer;
    pthread_mutex_unlock(&lock);
    return status;
}
