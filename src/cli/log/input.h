/* The bytes of a log. A second thread unpacks an archive ahead of the reader. */
#pragma once

#include "cli/log/unpack.h"

#include <pthread.h>
#include <semaphore.h>

#define WHAT_A_LOG_IS "a log is CSV or a PyTorch snapshot, as it is or packed with gzip or xz"

enum { INPUT_PARTS = 4 };

typedef struct {
    cumr_saved_error error;
    size_t count;
    char bytes[INPUT_BUFFER_SIZE];
} input_part;

typedef struct {
    unpacker source;
    bool is_over;
    bool is_cut; /* the archive stops before its end; this is known once it is over */
    size_t taken;
    bool has_thread;
    atomic_bool must_stop;
    pthread_t thread;
    sem_t filled, empty;
    input_part parts[INPUT_PARTS];
} log_input;

/* It takes the descriptor. Close it also after a failure. */
cumr_status input_open(log_input *self, int fd);
void input_close(log_input *self);

/* Only before the first reading. */
bool input_begins_with(const log_input *self, const char *text);

/* Gives at least one byte, or none at the end. There must be room for a whole buffer. */
cumr_status input_read(log_input *self, char *bytes, size_t *count);
