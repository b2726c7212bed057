/* Prefetch and advice. The public numbers of locations and of advice are the driver's. */
#include "core/ops/managed.h"
#include "core/base/values.h"

cumr_status cumr_location_convert(cumr_location location, const char *name, bool is_optional,
                                  CUmemLocation *converted) {
    cumr_context *context;
    *converted = (CUmemLocation){(CUmemLocationType)location.type, location.id};
    switch (location.type) {
    case CUMR_LOCATION_DEVICE: return cumr_context_get(location.id, &context);
    case CUMR_LOCATION_HOST_NUMA:
        if (location.id >= 0) return CUMR_OK;
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "NUMA node %d does not exist", location.id);
    case CUMR_LOCATION_NONE:
        if (!is_optional) return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "%s is missing", name);
        /* fall through */
    case CUMR_LOCATION_HOST: converted->id = 0; return CUMR_OK;
    }
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "%s has the unknown type %d", name,
                     (int)location.type);
}

cumr_status cumr_check_located(CUresult result, const char *call, const CUmemLocation *location) {
    if (location->type == CU_MEM_LOCATION_TYPE_HOST_NUMA &&
        (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_INVALID_DEVICE))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "%s refused NUMA node %d; does it exist?",
                         call, location->id);
    return cumr_driver_check(result, call);
}

cumr_status cumr_managed_check(const cumr_buffer *buffer) {
    CUMR_REFUSE_IF_FORKED();
    if (buffer->access & CUMR_MANAGED && buffer->context) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "the buffer is not managed memory; take it from a ManagedMemoryResource");
}

cumr_status cumr_managed_prefetch(cumr_buffer *buffer, cumr_location location,
                                  const cumr_order *order) {
    CUmemLocation target;
    cumr_use use;
    CUMR_TRY(cumr_managed_check(buffer));
    CUMR_TRY(cumr_location_convert(location, "the location", false, &target));
    if (!buffer->size) return CUMR_OK;
    CUMR_TRY(cumr_use_begin(&use, order, CUMR_USE_CONTEXT | CUMR_USE_CHECK_CAPTURE));
    if (use.capturing)
        return cumr_use_end(&use, CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                                            "cannot prefetch while the stream is capturing"));
    CUresult result = cumr_driver.prefetch(buffer->ptr, buffer->size, target, 0, use.handle);
    cumr_status status = cumr_check_located(result, cumr_driver_name_prefetch, &target);
    return cumr_use_end(&use, status == CUMR_OK ? cumr_use_settle(&use) : status);
}

cumr_status cumr_buffer_prefetch(cumr_buffer *buffer, cumr_location location,
                                 cumr_cuda_stream stream) {
    CUMR_REQUIRE(buffer);
    cumr_order order = cumr_order_of_handle(stream, buffer->context);
    return cumr_managed_prefetch(buffer, location, &order);
}

static cumr_status advise(const cumr_buffer *buffer, cumr_advice advice, CUmemLocation target) {
    CUresult result = cumr_driver.advise(buffer->ptr, buffer->size, (CUmem_advise)advice, target);
    if (result != CUDA_ERROR_NOT_SUPPORTED)
        return cumr_check_located(result, cumr_driver_name_advise, &target);
    return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED, "the driver takes no advice on this memory; use "
                                               "a ManagedMemoryResource that is not pooled");
}

cumr_status cumr_buffer_advise(cumr_buffer *buffer, cumr_advice advice, cumr_location location) {
    CUMR_REQUIRE(buffer);
    CUMR_TRY(cumr_managed_check(buffer));
    if (advice < CUMR_ADVICE_SET_READ_MOSTLY || advice > CUMR_ADVICE_UNSET_ACCESSED_BY)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "%d is no advice", (int)advice);
    bool is_access = advice >= CUMR_ADVICE_SET_ACCESSED_BY;
    if (is_access && location.type == CUMR_LOCATION_HOST_NUMA)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "accessed_by takes a device or the host, not a NUMA node");
    CUmemLocation target = {CU_MEM_LOCATION_TYPE_HOST, 0}; /* the driver checks it even if unused */
    if (is_access || advice == CUMR_ADVICE_SET_PREFERRED_LOCATION)
        CUMR_TRY(cumr_location_convert(location, "the location", false, &target));
    if (!buffer->size) return CUMR_OK;
    return CUMR_IN_SCOPE(buffer->context, advise(buffer, advice, target));
}

static cumr_status ask(const cumr_buffer *buffer, CUmem_range_attribute attribute, int *values,
                       size_t count) {
    return CUMR_DRIVER(range_get_attribute, values, count * sizeof *values, attribute, buffer->ptr,
                       buffer->size);
}

static cumr_status ask_location(const cumr_buffer *buffer, CUmem_range_attribute type_attribute,
                                CUmem_range_attribute id_attribute, cumr_location *location) {
    int type = 0;
    CUMR_TRY(ask(buffer, type_attribute, &type, 1));
    location->type = (cumr_location_type)type;
    bool has_id = type == CUMR_LOCATION_DEVICE || type == CUMR_LOCATION_HOST_NUMA;
    return has_id ? ask(buffer, id_attribute, &location->id, 1) : CUMR_OK;
}

static cumr_status read_state(const cumr_buffer *buffer, cumr_managed_state *state) {
    int read_mostly, count, accessors[CUMR_MAX_DEVICES + 1];
    CUMR_TRY(cumr_device_count(&count));
    CUMR_TRY(ask(buffer, CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, &read_mostly, 1));
    CUMR_TRY(ask(buffer, CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, accessors, (size_t)count + 1));
    state->read_mostly = read_mostly;
    for (int i = 0; i <= count; i++) {
        state->accessed_by_host |= accessors[i] == CU_DEVICE_CPU;
        if (accessors[i] >= 0 && accessors[i] < CUMR_MAX_DEVICES)
            state->accessed_by_devices |= (uint64_t)1 << accessors[i];
    }
    CUMR_TRY(ask_location(buffer, CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE,
                          CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID,
                          &state->preferred_location));
    return ask_location(buffer, CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE,
                        CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID,
                        &state->last_prefetch_location);
}

cumr_status cumr_buffer_get_managed_state(cumr_buffer *buffer, cumr_managed_state *state) {
    CUMR_REQUIRE(state);
    cumr_managed_state own = {0};
    CUMR_TRY(cumr_write_struct("state", &own, sizeof own, state));
    CUMR_REQUIRE(buffer);
    CUMR_TRY(cumr_managed_check(buffer));
    if (!buffer->size) return CUMR_OK;
    CUMR_TRY(CUMR_IN_SCOPE(buffer->context, read_state(buffer, &own)));
    return cumr_write_struct("state", &own, sizeof own, state);
}
