/* libcumr_plugin.so: one instance behind plain functions. */
#include "core/base/thread.h"
#include "hosts/instance.h"

#include <cumr/plugin.h>

static cumr_instance *const instance = &cumr_instance_from_variables;

/* A framework goes on calling while the process exits, and in a forked child. */
CUMR_SLOW_PATH static void report_unless_ending(cumr_status status) {
    if (!cumr_instances_are_exiting() && !cumr_is_forked)
        cumr_report(status, "%s", cumr_last_error());
}

static cumr_status allocate(size_t size, int device, cumr_cuda_stream stream, void **ptr) {
    cumr_resource *mr;
    CUMR_TRY(cumr_instance_find(instance, device, &mr));
    return cumr_allocate(mr, size, stream, ptr);
}

void *cumr_plugin_alloc(size_t size, int device, cumr_cuda_stream stream) {
    void *ptr = NULL;
    cumr_status status = size ? allocate(size, device, stream, &ptr) : CUMR_OK;
    if (CUMR_UNLIKELY(status != CUMR_OK)) report_unless_ending(status);
    return ptr;
}

static cumr_status deallocate(void *ptr, int device, cumr_cuda_stream stream) {
    CUMR_TRY(cumr_check_device_number(device));
    cumr_resource *mr = instance->resources[device];
    if (CUMR_UNLIKELY(!mr))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "ptr %p was not allocated on device %d", ptr,
                         device);
    return cumr_deallocate_on(mr, ptr, stream);
}

void cumr_plugin_free(void *ptr, size_t size, int device, cumr_cuda_stream stream) {
    (void)size;
    cumr_status status = ptr ? deallocate(ptr, device, stream) : CUMR_OK;
    if (CUMR_UNLIKELY(status != CUMR_OK)) cumr_report(status, "%s", cumr_last_error());
}

void cumr_plugin_record_stream(void *ptr, cumr_cuda_stream stream) {
    cumr_status status = ptr ? cumr_instance_record_stream(instance, ptr, stream) : CUMR_OK;
    if (status != CUMR_OK) cumr_report(status, "%s", cumr_last_error());
}

void cumr_plugin_trim(void) {
    cumr_status status = instance->is_closed ? CUMR_OK : cumr_instance_trim(instance, 0);
    if (status != CUMR_OK) report_unless_ending(status);
}

void cumr_plugin_close(void) {
    cumr_instance_close(instance);
}
