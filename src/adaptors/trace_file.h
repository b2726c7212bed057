/* A log in RMM's CSV format. The traces of a device that name the same file share it, so that a
 * reloaded policy goes on with its log. docs/adaptors.md has the format. */
#pragma once

#include "adaptors/trace_clock.h"
#include "adaptors/trace_row.h"

#include <sys/stat.h>

typedef struct cumr_trace_file cumr_trace_file;

/* An older file with anything in it is moved aside. */
cumr_status cumr_trace_file_open(const char *path, int device, cumr_trace_file **file);
cumr_status cumr_trace_file_close(cumr_trace_file *self);

/* Writes a whole file, which must not be open already. A NULL path is stderr. */
cumr_status cumr_trace_file_dump(const char *path, int device, const cumr_trace_entry *events,
                                 size_t count);

/* Rows are queued for a thread of the file's to write. Under the file's lock, the second gives the
 * place of the next, and lets go of the lock while it empties a full queue. The third ends the
 * lock. After a failure no more rows are written; only a flush returns it more than once. */
cumr_lock *cumr_trace_file_lock(cumr_trace_file *self);
cumr_trace_clock *cumr_trace_file_clock(cumr_trace_file *self);
cumr_trace_entry *cumr_trace_file_make_room(cumr_trace_file *self);
cumr_status cumr_trace_file_unlock(cumr_trace_file *self, cumr_trace_action action);
cumr_status cumr_trace_file_flush(cumr_trace_file *self);

/* Whether a later dump could go there, beside a log that may be NULL. It touches neither. */
cumr_status cumr_trace_file_check_dump(const char *path, const char *log);

/* trace_path.c. Fills in {pid}, {rank} and {device}. The caller frees the path; NULL gives NULL. */
CUMR_INTERNAL cumr_status cumr_trace_path_expand(const char *pattern, int device, char **path);

/* Renames the file behind path to its name with the first free ending of .1, .2 and so on. Returns
 * 0, or the cause as errno. */
CUMR_INTERNAL int cumr_trace_path_move_aside(const char *path);

/* For a replay, before it has threads: from now on a path that leads to an existing file is
 * diverted to the first free one with an ending of .replay-1, .replay-2 and so on. */
CUMR_INTERNAL void cumr_trace_paths_spare_files(void);

/* For a trial of a policy, likewise: every path that can be written is diverted to /dev/null. */
CUMR_INTERNAL void cumr_trace_paths_discard(void);

/* *path is from malloc, or NULL, and may be replaced. */
CUMR_INTERNAL cumr_status cumr_trace_path_divert(char **path);

/* 1 or 2 if the path leads to the file behind it, or else -1. */
CUMR_INTERNAL int cumr_trace_path_standard_fd(const char *path);

/* These two also take files that do not exist yet. The first returns 0, or the cause as errno. */
CUMR_INTERNAL int cumr_trace_path_why_unwritable(const char *path);
bool cumr_trace_paths_are_same(const char *a, const char *b);

static inline bool cumr_is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* A file's number may have gone to another since. */
static inline bool cumr_is_file_as_left(const struct stat *file, const struct stat *left) {
    return S_ISREG(left->st_mode) && cumr_is_same_file(file, left) &&
           file->st_size == left->st_size && file->st_mtim.tv_sec == left->st_mtim.tv_sec &&
           file->st_mtim.tv_nsec == left->st_mtim.tv_nsec;
}
