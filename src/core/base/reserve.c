#include "core/base/reserve.h"

#include <stdlib.h>

static _Atomic(void *) records[CUMR_RESERVE_RECORDS];
static atomic_bool is_full;

void cumr_reserve_fill(void) {
    if (atomic_load_explicit(&is_full, memory_order_relaxed) || atomic_exchange(&is_full, true))
        return;
    for (int i = 0; i < CUMR_RESERVE_RECORDS; i++) {
        if (records[i]) continue;
        void *record = aligned_alloc(CUMR_CACHE_LINE, CUMR_RESERVE_RECORD_SIZE);
        if (!record) {
            is_full = false;
            return;
        }
        free(atomic_exchange(&records[i], record));
    }
}

CUMR_NOT_INLINE void *cumr_or_reserve(void *allocated, size_t size) {
    if (allocated) {
        cumr_reserve_fill();
        return allocated;
    }
    for (int i = 0; i < CUMR_RESERVE_RECORDS && !allocated && size <= CUMR_RESERVE_RECORD_SIZE; i++)
        allocated = atomic_exchange(&records[i], NULL);
    is_full = false;
    return allocated;
}
