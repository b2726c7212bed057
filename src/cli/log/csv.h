/* The rows of an allocation log in RMM's CSV format. docs/replay.md says what is tolerated. */
#pragma once

#include "cli/log/lines.h"
#include "cli/log/tape.h"

#define LOG_HEADER "Thread,Time,Action,Pointer,Size,Stream"

typedef struct {
    log_action action;
    uint64_t line, pointer, size, stream;
    char *thread, *time, *tag, *stack, *memory; /* as written, or empty; good until the next row */
    bool size_may_be_cut, stream_may_be_cut;    /* if it is the last thing in the file */
} log_row;

enum { COLUMN_THREAD, COLUMN_TIME, COLUMN_ACTION, COLUMN_POINTER, COLUMN_SIZE, COLUMN_STREAM };
enum { COLUMN_TAG = COLUMN_STREAM + 1, COLUMN_STACK, COLUMN_MEMORY, COLUMN_COUNT };
enum { QUICK_PLACES = 16 };

typedef struct {
    char separator;
    size_t width;                  /* up to the last cell that has a name */
    size_t places[COLUMN_COUNT];   /* counted from 1; 0 for a column that is absent */
    uint8_t columns[QUICK_PLACES]; /* the same the other way, plus one, for the first places */
} log_layout;

typedef struct {
    log_lines lines;
    log_layout layout;
    uint64_t cut_line; /* the last line if it is incomplete, else 0 */
    char copy[LONGEST_LINE + 1];
} log_reader;

/* Reads up to the header. Close it also after a failure. Failures name their line. */
cumr_status log_open(log_reader *self, log_input *input);
void log_close(log_reader *self);

cumr_status log_next(log_reader *self, log_row *row);

/* Puts the current line's number before the last error, and returns status. */
cumr_status log_blame_line(const log_reader *self, cumr_status status);
