#include "adaptors/adaptor.h"

cumr_status cumr_adaptor_new(size_t size, const cumr_resource_ops *ops, cumr_resource *upstream,
                             cumr_resource **mr) {
    cumr_entry entry;
    CUMR_TRY(cumr_resource_enter(upstream, &entry));
    unsigned depth = entry.mr->depth + 1;
    if (depth > CUMR_MOST_ADAPTORS)
        return cumr_resource_leave(&entry, CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                                                     "cannot stack more than %d adaptors",
                                                     CUMR_MOST_ADAPTORS));
    cumr_status status = cumr_resource_new(size, ops, entry.mr->context, entry.mr->access, mr);
    if (status == CUMR_OK) {
        cumr_resource *self = *mr;
        self->is_ipc_enabled = entry.mr->is_ipc_enabled;
        self->upstream = cumr_resource_retain(upstream);
        self->has_upstream_handle = true;
        self->may_pass_through = entry.mr == upstream;
        self->reaches_headers = upstream->reaches_headers;
        self->needs_address = ops->on.releasing || upstream->needs_address;
        self->depth = depth;
    }
    return cumr_resource_leave(&entry, status);
}

void cumr_adaptor_link(cumr_resource *mr) {
    mr->has_upstream_handle = false;
    cumr_resource_ref(mr->upstream);
    cumr_resource_release(mr->upstream);
}

cumr_status cumr_adaptor_create(cumr_resource *upstream, cumr_resource **mr) {
    static const cumr_resource_ops ops = {.name = "Adaptor"};
    CUMR_REQUIRE_RESULT(mr);
    CUMR_REQUIRE(upstream);
    return cumr_adaptor_new(sizeof **mr, &ops, upstream, mr);
}
