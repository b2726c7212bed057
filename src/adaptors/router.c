/* Router. The core does its work: see core/lifetime/branch.h. */
#include "adaptors/adaptor.h"
#include "core/lifetime/branch.h"

cumr_status cumr_router_create(cumr_resource *upstream, cumr_resource **mr) {
    static const cumr_resource_ops ops = {.name = "Router", .end = cumr_router_end};
    CUMR_TRY(cumr_adaptor_new(sizeof(cumr_router), &ops, upstream, mr));
    cumr_router_open((cumr_router *)*mr);
    return CUMR_OK;
}
