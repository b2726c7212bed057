/* The resources that a sweep of C functions can go over. */
#ifndef CUMR_SPEC_SWEEP_SOURCES_H
#define CUMR_SPEC_SWEEP_SOURCES_H

#include "c/sweep.h"

/* The second has only those that belong to a device. Neither has the graph resource, which
 * allocates only in a capture. */
extern const sweep_variant all_sources[], device_sources[];

/* The resource of the variant being played, or a pool if the row has none. */
cumr_resource *variant_source_create(void);

#endif
