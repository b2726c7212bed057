#include "core/device/context.h"

#include "core/base/thread.h"
#include "core/base/values.h"
#include "core/device/member.h"

#include <cumr/device.h>

#include <pthread.h>
#include <stdio.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static cumr_context contexts[CUMR_MAX_DEVICES];

cumr_status cumr_device_count(int *count) {
    CUMR_REQUIRE_RESULT(count);
    CUMR_TRY(cumr_backend_load());
    CUMR_TRY(CUMR_DRIVER(device_get_count, count));
    if (*count > CUMR_MAX_DEVICES) *count = CUMR_MAX_DEVICES;
    return CUMR_OK;
}

static cumr_status open_context(cumr_context *context, int ordinal) {
    CUcontext handle;
    context->ordinal = ordinal;
    CUMR_TRY(CUMR_DRIVER(device_get, &context->device, ordinal));
    CUMR_TRY(CUMR_DRIVER(device_get_name, context->name, sizeof context->name, context->device));
    CUMR_TRY(CUMR_DRIVER(context_retain, &handle, context->device));
    context->handle = handle;
    return CUMR_OK;
}

static cumr_status check_exists(int ordinal) {
    int count;
    CUMR_TRY(cumr_device_count(&count));
    if (ordinal >= 0 && ordinal < count) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "device %d does not exist; there %s %d", ordinal,
                     count == 1 ? "is" : "are", count);
}

cumr_status cumr_device_total_memory(int device, size_t *bytes) {
    CUdevice handle;
    *bytes = 0;
    CUMR_TRY(check_exists(device));
    CUMR_TRY(CUMR_DRIVER(device_get, &handle, device));
    return CUMR_DRIVER(device_total_memory, bytes, handle);
}

cumr_status cumr_device_uuid(int device, char *text) {
    CUdevice handle;
    CUuuid uuid;
    CUMR_TRY(cumr_backend_load());
    CUMR_TRY(CUMR_DRIVER(device_get, &handle, device));
    CUMR_TRY(CUMR_DRIVER(device_get_uuid, &uuid, handle));
    for (size_t i = 0; i < sizeof uuid.bytes; i++) {
        if (i >= 4 && i <= 10 && i % 2 == 0) *text++ = '-';
        text += snprintf(text, 3, "%02x", (unsigned char)uuid.bytes[i]);
    }
    return CUMR_OK;
}

cumr_status cumr_context_get(int ordinal, cumr_context **context) {
    CUMR_TRY(check_exists(ordinal));
    CUMR_TRY(cumr_member_use(ordinal));
    *context = &contexts[ordinal];
    pthread_mutex_lock(&lock);
    cumr_status status = (*context)->handle ? CUMR_OK : open_context(*context, ordinal);
    pthread_mutex_unlock(&lock);
    return status;
}

cumr_context *cumr_context_if_open(int ordinal) {
    if (cumr_is_forked || !cumr_backend_is_loaded()) return NULL;
    pthread_mutex_lock(&lock);
    cumr_context *context = contexts[ordinal].handle ? &contexts[ordinal] : NULL;
    pthread_mutex_unlock(&lock);
    return context;
}

static bool can_ask_driver(void) {
    return cumr_backend_is_loaded() && !cumr_driver_is_down;
}

CUMR_SLOW_PATH cumr_context *cumr_context_of_stream(CUstream handle) {
    CUcontext owner;
    if (!can_ask_driver() || cumr_driver.stream_get_context(handle, &owner) != CUDA_SUCCESS)
        return NULL;
    cumr_context *found = NULL;
    pthread_mutex_lock(&lock);
    for (int i = 0; i < CUMR_MAX_DEVICES && !found; i++)
        if (contexts[i].handle == owner) found = &contexts[i];
    pthread_mutex_unlock(&lock);
    return found;
}

cumr_status cumr_context_of_pointer(uintptr_t ptr, cumr_context **context) {
    int ordinal;
    *context = NULL;
    if (cumr_driver_has_faulted()) return CUMR_DRIVER_IS_DOWN();
    if (!can_ask_driver()) return CUMR_OK;
    CUresult result =
        cumr_driver.pointer_get_attribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, ptr);
    if (result == CUDA_ERROR_INVALID_VALUE) return CUMR_OK;
    CUMR_TRY(cumr_driver_check(result, cumr_driver_name_pointer_get_attribute));
    return cumr_context_get(ordinal, context);
}

cumr_status cumr_context_require(const cumr_context *context, CUdevice_attribute attribute,
                                 const char *feature) {
    int supported;
    CUMR_TRY(CUMR_DRIVER(device_get_attribute, &supported, attribute, context->device));
    if (supported) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED, "device %d (%s) does not support %s",
                     context->ordinal, context->name, feature);
}

static cumr_status memory_info(const cumr_context *context, size_t *free_bytes,
                               size_t *total_bytes) {
    return CUMR_IN_SCOPE(context, CUMR_DRIVER(memory_get_info, free_bytes, total_bytes));
}

CUMR_SLOW_PATH cumr_status cumr_context_out_of_memory(cumr_context *context, size_t size) {
    size_t free_bytes, total_bytes;
    if (memory_info(context, &free_bytes, &total_bytes) != CUMR_OK)
        return CUMR_FAIL(CUMR_ERROR_OUT_OF_MEMORY,
                         "out of memory: cannot allocate %zu bytes on device %d", size,
                         context->ordinal);
    return CUMR_FAIL(
        CUMR_ERROR_OUT_OF_MEMORY,
        "out of memory: cannot allocate %zu bytes on device %d (%s asked for; %s of %s free)", size,
        context->ordinal, cumr_format_size(size).text, cumr_format_size(free_bytes).text,
        cumr_format_size(total_bytes).text);
}

cumr_status cumr_device_name(int device, const char **name) {
    CUMR_REQUIRE_RESULT(name);
    cumr_context *context;
    CUMR_TRY(cumr_context_get(device, &context));
    *name = context->name;
    return CUMR_OK;
}

cumr_status cumr_device_memory_info(int device, size_t *free_bytes, size_t *total_bytes) {
    CUMR_REQUIRE(free_bytes);
    CUMR_REQUIRE(total_bytes);
    *free_bytes = *total_bytes = 0;
    cumr_context *context;
    CUMR_TRY(cumr_context_get(device, &context));
    return memory_info(context, free_bytes, total_bytes);
}

cumr_status cumr_device_share(int device, double share, size_t *bytes) {
    size_t free_bytes, total_bytes;
    if (!(share >= 0 && share <= 1))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "a share of the device is from 0 to 100%%, not %g%%", share * 100);
    if (device == CUMR_NO_DEVICE)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "the resource has no device to take a share of; give the limit in bytes");
    CUMR_TRY(cumr_device_memory_info(device, &free_bytes, &total_bytes));
    /* A hair more, since a share such as 0.29 is stored as a little less. */
    *bytes = (size_t)(share * (double)total_bytes + 0.001);
    return CUMR_OK;
}
