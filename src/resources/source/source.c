/* What several sources of memory do alike. */
#include "resources/source/source.h"

#include "core/device/charges.h"

bool cumr_source_is_exhausted(cumr_status status) {
    return status == CUMR_ERROR_OUT_OF_MEMORY && !cumr_error_is_no_host_memory();
}

cumr_status cumr_source_out_of_memory(const cumr_resource *mr, size_t size) {
    if (mr->access & CUMR_HOST_ACCESSIBLE)
        return CUMR_FAIL(CUMR_ERROR_OUT_OF_MEMORY,
                         "out of memory: cannot allocate %zu bytes of %s memory", size,
                         mr->access & CUMR_MANAGED ? "managed" : "pinned host");
    cumr_context_out_of_memory(mr->context, size);
    return cumr_footprint_name_limit(mr->context->ordinal);
}

cumr_status cumr_source_wait_for_release(const cumr_order *order) {
    return CUMR_IN_USE(use, order, CUMR_USE_CONTEXT | CUMR_USE_CHECK_CAPTURE,
                       use.capturing ? CUMR_PUT_OFF : CUMR_DRIVER(stream_synchronize, use.handle));
}

cumr_status cumr_source_require_cuda_13(const char *feature) {
    if (cumr_driver.version >= CUMR_CUDA_13) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                     "the driver supports CUDA %d.%d, and it takes 13.0 for %s",
                     cumr_driver.version / 1000, cumr_driver.version % 1000 / 10, feature);
}

cumr_status cumr_source_require_newer(const cumr_context *context, CUdevice_attribute attribute,
                                      const char *feature) {
    if (cumr_driver.version < CUMR_CUDA_13) return CUMR_OK;
    return cumr_context_require(context, attribute, feature);
}

cumr_status cumr_source_peers(const cumr_context *context, const int *devices, size_t count,
                              bool needs_link, uint64_t *peers) {
    *peers = 0;
    if (count && !devices)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the list of peers is NULL");
    for (size_t i = 0; i < count; i++) {
        cumr_context *peer;
        int is_linked = 1;
        CUMR_TRY(cumr_context_get(devices[i], &peer));
        if (peer == context) continue;
        if (needs_link)
            CUMR_TRY(
                CUMR_DRIVER(device_can_access_peer, &is_linked, peer->device, context->device));
        if (!is_linked)
            return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                             "device %d does not support peer access to device %d", peer->ordinal,
                             context->ordinal);
        *peers |= (uint64_t)1 << peer->ordinal;
    }
    return CUMR_OK;
}
