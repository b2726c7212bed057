/* The base of a resource that is written wholly in a script. It has no memory of its own. */
#pragma once

#include "core/lifetime/resource.h"

CUMR_INTERNAL cumr_status cumr_abstract_resource_create(cumr_context *context, unsigned access,
                                                        cumr_resource **mr);
