/* How much of a device PyTorch may have, and how much of that is left. */
#include "core/base/tag.h"
#include "core/device/charges.h"
#include "hosts/torch/host.h"
#include "resources/cache/interface.h"

cumr_status cumr_torch_set_fraction(int device, double fraction) {
    size_t total;
    if (!(fraction >= 0 && fraction <= 1))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "invalid fraction %g; it must be from 0 to 1",
                         fraction);
    CUMR_TRY(cumr_device_total_memory(device, &total));
    cumr_footprint_set_limit(device,
                             fraction < 1 ? (size_t)(fraction * (double)total) : CUMR_NO_LIMIT);
    return CUMR_OK;
}

cumr_status cumr_torch_get_limit(int device, size_t *limit, size_t *total_bytes) {
    cumr_footprint footprint;
    CUMR_TRY(cumr_device_total_memory(device, total_bytes));
    cumr_footprint_read(device, &footprint);
    *limit = footprint.limit < *total_bytes ? footprint.limit : *total_bytes;
    return CUMR_OK;
}

cumr_status cumr_torch_largest_request(int device, cumr_cuda_stream stream, size_t *size) {
    cumr_resource *mr;
    size_t total;
    CUMR_TRY(cumr_instance_resource(torch_instance, device, &mr));
    CUMR_TRY(cumr_device_memory_info(device, size, &total));
    cumr_torch_poll(device);
    *size = cumr_min(*size, cumr_footprint_room(device, 0));
    cumr_cache_largest_request(mr, *size, size); /* the policy need not have a cache */

    cumr_quota_usage quota = {.struct_size = sizeof quota};
    if (cumr_quota_get_usage(mr, cumr_tag_name(torch_tag_for(device, stream)), &quota) == CUMR_OK)
        *size = cumr_min(*size, quota.available_bytes);
    return CUMR_OK;
}
