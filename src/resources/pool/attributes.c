/* A pool's attributes and handle. */
#include "core/lifetime/front.h"
#include "resources/pool/pool.h"

/* The public attributes have the driver's numbers. The first three are ints there. */
static cumr_status access_attribute(cumr_resource *mr, cumr_pool_attribute attribute, bool is_write,
                                    uint64_t *value) {
    CUMR_REFUSE_IF_FORKED();
    if (attribute < CUMR_POOL_REUSE_FOLLOW_EVENT_DEPENDENCIES ||
        attribute > CUMR_POOL_USED_MEM_HIGH)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "%d is not a pool attribute", (int)attribute);
    if (mr->ops->is_graph_memory)
        return cumr_graph_memory_attribute(mr, attribute, is_write, value);
    CUMR_TRY(pool_check(mr));
    if (((pool *)mr)->facts.is_mapped) return pool_refuse_mapped("use the attributes of");
    bool is_flag = attribute < CUMR_POOL_RELEASE_THRESHOLD;
    int flag = *value != 0;
    void *slot = is_flag ? (void *)&flag : (void *)value;
    CUmemoryPool handle = ((pool *)mr)->facts.handle;
    CUmemPool_attribute code = (CUmemPool_attribute)attribute;
    if (is_write)
        return CUMR_IN_SCOPE(mr->context, CUMR_DRIVER(pool_set_attribute, handle, code, slot));
    cumr_status status =
        CUMR_IN_SCOPE(mr->context, CUMR_DRIVER(pool_get_attribute, handle, code, slot));
    if (is_flag) *value = flag != 0;
    return status;
}

cumr_status cumr_pool_read(cumr_resource *mr, cumr_pool_attribute attribute, uint64_t *value) {
    *value = 0;
    return access_attribute(mr, attribute, false, value);
}

cumr_status cumr_pool_write(cumr_resource *mr, cumr_pool_attribute attribute, uint64_t value) {
    if (attribute == CUMR_POOL_RESERVED_MEM_CURRENT || attribute == CUMR_POOL_USED_MEM_CURRENT)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "a pool's current figures are read-only");
    if (value && (attribute == CUMR_POOL_RESERVED_MEM_HIGH || attribute == CUMR_POOL_USED_MEM_HIGH))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "a high-water mark can only be reset to 0");
    return access_attribute(mr, attribute, true, &value);
}

cumr_status cumr_pool_get_attribute(cumr_resource *mr, cumr_pool_attribute attribute,
                                    uint64_t *value) {
    CUMR_REQUIRE_RESULT(value);
    CUMR_REQUIRE(mr);
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter(mr, &entry));
    return cumr_resource_leave(&entry, cumr_pool_read(entry.mr, attribute, value));
}

cumr_status cumr_pool_set_attribute(cumr_resource *mr, cumr_pool_attribute attribute,
                                    uint64_t value) {
    CUMR_REQUIRE(mr);
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter(mr, &entry));
    return cumr_resource_leave(&entry, cumr_pool_write(entry.mr, attribute, value));
}

cumr_status cumr_pool_handle(cumr_resource *mr, cumr_cuda_pool *handle) {
    CUMR_REQUIRE_RESULT(handle);
    CUMR_REQUIRE(mr);
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter(mr, &entry));
    if (cumr_pool_facts_of(entry.mr)) *handle = cumr_pool_facts_of(entry.mr)->handle;
    return cumr_resource_leave(&entry, pool_check(entry.mr));
}
