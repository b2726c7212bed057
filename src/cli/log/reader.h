/* The one way in for a log, whether it is a trace or a PyTorch snapshot. */
#pragma once

#include "cli/log/input.h"
#include "cli/log/tape.h"

#include <stdio.h>

enum { ANY_DEVICE = -1 };

typedef struct {
    const char *path; /* "-" is standard input */
    int device;       /* of a snapshot */
    bool wants_times;
    bool must_be_snapshot;
} log_request;

static inline const char *log_name(const char *path) {
    return path[0] == '-' && !path[1] ? "standard input" : path;
}

/* For the option --device. */
cumr_status log_parse_device(const char *text, int *device);

/* The tape must be open. Failures name the file. */
cumr_status log_read(const log_request *request, log_tape *tape);

/* csv_reader.c and snapshot_reader.c */
cumr_status read_csv(log_input *input, bool wants_times, log_tape *tape);
cumr_status read_snapshot(log_input *input, int device, log_tape *tape);

/* What a person should know of a log, a sentence each, between before and after. */
void log_write_remarks(FILE *file, const log_tape *tape, const char *before, const char *after);
