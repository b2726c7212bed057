#ifndef CUMR_ADAPTORS_ADAPTOR_H
#define CUMR_ADAPTORS_ADAPTOR_H

#include "core/resource.h"

/* An adaptor that does not pin its upstream's table, because the script's own table for it refers
 * to that. A cycle between the two can then be collected. */
CUMR_INTERNAL cumr_status cumr_adaptor_create_linked(cumr_resource *upstream, cumr_resource **mr);

#endif
