/* A VirtualMemoryResource's options, checked against the device. */
#include "core/base/values.h"
#include "core/ops/managed.h"
#include "resources/virtual/virtual.h"

#include <inttypes.h>

static cumr_status check_enumerations(const cumr_virtual_memory_options *options) {
    const char *name = NULL;
    if ((unsigned)options->handle_type > CUMR_HANDLE_NONE) name = "handle_type";
    if ((unsigned)options->granularity > CUMR_GRANULARITY_MINIMUM) name = "granularity";
    if ((unsigned)options->self_access > CUMR_ACCESS_NONE) name = "self_access";
    if ((unsigned)options->peer_access > CUMR_ACCESS_NONE) name = "peer_access";
    if (name) return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "%s has an unknown value", name);
    if (!options->numa_id || options->location_type == CUMR_LOCATION_HOST_NUMA) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "numa_id needs the location_type host_numa");
}

static cumr_status choose_location(const cumr_context *context,
                                   const cumr_virtual_memory_options *options,
                                   CUmemLocation *chosen) {
    cumr_location location = {options->location_type, options->numa_id};
    CUMR_TRY(cumr_context_require(context, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
                                  "virtual memory management"));
    if (location.type == CUMR_LOCATION_HOST) {
        CUMR_TRY(cumr_source_require_cuda_13("virtual memory on the host; host_numa needs less"));
        CUMR_TRY(cumr_context_require(context, CUMR_ATTRIBUTE_HOST_VIRTUAL_MEMORY,
                                      "virtual memory on the host"));
    } else if (location.type == CUMR_LOCATION_HOST_NUMA) {
        CUMR_TRY(cumr_source_require_newer(context, CUMR_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY,
                                           "virtual memory on a NUMA node"));
    } else if ((unsigned)location.type <= CUMR_LOCATION_DEVICE) {
        location = (cumr_location){CUMR_LOCATION_DEVICE, context->ordinal};
    }
    return cumr_location_convert(location, "location_type", false, chosen);
}

static cumr_status choose_handle_type(const cumr_context *context, cumr_handle_type wanted,
                                      CUmemAllocationProp *properties) {
    if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE && wanted == CUMR_HANDLE_POSIX_FD)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "virtual memory on the host cannot have the handle type posix_fd; share a "
                         "PinnedMemoryResource");
    if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE || wanted == CUMR_HANDLE_NONE)
        return CUMR_OK;
    cumr_status status = cumr_context_require(
        context, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
        "the handle type posix_fd");
    if (status == CUMR_OK)
        properties->requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    return status == CUMR_ERROR_NOT_SUPPORTED && !wanted ? CUMR_OK : status;
}

static cumr_status check_unchanged(const cumr_virtual_memory_options *options,
                                   const CUmemAllocationProp *own) {
    if (options->handle_type &&
        (options->handle_type == CUMR_HANDLE_POSIX_FD) != (own->requestedHandleTypes != 0))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "a new chunk cannot have another handle_type than its resource");
    if (options->location_type && ((int)options->location_type != (int)own->location.type ||
                                   (options->location_type == CUMR_LOCATION_HOST_NUMA &&
                                    options->numa_id != own->location.id)))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "a new chunk cannot have another location than its resource");
    return CUMR_OK;
}

static cumr_status choose_access(const cumr_virtual_memory_options *options,
                                 virtual_settings *settings) {
    virtual_access *access = &settings->access;
    bool is_on_device = settings->properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    if (options->self_access) access->self = options->self_access;
    if (options->peer_access) access->peer = options->peer_access;
    if (options->peers || options->peer_count)
        CUMR_TRY(cumr_source_peers(settings->context, options->peers, options->peer_count,
                                   is_on_device, &access->peers));
    if (access->self == CUMR_ACCESS_NONE && (!access->peers || access->peer == CUMR_ACCESS_NONE))
        return CUMR_FAIL(
            CUMR_ERROR_INVALID_ARGUMENT,
            "self_access is none and no peer has any, so no device could use the memory");
    if (!options->gpu_direct_rdma) return CUMR_OK;
    settings->properties.allocFlags.gpuDirectRDMACapable = 1;
    return cumr_context_require(settings->context,
                                CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
                                "GPUDirect RDMA");
}

static cumr_status ask_granularity(const virtual_settings *settings, bool is_minimum,
                                   size_t *size) {
    CUresult result = cumr_driver.get_granularity(
        size, &settings->properties,
        is_minimum ? CU_MEM_ALLOC_GRANULARITY_MINIMUM : CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
    return cumr_check_located(result, cumr_driver_name_get_granularity,
                              &settings->properties.location);
}

static cumr_status choose_addresses(const cumr_virtual_memory_options *options,
                                    virtual_settings *settings) {
    if (!settings->least_granularity)
        CUMR_TRY(ask_granularity(settings, true, &settings->least_granularity));
    if (options->granularity || !settings->granularity)
        CUMR_TRY(ask_granularity(settings, options->granularity == CUMR_GRANULARITY_MINIMUM,
                                 &settings->granularity));
    if (options->addr_align & (options->addr_align - 1) ||
        options->addr_align >= CUMR_BEYOND_ANY_DEVICE)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "addr_align %zu is not a power of two, or is too large",
                         options->addr_align);
    if (options->addr_hint % settings->granularity)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "addr_hint 0x%" PRIxPTR " is not a multiple of the granularity, %zu",
                         options->addr_hint, settings->granularity);
    if (options->addr_hint) settings->hint = options->addr_hint;
    if (options->addr_align) settings->alignment = options->addr_align;
    if (settings->alignment < settings->granularity) settings->alignment = settings->granularity;
    /* Only the alignment is assured. */
    if (settings->hint % settings->alignment) settings->hint = 0;
    return CUMR_OK;
}

cumr_status virtual_settle(cumr_context *context, const cumr_virtual_memory_options *options,
                           const virtual_settings *inherited, virtual_settings *settings) {
    cumr_virtual_memory_options own;
    CUMR_TRY(cumr_read_struct("options", options, &own, sizeof own));
    CUMR_TRY(check_enumerations(&own));
    if (inherited) {
        *settings = *inherited;
        CUMR_TRY(check_unchanged(&own, &inherited->properties));
    } else {
        *settings =
            (virtual_settings){.context = context,
                               .properties.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .access = {CUMR_ACCESS_READ_WRITE, CUMR_ACCESS_READ_WRITE, 0}};
        CUMR_TRY(choose_location(context, &own, &settings->properties.location));
        CUMR_TRY(choose_handle_type(context, own.handle_type, &settings->properties));
    }
    CUMR_TRY(choose_access(&own, settings));
    return choose_addresses(&own, settings);
}
