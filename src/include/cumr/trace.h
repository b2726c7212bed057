/* An adaptor that logs what passes through it, in RMM's CSV format: to a file, and to a ring of
 * recent events. A failure to write is reported once, and never fails an allocation.
 *
 * An older file of the same name is moved aside, to NAME.1 or the next free number. A row reaches
 * the file within a second.
 *
 * In a path, {pid}, {rank} and {device} stand for those numbers. For mr, the functions take such an
 * adaptor, or a policy or adaptor that stands on one, and fail with INVALID_ARGUMENT for any other.
 */
#ifndef CUMR_TRACE_H
#define CUMR_TRACE_H

#include <cumr/tag.h>

typedef struct cumr_trace_options {
    size_t struct_size;
    const char *path;      /* shared if another trace of this device is writing it */
    size_t ring;           /* how many events it remembers; 1024 by default */
    const char *dump_path; /* gets those at each failed allocation */
} cumr_trace_options;

/* It retains upstream. options may be NULL. Fails with IO if either file cannot be written, or
 * another process or device is tracing to path; with INVALID_ARGUMENT if they are one file, or a
 * name ends like an archive's. The process's own stdout or stderr is added to, never emptied. */
CUMR_API cumr_status cumr_trace_create(cumr_resource *upstream, const cumr_trace_options *options,
                                       cumr_resource **mr);

/* Writes out the rows that are buffered. Fails with IO if any row has ever been lost. */
CUMR_API cumr_status cumr_trace_flush(cumr_resource *mr);

/* Writes the ring to a file, or with NULL to stderr. */
CUMR_API cumr_status cumr_trace_dump(cumr_resource *mr, const char *path);

typedef enum cumr_trace_action {
    CUMR_TRACE_ALLOCATE = 1,
    CUMR_TRACE_FREE = 2,
    CUMR_TRACE_ALLOCATE_FAILURE = 3
} cumr_trace_action;

typedef struct cumr_trace_event {
    size_t struct_size;
    cumr_trace_action action;
    uint64_t thread;       /* a number that cumr gives each, and never reuses */
    uint64_t microseconds; /* since the epoch */
    void *ptr;
    size_t size;
    cumr_cuda_stream stream; /* only to tell streams apart: it may be gone */
    const char *tag;         /* or NULL */
} cumr_trace_event;

/* Visits a copy of the ring, oldest first, under no lock. */
typedef void (*cumr_trace_visitor)(void *user, const cumr_trace_event *event);
CUMR_API cumr_status cumr_trace_visit(cumr_resource *mr, cumr_trace_visitor visit, void *user);

#endif
