/* Where it lacks memory or patience it takes the policy's side, so it never reports a false fault.
 */
#include "cli/judge/witness.h"

#include "cli/base/table.h"
#include "core/device/backend.h"

enum { LEGACY = 1, WHOLE_DEVICE = 0, MOST_WAITS = 1 << 20, MOST_STEPS = 4096 };

typedef struct {
    uint64_t handle;
    uint64_t done;       /* the host has seen its work up to that time end */
    uint64_t after_all;  /* it has waited for all work up to that time */
    uint64_t first_wait; /* the key of one that another stream has made for it */
    uint64_t search;     /* the last that has come by */
} stream_record;

typedef struct {
    uint64_t key, waiter, time, next;
} wait_record;

typedef struct {
    uint64_t handle;
    witness_mark mark;
} event_record;

typedef struct {
    uint64_t start, size;
} block_record;

uint64_t witness_changes;

static cumr_driver_table real;
static void (*changed)(uint64_t start, uint64_t end);
static record_table streams = {.record_size = sizeof(stream_record)},
                    waits = {.record_size = sizeof(wait_record)},
                    events = {.record_size = sizeof(event_record)},
                    blocks = {.record_size = sizeof(block_record)};
static range_set backed;
static uint64_t now, all_done, searches;
static bool has_lost_track;

static void *find_or_add(record_table *table, uint64_t key) {
    void *record = table_find(table, key);
    if (!record) record = table_add(table, key);
    if (!record) all_done = now;
    return record;
}

static uint64_t key_of(CUstream stream) {
    return stream ? (uintptr_t)stream : LEGACY;
}

static uint64_t key_of_wait(uint64_t waiter, uint64_t awaited) {
    return (waiter * 0x9E3779B97F4A7C15U + awaited * 0xC2B2AE3D27D4EB4FU) | 1;
}

static CUresult note_done(CUresult result, witness_mark mark) {
    if (result != CUDA_SUCCESS) return result;
    stream_record *record = mark.stream == WHOLE_DEVICE ? NULL : find_or_add(&streams, mark.stream);
    uint64_t *done = record ? &record->done : &all_done;
    *done = cumr_max(*done, mark.time);
    return result;
}

static void note_wait(uint64_t waiter, witness_mark mark) {
    if (waits.count == MOST_WAITS) {
        table_free(&waits);
        table_free(&streams);
        all_done = now;
    }
    stream_record *record =
        find_or_add(&streams, mark.stream == WHOLE_DEVICE ? waiter : mark.stream);
    if (record && mark.stream == WHOLE_DEVICE)
        record->after_all = cumr_max(record->after_all, mark.time);
    if (!record || mark.stream == WHOLE_DEVICE || mark.stream == waiter) return;
    wait_record *wait = find_or_add(&waits, key_of_wait(waiter, mark.stream));
    if (!wait) return;
    if (!wait->waiter) {
        *wait = (wait_record){wait->key, waiter, 0, record->first_wait};
        record->first_wait = wait->key;
    }
    wait->time = cumr_max(wait->time, mark.time);
}

witness_mark witness_note_use(CUstream stream) {
    return (witness_mark){key_of(stream), ++now};
}

/* Through the streams that have waited for the mark, and those that have waited for them. */
static bool search(witness_mark mark, uint64_t wanted) {
    uint64_t queue[MOST_STEPS] = {mark.stream};
    size_t count = 1;
    searches++;
    for (size_t i = 0; i < count; i++) {
        stream_record *record = table_find(&streams, queue[i]);
        if (queue[i] == wanted || (record && record->done >= mark.time)) return true;
        if (!record || record->search == searches) continue;
        record->search = searches;
        for (const wait_record *wait = NULL;
             (wait = table_find(&waits, wait ? wait->next : record->first_wait));) {
            if (count == MOST_STEPS) return true;
            if (wait->time >= mark.time) queue[count++] = wait->waiter;
        }
    }
    return false;
}

bool witness_is_ordered(witness_mark mark, CUstream stream) {
    uint64_t key = key_of(stream);
    if (mark.stream == key || mark.time <= all_done) return true;
    const stream_record *theirs = table_find(&streams, mark.stream),
                        *own = table_find(&streams, key);
    const wait_record *wait = table_find(&waits, key_of_wait(key, mark.stream));
    return (theirs && theirs->done >= mark.time) || (own && own->after_all >= mark.time) ||
           (wait && wait->time >= mark.time) || search(mark, key);
}

static CUresult note_event(CUresult result, CUevent event, uint64_t stream) {
    event_record *record = result == CUDA_SUCCESS ? find_or_add(&events, (uintptr_t)event) : NULL;
    if (record) record->mark = (witness_mark){stream, now};
    return result;
}

static witness_mark mark_of(CUevent event) {
    const event_record *record = table_find(&events, (uintptr_t)event);
    return record ? record->mark : (witness_mark){0};
}

static CUresult event_record_on(CUevent event, CUstream stream) {
    return note_event(real.event_record(event, stream), event, key_of(stream));
}

static CUresult context_record_event(CUcontext context, CUevent event) {
    return note_event(real.context_record_event(context, event), event, WHOLE_DEVICE);
}

static CUresult event_destroy(CUevent event) {
    event_record *record = table_find(&events, (uintptr_t)event);
    if (record) table_remove(&events, record);
    return real.event_destroy(event);
}

static CUresult event_query(CUevent event) {
    return note_done(real.event_query(event), mark_of(event));
}

static CUresult event_synchronize(CUevent event) {
    return note_done(real.event_synchronize(event), mark_of(event));
}

