/* The Trace adaptor, which logs the allocations and releases that pass through it.
 *
 * It remembers the most recent events in a ring in memory, and can also write all of them to a file
 * in RMM's CSV format. A row reaches the file within a second. A failure to write is reported once,
 * and never fails an allocation. See docs/adaptors.md#trace.
 *
 * In a path, `{pid}`, `{rank}` and `{device}` stand for those numbers. An older file of the same
 * name is moved aside, to NAME.1 or the next free number.
 *
 * In these functions, `mr` is such an adaptor, or a policy's resource or an adaptor that has one
 * beneath it. Any other resource fails with CUMR_ERROR_INVALID_ARGUMENT. */
#ifndef CUMR_TRACE_H
#define CUMR_TRACE_H

#include <cumr/tag.h>

/* The options of cumr_trace_create. */
typedef struct cumr_trace_options {
    size_t struct_size;
    /* The log file, by default none. If another trace of this device is writing it, the two share
     * it. */
    const char *path;
    /* How many events the ring remembers, by default 1024. */
    size_t ring;
    /* A file that the ring is written to whenever an allocation fails. */
    const char *dump_path;
    /* Whether each request's call stack is recorded: Python's under the Python package, and
     * otherwise the native one. */
    bool stacks;
} cumr_trace_options;

/* Creates a Trace adaptor, which keeps a reference to `upstream`. `options` may be NULL. If a path
 * is the process's own stdout or stderr, it is appended to and never emptied.
 *
 * Fails with CUMR_ERROR_IO if either file cannot be written, or another process or device is
 * tracing to `path`. Fails with CUMR_ERROR_INVALID_ARGUMENT if both paths are the same file, or a
 * name ends like an archive's, such as ".gz". */
CUMR_API cumr_status cumr_trace_create(cumr_resource *upstream, const cumr_trace_options *options,
                                       cumr_resource **mr);

/* Writes the buffered rows to the log now. Fails with CUMR_ERROR_IO if any row has ever been
 * lost. */
CUMR_API cumr_status cumr_trace_flush(cumr_resource *mr);

/* Writes the events in the ring to a file, or to stderr if `path` is NULL. */
CUMR_API cumr_status cumr_trace_dump(cumr_resource *mr, const char *path);

/* What happened in an event. */
typedef enum cumr_trace_action {
    CUMR_TRACE_ALLOCATE = 1,        /* An allocation succeeded. */
    CUMR_TRACE_FREE = 2,            /* An allocation was released. */
    CUMR_TRACE_ALLOCATE_FAILURE = 3 /* An allocation failed or was refused upstream. */
} cumr_trace_action;

/* One event from the ring, which is also one row of the log. */
typedef struct cumr_trace_event {
    size_t struct_size;
    /* Whether it is an allocation, a release or a failure. */
    cumr_trace_action action;
    /* A number that cumr gives each thread, and never reuses. */
    uint64_t thread;
    /* When it happened, counted from the Unix epoch. */
    uint64_t microseconds;
    /* The address, or NULL for a failure. */
    void *ptr;
    /* The bytes that were requested, also in a release. */
    size_t size;
    /* Only for telling streams apart, since it may have been destroyed. */
    cumr_cuda_stream stream;
    /* The allocation's tag, or NULL. */
    const char *tag;
    /* The request's frames from the innermost out, with " | " between them, or NULL. */
    const char *stack;
} cumr_trace_event;

/* Receives one event. It runs under no lock, so it may call cumr. `event` is valid until it
 * returns. */
typedef void (*cumr_trace_visitor)(void *user, const cumr_trace_event *event);

/* Copies the ring, and calls `visit` for each event in the copy, oldest first. */
CUMR_API cumr_status cumr_trace_visit(cumr_resource *mr, cumr_trace_visitor visit, void *user);

/* From now on, a request that fails for lack of memory or by a refusal writes a report of that
 * moment to `path`. It needs no Trace, and holds for the whole process. NULL ends it. Fails with
 * CUMR_ERROR_IO if the file cannot be written. See docs/failures.md. */
CUMR_API cumr_status cumr_report_failures(const char *path);

#endif
