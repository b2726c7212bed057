/* Every mapping of device memory that cumr has made, by address. None of this opens a context. */
#pragma once

#include "core/device/footprint.h"

typedef struct {
    uintptr_t start;
    size_t size;
    CUmemGenericAllocationHandle physical; /* good for as long as it is mapped */
    uintptr_t range; /* where its address range starts; a block may span that range's mappings */
    cumr_size_class size_class;
    bool is_imported;
    bool is_exportable; /* as a file descriptor */
    void *page;         /* its cumr_physical */
} cumr_mapped;

/* Both kinds of callback run under the registry's lock, and must call nothing that maps, unmaps or
 * visits. */

/* Visits, by rising address, those that overlap [start, end). */
typedef void (*cumr_mapped_visitor)(void *user, const cumr_mapped *mapping);
CUMR_INTERNAL void cumr_mapped_visit(int device, uintptr_t start, uintptr_t end,
                                     cumr_mapped_visitor visit, void *user);

/* One for the process; NULL removes it. It hears of each mapping that was made or is gone. */
typedef void (*cumr_mapped_observer)(int device, const cumr_mapped *mapping, bool is_mapped);
CUMR_INTERNAL void cumr_mapped_observe(cumr_mapped_observer observe);

/* Keeps the memory under [start, end) from sleeping: it is exported, or else serves other tags. */
CUMR_INTERNAL void cumr_mapping_mark(int device, uintptr_t start, uintptr_t end, bool is_exported);