static CUresult stream_query(CUstream stream) {
    return note_done(real.stream_query(stream), (witness_mark){key_of(stream), now});
}

static CUresult stream_synchronize(CUstream stream) {
    return note_done(real.stream_synchronize(stream), (witness_mark){key_of(stream), now});
}

static CUresult context_synchronize(void) {
    return note_done(real.context_synchronize(), (witness_mark){WHOLE_DEVICE, now});
}

static CUresult stream_wait_event(CUstream stream, CUevent event, unsigned flags) {
    CUresult result = real.stream_wait_event(stream, event, flags);
    if (result == CUDA_SUCCESS) note_wait(key_of(stream), mark_of(event));
    return result;
}

static CUresult note_memory(CUresult result, uint64_t start, uint64_t size, bool is_gained) {
    if (result != CUDA_SUCCESS || !size) return result;
    if (is_gained) has_lost_track |= !ranges_merge(&backed, start, start + size);
    for (range *at; !is_gained && (at = ranges_find(&backed, start, start + size));)
        has_lost_track |= !ranges_cut(&backed, at, start, start + size);
    witness_changes++;
    changed(start, start + size);
    return result;
}

static CUresult note_block(CUresult result, const CUdeviceptr *ptr, size_t size) {
    if (result != CUDA_SUCCESS || !size) return result;
    block_record *block = find_or_add(&blocks, *ptr);
    if (block) block->size = size;
    return note_memory(result, *ptr, size, true);
}

static CUresult note_free(CUresult result, uint64_t ptr) {
    block_record *block = result == CUDA_SUCCESS ? table_find(&blocks, ptr) : NULL;
    uint64_t size = block ? block->size : 0;
    if (block) table_remove(&blocks, block);
    return note_memory(result, ptr, size, false);
}

static CUresult map(CUdeviceptr ptr, size_t size, size_t offset,
                    CUmemGenericAllocationHandle handle, unsigned long long flags) {
    return note_memory(real.map(ptr, size, offset, handle, flags), ptr, size, true);
}

static CUresult unmap(CUdeviceptr ptr, size_t size) {
    return note_memory(real.unmap(ptr, size), ptr, size, false);
}

static CUresult memory_allocate(CUdeviceptr *ptr, size_t size) {
    return note_block(real.memory_allocate(ptr, size), ptr, size);
}

static CUresult managed_allocate(CUdeviceptr *ptr, size_t size, unsigned flags) {
    return note_block(real.managed_allocate(ptr, size, flags), ptr, size);
}

static CUresult host_allocate(void **ptr, size_t size, unsigned flags) {
    CUresult result = real.host_allocate(ptr, size, flags);
    return note_block(result, &(CUdeviceptr){result == CUDA_SUCCESS ? (uintptr_t)*ptr : 0}, size);
}

static CUresult pool_allocate(CUdeviceptr *ptr, size_t size, CUmemoryPool pool, CUstream stream) {
    return note_block(real.pool_allocate(ptr, size, pool, stream), ptr, size);
}

static CUresult stream_allocate(CUdeviceptr *ptr, size_t size, CUstream stream) {
    return note_block(real.stream_allocate(ptr, size, stream), ptr, size);
}

static CUresult pool_import_pointer(CUdeviceptr *ptr, CUmemoryPool pool,
                                    CUmemPoolPtrExportData *data) {
    has_lost_track = true; /* it has no size */
    return real.pool_import_pointer(ptr, pool, data);
}

static CUresult memory_free(CUdeviceptr ptr) {
    return note_free(real.memory_free(ptr), ptr);
}

static CUresult host_free(void *ptr) {
    return note_free(real.host_free(ptr), (uintptr_t)ptr);
}

static CUresult pool_free(CUdeviceptr ptr, CUstream stream) {
    return note_free(real.pool_free(ptr, stream), ptr);
}

bool witness_is_backed(uint64_t start, uint64_t end) {
    const range *found = ranges_find(&backed, start, end);
    return has_lost_track || (found && found->start <= start && end <= found->end);
}

const range_set *witness_backed(void) {
    return &backed;
}

void witness_start(void (*on_change)(uint64_t start, uint64_t end)) {
    real = cumr_driver;
    changed = on_change;
    cumr_driver.event_destroy = event_destroy;
    cumr_driver.event_query = event_query;
    cumr_driver.event_synchronize = event_synchronize;
    cumr_driver.stream_query = stream_query;
    cumr_driver.stream_synchronize = stream_synchronize;
    cumr_driver.context_synchronize = context_synchronize;
    cumr_driver.stream_wait_event = stream_wait_event;
    cumr_driver.map = map;
    cumr_driver.unmap = unmap;
    cumr_driver.memory_allocate = memory_allocate;
    cumr_driver.managed_allocate = managed_allocate;
    cumr_driver.host_allocate = host_allocate;
    cumr_driver.pool_allocate = pool_allocate;
    cumr_driver.stream_allocate = stream_allocate;
    cumr_driver.pool_import_pointer = pool_import_pointer;
    cumr_driver.memory_free = memory_free;
    cumr_driver.host_free = host_free;
    cumr_driver.pool_free = pool_free;
    cumr_driver.event_record = event_record_on;
    if (real.context_record_event) cumr_driver.context_record_event = context_record_event;
}

void witness_end(void) {
    if (changed) cumr_driver = real;
    table_free(&streams);
    table_free(&waits);
    table_free(&events);
    table_free(&blocks);
    ranges_free(&backed);
}
