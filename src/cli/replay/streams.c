#include "cli/replay/streams.h"
#include "core/base/status.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The most idle ones are twice the streams that PyTorch keeps for a device. */
enum { LEGACY_HANDLE = 1, MOST_IDLE = 256 };

typedef struct {
    uint64_t key;
    replay_stream *stream;
} stream_entry;

static void name_stream(replay_stream *stream, const log_tape *tape) {
    uint64_t key = stream->key, thread = key ^ THREADS_STREAM;
    if (key == LEGACY_HANDLE) snprintf(stream->name, sizeof stream->name, "default");
    else if (thread <= tape->threads.count)
        snprintf(stream->name, sizeof stream->name, "thread %s",
                 thread ? names_text(&tape->threads, (uint32_t)thread) : "");
    else snprintf(stream->name, sizeof stream->name, "0x%" PRIx64, key);
}

static void destroy_stream(replay_stream *stream) {
    cumr_stream_release(stream->owned);
    free(stream);
}

static void close_longest_idle(stream_set *self) {
    replay_stream *stream = TAILQ_FIRST(&self->idle);
    TAILQ_REMOVE(&self->idle, stream, idle);
    self->idle_count--;
    table_remove(&self->by_key, table_find(&self->by_key, stream->key));
    destroy_stream(stream);
}

static cumr_status open_stream(stream_set *self, uint64_t key, replay_stream **opened) {
    if (self->gauge) CUMR_TRY(gauge_read(self->gauge));
    while (self->idle_count > MOST_IDLE) close_longest_idle(self);
    replay_stream *stream = calloc(1, sizeof *stream);
    stream_entry *entry = stream ? table_add(&self->by_key, key) : NULL;
    if (!entry) {
        free(stream);
        return CUMR_NO_HOST_MEMORY();
    }
    *opened = entry->stream = stream;
    stream->key = entry->key;
    stream->users = 1;
    name_stream(stream, self->tape);
    self->opened++;
    if (stream->key != LEGACY_HANDLE) CUMR_TRY(cumr_stream_create(REPLAY_DEVICE, &stream->owned));
    /* On a GPU, streams take device memory too. */
    return self->gauge ? gauge_discount(self->gauge) : CUMR_OK;
}

void streams_start(stream_set *self, const log_tape *tape, memory_gauge *gauge) {
    *self = (stream_set){tape, gauge, .by_key.record_size = sizeof(stream_entry)};
    TAILQ_INIT(&self->idle);
}

void streams_end(stream_set *self) {
    for (stream_entry *entry = NULL; (entry = table_next(&self->by_key, entry));)
        destroy_stream(entry->stream);
    table_free(&self->by_key);
}

cumr_status streams_take(stream_set *self, uint64_t logged, replay_stream **stream) {
    uint64_t key = logged ? logged : LEGACY_HANDLE;
    const stream_entry *entry = table_find(&self->by_key, key);
    if (!entry) return open_stream(self, key, stream);
    *stream = entry->stream;
    if (entry->stream->users++) return CUMR_OK;
    TAILQ_REMOVE(&self->idle, entry->stream, idle);
    self->idle_count--;
    return CUMR_OK;
}

void streams_let_go(stream_set *self, replay_stream *stream) {
    if (--stream->users) return;
    TAILQ_INSERT_TAIL(&self->idle, stream, idle);
    self->idle_count++;
}
