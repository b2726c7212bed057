/* Resources that a host writes as a table of functions. */
#include "core/base/values.h"
#include "core/lifetime/resource.h"

typedef struct {
    cumr_resource base;
    cumr_resource_functions functions;
    void *user;
    CUstream null_stream; /* what the functions get in place of NULL */
} custom;

/* A host that fails without cumr_set_error must not leave an older failure's text behind. */
static cumr_status explain(cumr_status status, const char *function) {
    if (status == CUMR_OK) return CUMR_OK;
    if (status < CUMR_OK || status > CUMR_ERROR_IO) status = CUMR_ERROR_DRIVER;
    if (cumr_error_serial()) return status;
    return CUMR_FAIL(status, "the host's %s failed: %s", function, cumr_status_name(status));
}

/* From a release, INVALID_ARGUMENT would say that nothing ran. */
static cumr_status call_deallocate(const custom *self, const cumr_block *block, CUstream stream) {
    cumr_error_clear();
    cumr_status status = self->functions.deallocate(self->user, (void *)block->ptr, block->capacity,
                                                    stream ? stream : self->null_stream);
    return explain(status == CUMR_ERROR_INVALID_ARGUMENT ? CUMR_ERROR_DRIVER : status,
                   "deallocate");
}

static cumr_status call_allocate(const custom *self, cumr_block *block, CUstream stream) {
    void *ptr = NULL;
    cumr_error_clear();
    CUMR_TRY(explain(self->functions.allocate(self->user, block->size,
                                              stream ? stream : self->null_stream, &ptr),
                     "allocate"));
    if (!ptr)
        return CUMR_FAIL(CUMR_ERROR_OUT_OF_MEMORY,
                         "out of memory: the host's allocate gave NULL for %zu bytes", block->size);
    block->ptr = (uintptr_t)ptr;
    if (!(self->base.access & CUMR_DEVICE_ACCESSIBLE) || block->ptr % CUMR_ALIGNMENT == 0)
        return CUMR_OK;
    call_deallocate(self, block, stream);
    return CUMR_FAIL(
        CUMR_ERROR_INVALID_ARGUMENT,
        "the host's allocate gave device memory at %p, which is not aligned to %d bytes", ptr,
        CUMR_ALIGNMENT);
}

static cumr_status custom_allocate(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    const custom *self = (custom *)mr;
    if (!order->context) return call_allocate(self, block, cumr_unbind_token(order->handle));
    cumr_use use;
    CUMR_TRY(cumr_use_begin(&use, order, 0));
    cumr_status status = CUMR_IN_SCOPE(mr->context, call_allocate(self, block, use.handle));
    if (status == CUMR_OK && !use.capturing && cumr_use_settle(&use) != CUMR_OK)
        cumr_report(CUMR_ERROR_DRIVER, "%s", cumr_last_error());
    return cumr_use_end(&use, status);
}

static cumr_status custom_free(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    const custom *self = (custom *)mr;
    if (!order->context) return call_deallocate(self, block, cumr_unbind_token(order->handle));
    if (cumr_driver_is_down) return call_deallocate(self, block, NULL);
    cumr_use use;
    CUMR_TRY(cumr_use_begin(&use, order, CUMR_USE_CHECK_CAPTURE));
    cumr_status status = use.capturing
                             ? CUMR_PUT_OFF
                             : CUMR_IN_SCOPE(mr->context, call_deallocate(self, block, use.handle));
    return cumr_use_end(&use, status);
}

static void custom_end(cumr_resource *mr) {
    const custom *self = (custom *)mr;
    if (self->functions.destroy) self->functions.destroy(self->user);
}

static const cumr_resource_ops ops = {.name = "the host's resource",
                                      .allocate = custom_allocate,
                                      .free = custom_free,
                                      .end = custom_end};

cumr_status cumr_resource_create(const cumr_resource_functions *functions, void *user, int device,
                                 unsigned access, cumr_resource **mr) {
    CUMR_REQUIRE_RESULT(mr);
    CUMR_REQUIRE(functions);
    cumr_resource_functions table;
    cumr_context *context = NULL;
    CUMR_TRY(cumr_read_struct("functions", functions, &table, sizeof table));
    CUMR_REQUIRE(table.allocate);
    CUMR_REQUIRE(table.deallocate);
    CUstream null_stream = access & CUMR_NAMES_LEGACY_STREAM ? CU_STREAM_LEGACY : NULL;
    access &= ~(unsigned)CUMR_NAMES_LEGACY_STREAM;
    unsigned both = CUMR_DEVICE_ACCESSIBLE | CUMR_HOST_ACCESSIBLE;
    if ((!access || access > both) && access != (both | CUMR_MANAGED))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "access must be CUMR_DEVICE_ACCESSIBLE, CUMR_HOST_ACCESSIBLE or both, and "
                         "CUMR_MANAGED needs both");
    if (device != CUMR_NO_DEVICE) CUMR_TRY(cumr_context_get(device, &context));
    CUMR_TRY(cumr_resource_new(sizeof(custom), &ops, context, access, mr));
    ((custom *)*mr)->functions = table;
    ((custom *)*mr)->user = user;
    ((custom *)*mr)->null_stream = null_stream;
    return CUMR_OK;
}
