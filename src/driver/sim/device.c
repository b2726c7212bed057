/* Simulated devices and contexts. */
#include "driver/sim/sim.h"

#include <stdio.h>
#include <string.h>

enum { CONTEXT_STACK_DEPTH = 24, DEVICES_IN_ISLAND = 4 };

#define HOST_MEMORY ((size_t)1 << 40)

static sim_device devices[SIM_MAX_DEVICES];
static sim_device host;
static int device_count = 1;
static size_t device_memory = (size_t)80 << 30;
/* Of ordinals. Aligned as an array usually is, it would waste static thread-local space. */
static _Thread_local uint8_t context_stack[CONTEXT_STACK_DEPTH] __attribute__((aligned(4)));
static _Thread_local int context_depth;

void sim_configure(int count, size_t memory) {
    SIM_LOCKED();
    if (count) device_count = count;
    if (memory) device_memory = memory;
}

sim_device *sim_device_at(int ordinal) {
    return ordinal >= 0 && ordinal < device_count ? &devices[ordinal] : NULL;
}

sim_device *sim_locate(const CUmemLocation *location) {
    if (location->type == CU_MEM_LOCATION_TYPE_DEVICE) return sim_device_at(location->id);
    bool is_host = location->type == CU_MEM_LOCATION_TYPE_HOST ||
                   (location->type == CU_MEM_LOCATION_TYPE_HOST_NUMA && location->id == 0);
    return is_host ? &host : NULL;
}

int sim_device_ordinal(const sim_device *device) {
    return device == &host ? 0 : (int)(device - devices);
}

sim_device *sim_current_device(void) {
    return context_depth ? &devices[context_stack[context_depth - 1]] : NULL;
}

sim_device *sim_host(void) {
    return &host;
}

uint32_t sim_device_bit(const sim_device *device) {
    return 1U << (device == &host ? SIM_MAX_DEVICES : device - devices);
}

size_t sim_device_free(const sim_device *device) {
    size_t total = device == &host ? HOST_MEMORY : device_memory;
    sim_physical_sweep();
    return device->used < total ? total - device->used : 0;
}

bool sim_device_has_room(const sim_device *device, size_t size) {
    if (size > sim_device_free(device)) sim_pools_give_back(device);
    return size <= sim_device_free(device);
}

CUresult sim_device_get_count(int *count) {
    SIM_QUERY();
    *count = device_count;
    return CUDA_SUCCESS;
}

CUresult sim_device_get(CUdevice *device, int ordinal) {
    SIM_QUERY();
    if (!sim_device_at(ordinal)) return CUDA_ERROR_INVALID_DEVICE;
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult sim_device_get_name(char *name, int size, CUdevice device) {
    SIM_QUERY();
    if (!sim_device_at(device)) return CUDA_ERROR_INVALID_DEVICE;
    snprintf(name, (size_t)size, "cumr simulator");
    return CUDA_SUCCESS;
}

CUresult sim_device_get_attribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    SIM_QUERY();
    if (!sim_device_at(device)) return CUDA_ERROR_INVALID_DEVICE;
    static const CUdevice_attribute features[] = {
        CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
        CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES, /* 1 is POSIX file descriptors */
        CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
        CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
        CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
        CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
        CUMR_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY,
        CUMR_ATTRIBUTE_HOST_NUMA_POOLS,
        CUMR_ATTRIBUTE_HOST_POOLS,
        CUMR_ATTRIBUTE_HOST_VIRTUAL_MEMORY};
    *value = 0;
    for (size_t i = 0; i < sizeof features / sizeof *features; i++)
        *value |= attribute == features[i];
    return CUDA_SUCCESS;
}

/* CUDA_VISIBLE_DEVICES renumbers the devices, and hides none. */
static long real_number(CUdevice device) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    for (int skipped = 0; list && skipped < device; skipped++) {
        list = strchr(list, ',');
        if (list) list++;
    }
    if (list && *list >= '0' && *list <= '9') return strtol(list, NULL, 10);
    return device + (getenv("CUDA_VISIBLE_DEVICES") && device ? 128 : 0);
}

