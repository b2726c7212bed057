/* The logs in spec/logs, ready to be played any number of times. */
#ifndef CUMR_SPEC_LOG_H
#define CUMR_SPEC_LOG_H

#include <cumr/cumr.h>

enum { LOG_MOST_STREAMS = 64 };

typedef struct {
    size_t size;
    size_t block;  /* numbered in the order of allocation */
    size_t stream; /* 0 is the default stream */
    bool is_free;
} log_step;

typedef struct {
    log_step *steps; /* what the job never freed is freed at the end */
    size_t step_count, block_count, stream_count;
    size_t peak_bytes, total_bytes;
    void **pointers; /* by block, for the player's use */
} allocation_log;

/* Reads a .csv.xz file. False if it cannot be read, or has no allocation. */
bool log_read(const char *path, allocation_log *log);
void log_free(allocation_log *log);

#endif
