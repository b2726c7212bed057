/* The Stats adaptor, which counts the bytes that are allocated through it.
 *
 * In these functions, `mr` is such an adaptor, or a policy's resource or an adaptor that has one
 * beneath it. Any other resource fails with CUMR_ERROR_INVALID_ARGUMENT. See
 * docs/adaptors.md#stats.
 * For several behind a Router, see docs/routing.md#what-the-host-sees. */
#ifndef CUMR_STATS_H
#define CUMR_STATS_H

#include <cumr/tag.h>

/* The options of cumr_stats_create. */
typedef struct cumr_stats_options {
    size_t struct_size;
    /* Remembers where each live allocation was made, for cumr_stats_visit_live. That costs some
     * microseconds for each allocation. */
    bool track_live;
} cumr_stats_options;

/* Creates a Stats adaptor, which keeps a reference to `upstream`. `options` may be NULL. */
CUMR_API cumr_status cumr_stats_create(cumr_resource *upstream, const cumr_stats_options *options,
                                       cumr_resource **mr);

/* The figures of all allocations, of one tag or of one size class. Sizes count as they were
 * requested. The current and peak bytes are always exact, and the other figures are exact while no
 * other thread uses the adaptor. An allocation may still count until its release returns. */
typedef struct cumr_stats_figures {
    size_t struct_size;
    /* Set in the figures of a tag, which include those of the tags beneath it. */
    const char *tag;
    /* Set in the figures of a size class. It is a power of two, and the class has the sizes above
     * half of it and up to it. */
    size_t max_size;
    /* The bytes that are allocated now, and the most since the peaks were last reset. */
    size_t current_bytes, peak_bytes;
    /* The number of live allocations. */
    size_t current_count;
    /* The bytes and the number of all allocations ever made. */
    uint64_t total_bytes, total_count;
    /* The part of current_bytes that is asleep. */
    size_t sleeping_bytes;
} cumr_stats_figures;

/* Fills in the figures of one tag, or those of all allocations if `tag` is NULL. */
CUMR_API cumr_status cumr_stats_get(cumr_resource *mr, const char *tag,
                                    cumr_stats_figures *figures);

/* Receives one set of figures. It runs under no lock, so it may call cumr. `figures` is a copy that
 * is valid until it returns. */
typedef void (*cumr_stats_visitor)(void *user, const cumr_stats_figures *figures);

/* Calls `visit` with the figures of all allocations, then with those of each tag, and then with
 * those of each size class. */
CUMR_API cumr_status cumr_stats_visit(cumr_resource *mr, cumr_stats_visitor visit, void *user);

/* Lowers every peak to the current figure, so that the next phase of a job can be measured by
 * itself. */
CUMR_API cumr_status cumr_stats_reset_peaks(cumr_resource *mr);

/* An allocation that has not been released, and where it was made. */
typedef struct cumr_live_allocation {
    size_t struct_size;
    void *ptr;         /* The address that the caller got. */
    size_t size;       /* The bytes that were requested. */
    const char *tag;   /* Its tag, or NULL. */
    const char *where; /* The lines of Lua and the frames of C that made it, innermost first. */
} cumr_live_allocation;

/* Receives one live allocation. It runs under no lock, so it may call cumr. `allocation` is a copy
 * that is valid until it returns. */
typedef void (*cumr_live_visitor)(void *user, const cumr_live_allocation *allocation);

/* Calls `visit` for each live allocation, oldest first, which is how to find the source of a leak.
 * Fails with CUMR_ERROR_NOT_SUPPORTED unless the adaptor was created with `track_live`. */
CUMR_API cumr_status cumr_stats_visit_live(cumr_resource *mr, cumr_live_visitor visit, void *user);

#endif