CUresult sim_device_get_uuid(CUuuid *uuid, CUdevice device) {
    SIM_QUERY();
    if (!sim_device_at(device)) return CUDA_ERROR_INVALID_DEVICE;
    memcpy(uuid->bytes, "cumr simulator ", sizeof uuid->bytes);
    uuid->bytes[sizeof uuid->bytes - 1] = (char)real_number(device);
    return CUDA_SUCCESS;
}

CUresult sim_device_total_memory(size_t *bytes, CUdevice device) {
    SIM_QUERY();
    if (!sim_device_at(device)) return CUDA_ERROR_INVALID_DEVICE;
    *bytes = device_memory;
    return CUDA_SUCCESS;
}

/* Devices are linked in fours, so that a test can have two that are not. */
static bool are_linked(int device, int peer) {
    return device != peer && device / DEVICES_IN_ISLAND == peer / DEVICES_IN_ISLAND;
}

CUresult sim_device_can_access_peer(int *is_linked, CUdevice device, CUdevice peer) {
    SIM_QUERY();
    if (!sim_device_at(device) || !sim_device_at(peer)) return CUDA_ERROR_INVALID_DEVICE;
    *is_linked = are_linked(device, peer);
    return CUDA_SUCCESS;
}

CUresult sim_context_enable_peer(CUcontext context, unsigned flags) {
    SIM_CALL();
    sim_device *owner = (sim_device *)context;
    const sim_device *user = sim_current_device();
    if (!owner || !user) return CUDA_ERROR_INVALID_CONTEXT;
    if (flags) return CUDA_ERROR_INVALID_VALUE;
    if (!are_linked(sim_device_ordinal(owner), sim_device_ordinal(user)))
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (owner->peers & sim_device_bit(user)) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    owner->peers |= sim_device_bit(user);
    return CUDA_SUCCESS;
}

CUresult sim_context_retain(CUcontext *context, CUdevice device) {
    SIM_CALL();
    *context = (CUcontext)sim_device_at(device);
    if (!*context) return CUDA_ERROR_INVALID_DEVICE;
    devices[device].retains++;
    return CUDA_SUCCESS;
}

CUresult sim_context_get_current(CUcontext *context) {
    SIM_QUERY();
    *context = (CUcontext)sim_current_device();
    return CUDA_SUCCESS;
}

CUresult sim_context_push(CUcontext context) {
    SIM_QUERY();
    if (!context) return CUDA_ERROR_INVALID_VALUE;
    if (context_depth == CONTEXT_STACK_DEPTH) return CUDA_ERROR_OUT_OF_MEMORY;
    context_stack[context_depth++] = (uint8_t)sim_device_ordinal((sim_device *)context);
    return CUDA_SUCCESS;
}

/* Not open to injected failure: it only undoes a push, and no caller could make up for it. */
CUresult sim_context_pop(CUcontext *context) {
    if (!context_depth) return CUDA_ERROR_INVALID_CONTEXT;
    context_depth--;
    if (context) *context = (CUcontext)&devices[context_stack[context_depth]];
    return CUDA_SUCCESS;
}

void sim_wait_for_device(const sim_device *device) {
    uint64_t ticket = sim_last_ticket();
    for (sim_stream *stream = sim_busy_streams(); stream;) {
        if (stream->device != device || sim_has_reached(stream, ticket)) {
            stream = stream->next_busy;
            continue;
        }
        sim_wait_for(stream, ticket);
        stream = sim_busy_streams();
    }
}

CUresult sim_context_synchronize(void) {
    SIM_CALL();
    sim_device *device = sim_current_device();
    if (!device) return CUDA_ERROR_INVALID_CONTEXT;
    SIM_TRY(sim_capture_forbid_device(device));
    sim_wait_for_device(device);
    sim_pools_synchronized(device);
    return CUDA_SUCCESS;
}

CUresult sim_memory_get_info(size_t *free_bytes, size_t *total_bytes) {
    SIM_CALL();
    sim_device *device = sim_current_device();
    if (!device) return CUDA_ERROR_INVALID_CONTEXT;
    *free_bytes = sim_device_free(device);
    *total_bytes = device_memory;
    return CUDA_SUCCESS;
}
