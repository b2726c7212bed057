/* An adaptor that limits the bytes requested through it, in total and by tag. A request must fit
 * the limit of its tag, of each tag above that, and of the total; else it fails with REFUSED.
 *
 * For mr, the functions take a quota, or a policy or adaptor that stands on one, and fail with
 * INVALID_ARGUMENT for any other. A NULL tag means the total. */
#ifndef CUMR_QUOTA_H
#define CUMR_QUOTA_H

#include <cumr/tag.h>

/* It retains upstream, and has no limits yet. */
CUMR_API cumr_status cumr_quota_create(cumr_resource *upstream, cumr_resource **mr);

/* CUMR_NO_LIMIT lifts one. A limit below the use frees nothing, and refuses all until it is met. */
CUMR_API cumr_status cumr_quota_set_limit(cumr_resource *mr, const char *tag, size_t bytes);

/* The same as a share, from 0 to 1, of all the memory of the resource's device. */
CUMR_API cumr_status cumr_quota_set_share(cumr_resource *mr, const char *tag, double share);

typedef struct cumr_quota_usage {
    size_t struct_size;
    size_t used_bytes;
    size_t limit;           /* its own, or CUMR_NO_LIMIT */
    size_t available_bytes; /* the largest request that all limits admit, or CUMR_NO_LIMIT */
} cumr_quota_usage;

CUMR_API cumr_status cumr_quota_get_usage(cumr_resource *mr, const char *tag,
                                          cumr_quota_usage *usage);

#endif
