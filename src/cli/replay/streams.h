/* A stream for each of the log's. A log does not say when one is destroyed, so those without live
 * blocks are closed when there are too many, the longest unused first. */
#pragma once

#include "cli/base/table.h"
#include "cli/log/tape.h"
#include "cli/replay/gauge.h"

#include <cumr/device.h>

#include <sys/queue.h>

enum { STREAM_NAME_SIZE = 64 };

typedef struct replay_stream {
    uint64_t key;
    cumr_stream *owned; /* NULL for the default stream */
    size_t users;
    TAILQ_ENTRY(replay_stream) idle;
    char name[STREAM_NAME_SIZE];
} replay_stream;

typedef struct {
    const log_tape *tape;
    memory_gauge *gauge; /* or NULL */
    record_table by_key;
    TAILQ_HEAD(, replay_stream) idle;
    size_t idle_count;
    uint64_t opened;
} stream_set;

void streams_start(stream_set *self, const log_tape *tape, memory_gauge *gauge);
void streams_end(stream_set *self);

/* The row's stream, which stays open until it is let go. */
cumr_status streams_take(stream_set *self, uint64_t logged, replay_stream **stream);
void streams_let_go(stream_set *self, replay_stream *stream);
