/* A log in RMM's CSV format. The traces of a process that name the same file share it, so that a
 * reloaded policy goes on with its log. docs/adaptors.md has the format. */
#ifndef CUMR_ADAPTORS_TRACE_FILE_H
#define CUMR_ADAPTORS_TRACE_FILE_H

#include "core/thread.h"

typedef struct cumr_trace_file cumr_trace_file;

/* A NULL path is stderr. With is_exclusive, a file that is open already is refused. */
cumr_status cumr_trace_file_open(const char *path, bool is_exclusive, cumr_trace_file **file);
cumr_status cumr_trace_file_close(cumr_trace_file *self);

/* After a failure no more rows are written. Only a flush returns it more than once. */
cumr_status cumr_trace_file_append(cumr_trace_file *self, const cumr_trace_event *event);
cumr_status cumr_trace_file_flush(cumr_trace_file *self);

/* trace_path.c: fills in {pid}, {rank} and {device}. The caller frees the path; NULL gives NULL. */
cumr_status cumr_trace_path_expand(const char *pattern, int device, char **path);

#endif
