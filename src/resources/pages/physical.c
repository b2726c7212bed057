/* Physical memory, from its creation or import to its release. */
#include "resources/pages/pages.h"

#include "core/device/charges.h"
#include "core/ops/managed.h"
#include "core/stream/deferred.h"
#include "resources/ipc/descriptor.h"

static CUmemAllocationProp device_memory(const cumr_context *context, unsigned abilities) {
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = abilities & CUMR_PHYSICAL_EXPORTABLE
                                    ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                                    : CU_MEM_HANDLE_TYPE_NONE,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = context->ordinal},
        .allocFlags.gpuDirectRDMACapable = (abilities & CUMR_PHYSICAL_RDMA) != 0};
}

cumr_status cumr_mapping_granularity(const cumr_context *context, size_t *granularity) {
    CUMR_TRY(cumr_context_require(context, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
                                  "virtual memory management"));
    CUmemAllocationProp properties = device_memory(context, 0);
    return CUMR_DRIVER(get_granularity, granularity, &properties,
                       CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
}

cumr_status cumr_physical_abilities(const cumr_context *context, unsigned *abilities) {
    int has_rdma, has_fds;
    CUMR_TRY(CUMR_DRIVER(device_get_attribute, &has_rdma,
                         CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
                         context->device));
    CUMR_TRY(CUMR_DRIVER(device_get_attribute, &has_fds,
                         CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
                         context->device));
    *abilities = (has_rdma ? CUMR_PHYSICAL_RDMA : 0U) | (has_fds ? CUMR_PHYSICAL_EXPORTABLE : 0U);
    return CUMR_OK;
}

static bool is_in_footprint(const cumr_physical *physical) {
    return !physical->is_imported && cumr_physical_device(physical) != CUMR_NO_DEVICE;
}

static void discard(cumr_physical **physical) {
    cumr_physical *self = *physical;
    if (is_in_footprint(self) && self->size_class == CUMR_ALL_SIZES)
        cumr_footprint_cancel(self->location.id, self->size);
    else if (is_in_footprint(self))
        cumr_footprint_refund(self->location.id, self->size_class, self->size);
    free(self);
    *physical = NULL;
}

static bool is_refusal(CUresult result) {
    return result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED ||
           result == CUDA_ERROR_NOT_PERMITTED || result == CUDA_ERROR_INVALID_DEVICE;
}

static cumr_status create(const CUmemAllocationProp *properties, size_t size,
                          cumr_physical **physical, bool *is_refused) {
    *is_refused = false;
    cumr_physical *self = malloc(sizeof *self);
    if (!self) return CUMR_NO_HOST_MEMORY();
    *self = (cumr_physical){.size = size, .location = properties->location};
    cumr_status status =
        is_in_footprint(self) ? cumr_footprint_precharge(self->location.id, size) : CUMR_OK;
    if (status != CUMR_OK) {
        free(self);
        return status;
    }
    CUresult result = cumr_driver.physical_create(&self->handle, size, properties, 0);
    *is_refused = is_refusal(result);
    status = cumr_check_located(result, cumr_driver_name_physical_create, &properties->location);
    if (status != CUMR_OK) {
        discard(&self);
        return status;
    }
    self->is_exportable = properties->requestedHandleTypes != 0;
    cumr_live_add(CUMR_LIVE_PHYSICAL_ALLOCATIONS, 1);
    *physical = self;
    return CUMR_OK;
}

cumr_status cumr_physical_create(const CUmemAllocationProp *properties, size_t size,
                                 cumr_physical **physical) {
    bool is_refused;
    return create(properties, size, physical, &is_refused);
}

/* It tries each subset of the abilities, from all down to none. */
cumr_status cumr_physical_create_at_best(const cumr_context *context, unsigned *abilities,
                                         size_t size, cumr_physical **physical) {
    for (unsigned tried = *abilities;; tried = (tried - 1) & *abilities) {
        CUmemAllocationProp properties = device_memory(context, tried);
        bool is_refused;
        cumr_status status = create(&properties, size, physical, &is_refused);
        if (status == CUMR_OK) *abilities = tried;
        if (!is_refused || !tried) return status;
    }
}

cumr_status cumr_physical_export(CUmemGenericAllocationHandle handle, size_t chunk, int *fd) {
    CUresult result =
        cumr_driver.physical_export(fd, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    return cumr_ipc_check_export(result, cumr_driver_name_physical_export, chunk, fd);
}

static cumr_status import(cumr_physical *self, int fd, size_t chunk) {
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp actual;
    CUresult result = cumr_driver.physical_import(&handle, (void *)(intptr_t)fd,
                                                  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    CUMR_TRY(cumr_ipc_check_import(result, cumr_driver_name_physical_import, chunk,
                                   "allocation that can be imported"));
    self->handle = handle;
    cumr_live_add(CUMR_LIVE_PHYSICAL_ALLOCATIONS, 1);
    CUMR_TRY(CUMR_DRIVER(physical_get_properties, &actual, handle));
    self->location = actual.location;
    if (actual.location.type != CU_MEM_LOCATION_TYPE_DEVICE) return CUMR_OK;
    return cumr_check_device_number(actual.location.id);
}

cumr_status cumr_physical_import(int fd, size_t size, size_t chunk, cumr_physical **physical) {
    cumr_physical *self = malloc(sizeof *self);
    if (!self) return CUMR_NO_HOST_MEMORY();
    *self = (cumr_physical){.size = size, .is_imported = true};
    cumr_status status = import(self, fd, chunk);
    if (status == CUMR_OK) *physical = self;
    else if (self->handle) cumr_physical_drop(&self);
    else free(self);
    return status;
}

void cumr_physical_count(cumr_physical *physical, cumr_size_class size_class) {
    if (!is_in_footprint(physical) || physical->size_class == size_class) return;
    if (physical->size_class == CUMR_ALL_SIZES)
        cumr_footprint_keep(physical->location.id, size_class, physical->size);
    else
        cumr_footprint_move(physical->location.id, physical->size_class, size_class,
                            physical->size);
    physical->size_class = size_class;
}

cumr_status cumr_physical_release(cumr_physical **physical) {
    if (!*physical) return CUMR_OK;
    if (!cumr_driver_is_down) CUMR_TRY(CUMR_DRIVER(physical_release, (*physical)->handle));
    cumr_live_add(CUMR_LIVE_PHYSICAL_ALLOCATIONS, -1);
    discard(physical);
    return CUMR_OK;
}

void cumr_physical_abandon(cumr_physical **physical) {
    if (*physical && (*physical)->size_class == CUMR_ALL_SIZES)
        cumr_physical_count(*physical, CUMR_LARGE);
    free(*physical);
    *physical = NULL;
}

typedef struct {
    cumr_deferred deferred;
    cumr_physical *physical;
} unreleased;

/* The first failure has been reported. After a second, only a poll tries. */
static void release_again(cumr_deferred *deferred) {
    unreleased *self = (unreleased *)deferred;
    CUMR_KEEPING_ERROR(cumr_physical_release(&self->physical));
    deferred->host_stream = (CUstream)self; /* no stream's */
    if (self->physical) cumr_deferred_add(deferred);
    else free(self);
}

static void release_now_or_later(cumr_physical **physical) {
    cumr_status failure = cumr_physical_release(physical);
    if (failure == CUMR_OK) return;
    unreleased *self = cumr_driver_is_down ? NULL : malloc(sizeof *self);
    if (!self) {
        cumr_driver_destroyed(failure, "physical memory");
        cumr_physical_abandon(physical);
        return;
    }
    cumr_report(failure, "physical memory is released later: %s", cumr_last_error());
    *self = (unreleased){{.retry = release_again}, *physical};
    *physical = NULL;
    cumr_deferred_add(&self->deferred);
}

void cumr_physical_drop(cumr_physical **physical) {
    CUMR_KEEPING_ERROR(release_now_or_later(physical));
}
