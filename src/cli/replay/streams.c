#include "cli/replay/streams.h"
#include "core/base/status.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The most idle ones are twice the streams that PyTorch keeps for a device. */
enum { LEGACY_HANDLE = 1, PER_THREAD_HANDLE = 2, MOST_IDLE = 256 };

typedef struct {
    uint64_t key;
    replay_stream *stream;
} stream_entry;

/* A thread's key is the FNV-1a hash of its name, with a top bit that no real handle has. */
static uint64_t key_of(const log_row *row) {
    if (row->stream != PER_THREAD_HANDLE) return row->stream ? row->stream : LEGACY_HANDLE;
    uint64_t hash = 0xCBF29CE484222325U;
    for (const char *at = row->thread; *at; at++)
        hash = (hash ^ (unsigned char)*at) * 0x100000001B3U;
    return hash | UINT64_C(1) << 63;
}

static void name_stream(replay_stream *stream, const log_row *row) {
    if (stream->key == LEGACY_HANDLE) snprintf(stream->name, sizeof stream->name, "default");
    else if (row->stream == PER_THREAD_HANDLE)
        snprintf(stream->name, sizeof stream->name, "thread %s", row->thread);
    else snprintf(stream->name, sizeof stream->name, "0x%" PRIx64, row->stream);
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

static cumr_status open_stream(stream_set *self, const log_row *row, replay_stream **opened) {
    CUMR_TRY(gauge_read(self->gauge));
    while (self->idle_count > MOST_IDLE) close_longest_idle(self);
    replay_stream *stream = calloc(1, sizeof *stream);
    stream_entry *entry = stream ? table_add(&self->by_key, key_of(row)) : NULL;
    if (!entry) {
        free(stream);
        return CUMR_NO_HOST_MEMORY();
    }
    *opened = entry->stream = stream;
    stream->key = entry->key;
    stream->users = 1;
    name_stream(stream, row);
    self->opened++;
    if (stream->key != LEGACY_HANDLE) CUMR_TRY(cumr_stream_create(REPLAY_DEVICE, &stream->owned));
    /* On a GPU, streams take device memory too. */
    return gauge_discount(self->gauge);
}

void streams_start(stream_set *self, memory_gauge *gauge) {
    *self = (stream_set){.gauge = gauge, .by_key.record_size = sizeof(stream_entry)};
    TAILQ_INIT(&self->idle);
}

void streams_end(stream_set *self) {
    for (stream_entry *entry = NULL; (entry = table_next(&self->by_key, entry));)
        destroy_stream(entry->stream);
    table_free(&self->by_key);
}

bool streams_know_longer(const stream_set *self, uint64_t handle) {
    if (handle <= PER_THREAD_HANDLE || table_find(&self->by_key, handle)) return false;
    for (stream_entry *entry = NULL; (entry = table_next(&self->by_key, entry));)
        for (uint64_t digits = entry->key; digits; digits >>= 4)
            if (digits == handle) return true;
    return false;
}

cumr_status streams_take(stream_set *self, const log_row *row, replay_stream **stream) {
    const stream_entry *entry = table_find(&self->by_key, key_of(row));
    if (!entry) return open_stream(self, row, stream);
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
