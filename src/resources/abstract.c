#include "resources/abstract.h"

static cumr_status allocate(cumr_resource *mr, cumr_block *block, const cumr_order *order) {
    (void)mr;
    (void)block;
    (void)order;
    return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                     "MemoryResource is abstract: a subclass must define allocate");
}

static const cumr_resource_ops ops = {.name = "MemoryResource", .allocate = allocate};

cumr_status cumr_abstract_resource_create(cumr_context *context, unsigned access,
                                          cumr_resource **mr) {
    return cumr_resource_new(sizeof **mr, &ops, context, access, mr);
}
