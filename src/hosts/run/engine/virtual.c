/* Memory from cuMemCreate, which lives until it has neither a handle nor a mapping.
 *
 * The driver reuses handles and addresses at once, so its calls are made under the lock. None of
 * them waits for the device. */
#include "hosts/run/engine/engine.h"

#include "hosts/run/engine/ranges.h"

#include <pthread.h>

/* Its address is its key in the ledger, since a handle may end before the memory does. */
typedef struct {
    size_t references;
} physical;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static run_table handles; /* the owner is the memory, and the size counts the releases to come */
static void *mappings;

static uintptr_t key_of(CUmemGenericAllocationHandle handle) {
    return ~(uintptr_t)handle;
}

static bool add_handle(CUmemGenericAllocationHandle handle, physical *memory) {
    run_block *entry = run_table_add(&handles, key_of(handle));
    if (!entry) return false;
    entry->owner = memory;
    entry->size++;
    memory->references++;
    return true;
}

static void drop(physical *memory) {
    run_block block;
    if (--memory->references) return;
    if (run_ledger_take((uintptr_t)memory, RUN_PHYSICAL, NULL, &block)) run_refund(&block);
    free(memory);
}

static CUresult physical_release(CUmemGenericAllocationHandle handle) {
    pthread_mutex_lock(&lock);
    CUresult result = run_driver.physical_release(handle);
    run_block *entry = result == CUDA_SUCCESS ? run_table_find(&handles, key_of(handle)) : NULL;
    if (entry) {
        physical *memory = entry->owner;
        if (--entry->size == 0) run_table_remove(&handles, entry);
        drop(memory);
    }
    pthread_mutex_unlock(&lock);
    return result;
}

static CUresult attempt(CUmemGenericAllocationHandle *handle, size_t size,
                        const CUmemAllocationProp *properties, unsigned long long flags) {
    int device = properties->location.id;
    CUresult result = run_precharge(device, size);
    if (result != CUDA_SUCCESS) return result;
    result = run_driver.physical_create(handle, size, properties, flags);
    if (result != CUDA_SUCCESS) return run_abandon(device, size, result);
    physical *memory = calloc(1, sizeof *memory);
    run_block block = {(uintptr_t)memory, size, .device = device, .kind = RUN_PHYSICAL};
    pthread_mutex_lock(&lock);
    bool has_handle = memory && add_handle(*handle, memory);
    pthread_mutex_unlock(&lock);
    run_settle(device, size, size);
    if (has_handle && run_ledger_add(block, NULL)) return CUDA_SUCCESS;
    if (!has_handle) free(memory);
    physical_release(*handle);
    run_refund(&block);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

/* The properties say whose memory it is, and there may be no context. */
static CUresult physical_create(CUmemGenericAllocationHandle *handle, size_t size,
                                const CUmemAllocationProp *properties, unsigned long long flags) {
    if (!handle || !properties || properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
        properties->location.id < 0 || properties->location.id >= run_device_count)
        return run_driver.physical_create(handle, size, properties, flags);
    return RUN_ALLOCATE(properties->location.id, size, NULL,
                        attempt(handle, size, properties, flags));
}

/* Libraries call this to tell mapped memory from plain, which the policy's must pass for. */
static CUresult physical_retain(CUmemGenericAllocationHandle *handle, void *address) {
    run_block served;
    if (run_job.policy && run_ledger_find_served((uintptr_t)address, &served))
        return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&lock);
    CUresult result = run_driver.physical_retain(handle, address);
    const run_range *mapping = run_ranges_find(&mappings, (uintptr_t)address, 1);
    if (result == CUDA_SUCCESS && mapping && !add_handle(*handle, mapping->owner)) {
        run_driver.physical_release(*handle);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

static CUresult map(CUdeviceptr ptr, size_t size, size_t offset,
                    CUmemGenericAllocationHandle handle, unsigned long long flags) {
    pthread_mutex_lock(&lock);
    CUresult result = run_driver.map(ptr, size, offset, handle, flags);
    const run_block *entry =
        result == CUDA_SUCCESS ? run_table_find(&handles, key_of(handle)) : NULL;
    if (entry && run_ranges_add(&mappings, (run_range){ptr, size, entry->owner})) {
        ((physical *)entry->owner)->references++;
    } else if (entry) {
        run_driver.unmap(ptr, size);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

static CUresult unmap(CUdeviceptr ptr, size_t size) {
    pthread_mutex_lock(&lock);
    CUresult result = run_driver.unmap(ptr, size);
    for (run_range *mapping;
         result == CUDA_SUCCESS && size && (mapping = run_ranges_find(&mappings, ptr, size));) {
        drop(mapping->owner);
        run_ranges_remove(&mappings, mapping);
    }
    pthread_mutex_unlock(&lock);
    return result;
}

void run_add_virtual_calls(run_calls *calls) {
    calls->physical_create = physical_create;
    calls->physical_retain = physical_retain;
    calls->physical_release = physical_release;
    calls->map = map;
    calls->unmap = unmap;
}
