/* The registry of stream objects, and their lifetime. */
#include "core/stream/stream.h"

#include "core/base/reserve.h"
#include "core/stream/captures.h"

#include <stdlib.h>

_Atomic(cumr_owned_entry *) cumr_owned_streams[CUMR_STREAM_BUCKETS];

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static cumr_stream *registry[CUMR_STREAM_BUCKETS];
static atomic_size_t owned_count;
static uint64_t next_own_id = CUMR_FIRST_OWN_ID + CUMR_MAX_DEVICES;

/* The functions down to cumr_stream_intern run under the registry's lock. */
static cumr_stream *add_stream(cumr_stream_kind kind, cumr_context *context, CUstream handle,
                               uint64_t id) {
    cumr_stream *stream = aligned_alloc(alignof(cumr_stream), sizeof *stream);
    if (kind == CUMR_STREAM_HOST) stream = cumr_or_reserve(stream, sizeof *stream);
    if (!stream) return NULL;
    cumr_stream **bucket = &registry[cumr_stream_bucket(handle)];
    *stream = (cumr_stream){.references = 1,
                            .kind = kind,
                            .handle = handle,
                            .id = id ? id : next_own_id++,
                            .context = context,
                            .next = *bucket,
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    return *bucket = stream;
}

static cumr_owned_entry *find_entry(CUstream bucket_of, CUstream handle) {
    cumr_owned_entry *entry = cumr_owned_streams[cumr_stream_bucket(bucket_of)];
    while (entry && entry->handle != handle) entry = entry->next;
    return entry;
}

static cumr_stream *add_owned(cumr_context *context, CUstream handle, uint64_t id) {
    cumr_owned_entry *entry = find_entry(handle, NULL);
    if (!entry) {
        entry = calloc(1, sizeof *entry);
        if (!entry) return NULL;
        entry->next = cumr_owned_streams[cumr_stream_bucket(handle)];
        cumr_owned_streams[cumr_stream_bucket(handle)] = entry;
    }
    entry->stream = add_stream(CUMR_STREAM_OWNED, context, handle, id);
    if (entry->stream) entry->handle = handle;
    return entry->stream;
}

static bool try_retain(cumr_stream *stream) {
    size_t count = stream->references;
    while (count && !atomic_compare_exchange_weak(&stream->references, &count, count + 1)) {
    }
    return count != 0;
}

/* Without an id, the newest object with that handle is the best guess. */
static cumr_stream *find_interned(const cumr_context *context, CUstream handle, uint64_t id) {
    cumr_stream *stream = registry[cumr_stream_bucket(handle)];
    while (stream && !(stream->handle == handle && stream->context == context &&
                       (!id || stream->id == id) && try_retain(stream)))
        stream = stream->next;
    return stream;
}

cumr_status cumr_stream_intern(cumr_context *context, CUstream handle, uint64_t id,
                               cumr_stream **stream) {
    if (!handle) handle = CU_STREAM_LEGACY;
    cumr_stream_kind kind = cumr_is_token(handle) ? CUMR_STREAM_DEFAULT : CUMR_STREAM_HOST;
    pthread_mutex_lock(&registry_lock);
    *stream = find_interned(context, handle, id);
    if (!*stream) *stream = add_stream(kind, context, handle, id);
    pthread_mutex_unlock(&registry_lock);
    return *stream ? CUMR_OK : CUMR_NO_HOST_MEMORY();
}

static cumr_status ask_for_id(CUstream handle, uint64_t *id) {
    bool capturing;
    unsigned long long answer = 0;
    CUMR_TRY(cumr_handle_is_capturing(handle, &capturing));
    if (!capturing) CUMR_TRY(CUMR_DRIVER(stream_get_id, handle, &answer));
    *id = answer;
    return CUMR_OK;
}

cumr_status cumr_stream_identify(cumr_context *context, CUstream handle, uint64_t *id) {
    *id = 0;
    if (cumr_is_token(handle)) *id = cumr_token_id(context, handle);
    else if (!cumr_driver_is_down) return ask_for_id(handle, id);
    return CUMR_OK;
}

cumr_stream *cumr_stream_retain_owned(CUstream handle, uint64_t id) {
    pthread_mutex_lock(&registry_lock);
    cumr_stream *stream = registry[cumr_stream_bucket(handle)];
    while (stream && !((id ? stream->id == id : stream->handle == handle) &&
                       stream->kind == CUMR_STREAM_OWNED && try_retain(stream)))
        stream = stream->next;
    pthread_mutex_unlock(&registry_lock);
    return stream;
}

static cumr_status create_in_scope(cumr_context *context, cumr_stream **stream) {
    CUstream handle;
    unsigned long long id;
    CUMR_TRY(CUMR_DRIVER(stream_create, &handle, CU_STREAM_NON_BLOCKING));
    cumr_status status = CUMR_DRIVER(stream_get_id, handle, &id);
    if (status == CUMR_OK) {
        pthread_mutex_lock(&registry_lock);
        *stream = add_owned(context, handle, id);
        pthread_mutex_unlock(&registry_lock);
        if (!*stream) status = CUMR_NO_HOST_MEMORY();
    }
    if (status == CUMR_OK) cumr_live_add(CUMR_LIVE_STREAMS, 1);
    else cumr_driver.stream_destroy(handle);
    return status;
}

cumr_status cumr_stream_create(int device, cumr_stream **stream) {
    CUMR_REQUIRE_RESULT(stream);
    cumr_context *context;
    CUMR_TRY(cumr_context_get(device, &context));
    cumr_status status = ++owned_count <= CUMR_MOST_STREAMS
                             ? CUMR_IN_SCOPE(context, create_in_scope(context, stream))
                             : CUMR_FAIL(CUMR_ERROR_OUT_OF_MEMORY,
                                         "a process can have %d streams of cumr's; close those "
                                         "that are done with, and what was allocated on them",
                                         CUMR_MOST_STREAMS);
    if (status != CUMR_OK) owned_count--;
    return status;
}

static cumr_status destroy_handles(cumr_stream *stream) {
    if (stream->kind == CUMR_STREAM_OWNED) return CUMR_DRIVER(stream_destroy, stream->handle);
    cumr_stream_destroy_stand_in(stream);
    return CUMR_OK;
}

CUMR_SLOW_PATH static void destroy(cumr_stream *stream) {
    pthread_mutex_lock(&registry_lock);
    cumr_stream **link = &registry[cumr_stream_bucket(stream->handle)];
    while (*link != stream) link = &(*link)->next;
    *link = stream->next;
    if (stream->kind == CUMR_STREAM_OWNED)
        find_entry(stream->handle, stream->handle)->handle = NULL;
    pthread_mutex_unlock(&registry_lock);
    if (stream->kind == CUMR_STREAM_OWNED) owned_count--;
    if (cumr_driver_destroyed(CUMR_IN_SCOPE(NULL, destroy_handles(stream)), "a stream") &&
        stream->kind == CUMR_STREAM_OWNED)
        cumr_live_add(CUMR_LIVE_STREAMS, -1);
    free(stream);
}

cumr_stream *cumr_stream_retain(cumr_stream *stream) {
    if (stream) atomic_fetch_add_explicit(&stream->references, 1, memory_order_relaxed);
    return stream;
}

void cumr_stream_release(cumr_stream *stream) {
    if (stream && atomic_fetch_sub(&stream->references, 1) == 1 && !cumr_is_forked) destroy(stream);
}

bool cumr_stream_any_capturing(const cumr_context *context) {
    bool capturing = false;
    CUMR_IN_SCOPE(context, cumr_handle_is_capturing(CU_STREAM_LEGACY, &capturing));
    pthread_mutex_lock(&registry_lock);
    for (size_t i = 0; i < CUMR_STREAM_BUCKETS && !cumr_driver_is_down; i++)
        for (cumr_stream *stream = registry[i]; stream && !capturing; stream = stream->next) {
            if (stream->context != context) continue;
            if (stream->kind == CUMR_STREAM_OWNED)
                cumr_handle_is_capturing(stream->handle, &capturing);
            else capturing = cumr_stream_stand_in_is_capturing(stream);
        }
    pthread_mutex_unlock(&registry_lock);
    return capturing || cumr_watched_is_capturing(context->ordinal);
}

cumr_cuda_stream cumr_stream_handle(const cumr_stream *stream) {
    if (!stream) return NULL;
    return cumr_is_per_thread(stream->handle) ? CU_STREAM_PER_THREAD : stream->handle;
}

uint64_t cumr_stream_id(const cumr_stream *stream) {
    return stream ? stream->id : 0;
}

int cumr_stream_device(const cumr_stream *stream) {
    return stream ? stream->context->ordinal : CUMR_NO_DEVICE;
}
