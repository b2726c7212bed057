/* The Quota adaptor, which limits the bytes that are allocated through it, in total and by tag.
 *
 * A request must fit the limit of its own tag, of each tag above that, and of the total. Otherwise
 * it fails with CUMR_ERROR_REFUSED. See docs/adaptors.md#quota.
 *
 * In these functions, `mr` is a quota, or a policy's resource or an adaptor that has one beneath
 * it. Any other resource fails with CUMR_ERROR_INVALID_ARGUMENT. A NULL tag means the total.
 * For several behind a Router, see docs/routing.md#what-the-host-sees. */
#ifndef CUMR_QUOTA_H
#define CUMR_QUOTA_H

#include <cumr/tag.h>

/* Creates a quota that has no limits yet. It keeps a reference to `upstream`. */
CUMR_API cumr_status cumr_quota_create(cumr_resource *upstream, cumr_resource **mr);

/* Sets the limit of a tag or of the total. CUMR_NO_LIMIT lifts it. A limit below the current use
 * frees nothing, but refuses every request until enough has been released. */
CUMR_API cumr_status cumr_quota_set_limit(cumr_resource *mr, const char *tag, size_t bytes);

/* Works as cumr_quota_set_limit does, with the limit given as a share, from 0 to 1, of all the
 * memory of the resource's device. */
CUMR_API cumr_status cumr_quota_set_share(cumr_resource *mr, const char *tag, double share);

/* How much of a quota one tag, or the total, has used. */
typedef struct cumr_quota_usage {
    size_t struct_size;
    size_t used_bytes;      /* What is allocated now, including the tags beneath it. */
    size_t limit;           /* Its own limit, or CUMR_NO_LIMIT. */
    size_t available_bytes; /* The largest request that all limits allow, or CUMR_NO_LIMIT. */
    size_t sleeping_bytes;  /* What is asleep, which used_bytes and the limits leave out. */
} cumr_quota_usage;

/* Fills in `usage` for a tag or for the total, to see how much room is left before a request is
 * refused. */
CUMR_API cumr_status cumr_quota_get_usage(cumr_resource *mr, const char *tag,
                                          cumr_quota_usage *usage);

#endif
