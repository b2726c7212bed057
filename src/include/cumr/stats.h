/* An adaptor that counts the bytes requested through it.
 *
 * For mr, the functions take such an adaptor, or a policy or adaptor that stands on one, and fail
 * with INVALID_ARGUMENT for any other. A visitor runs under no lock, on a copy that lasts until it
 * returns. */
#ifndef CUMR_STATS_H
#define CUMR_STATS_H

#include <cumr/tag.h>

typedef struct cumr_stats_options {
    size_t struct_size;
    bool track_live; /* remembers where each allocation was made, at some microseconds each */
} cumr_stats_options;

/* It retains upstream. options may be NULL. */
CUMR_API cumr_status cumr_stats_create(cumr_resource *upstream, const cumr_stats_options *options,
                                       cumr_resource **mr);

/* The current and peak bytes are always exact, and the rest while no other thread uses mr. An
 * allocation may count until its release returns. */
typedef struct cumr_stats_figures {
    size_t struct_size;
    const char *tag; /* of a tag's figures, which include those of the tags beneath it */
    size_t max_size; /* of a size class's: a power of two, which its sizes are more than half of */
    size_t current_bytes, peak_bytes;
    size_t current_count;
    uint64_t total_bytes, total_count; /* of all allocations ever */
} cumr_stats_figures;

/* A NULL tag means all allocations. */
CUMR_API cumr_status cumr_stats_get(cumr_resource *mr, const char *tag,
                                    cumr_stats_figures *figures);

/* Visits the figures of all allocations, then those of each tag, then of each size class. */
typedef void (*cumr_stats_visitor)(void *user, const cumr_stats_figures *figures);
CUMR_API cumr_status cumr_stats_visit(cumr_resource *mr, cumr_stats_visitor visit, void *user);

/* Lowers every peak to the current figure. */
CUMR_API cumr_status cumr_stats_reset_peaks(cumr_resource *mr);

typedef struct cumr_live_allocation {
    size_t struct_size;
    void *ptr;
    size_t size;
    const char *tag;   /* or NULL */
    const char *where; /* the lines of Lua and the frames of C that made it, innermost first */
} cumr_live_allocation;

/* Oldest first. Fails with NOT_SUPPORTED without track_live. */
typedef void (*cumr_live_visitor)(void *user, const cumr_live_allocation *allocation);
CUMR_API cumr_status cumr_stats_visit_live(cumr_resource *mr, cumr_live_visitor visit, void *user);

#endif
