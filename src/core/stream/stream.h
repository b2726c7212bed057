/* Stream objects: cumr's own streams, the default ones, and those that a host lends.
 *
 * A host's handle may be used only during a call that was given it: a loan. To order later work
 * after such a stream, the call covers it, which makes a stream of ours, the stand-in, wait for
 * what is queued on it. Outside a loan the stream has lapsed, and the stand-in takes its place. */
#pragma once

#include "core/base/thread.h"
#include "core/device/context.h"

#include <cumr/device.h>

#include <pthread.h>

typedef enum { CUMR_STREAM_OWNED, CUMR_STREAM_DEFAULT, CUMR_STREAM_HOST } cumr_stream_kind;

struct cumr_stream {
    alignas(CUMR_CACHE_LINE) atomic_size_t references;
    cumr_stream_kind kind;
    CUstream handle; /* a per-thread token is bound to its thread: see cumr_bind_token */
    uint64_t id;
    cumr_context *context;
    cumr_stream *next;       /* in the registry */
    _Atomic cumr_tag_id tag; /* of an owned one */

    pthread_mutex_t lock; /* for the rest, which only a host's stream uses */
    CUstream stand_in;
    CUevent event;
    bool uncovered; /* it has work that the stand-in could not wait for, because of a capture or a
                       fault */
};

/* Real handles are aligned, which leaves the low bits to tell tokens by. */
static inline bool cumr_is_token(CUstream handle) {
    return !handle || (uintptr_t)handle & 3;
}

static inline bool cumr_is_legacy(CUstream handle) {
    return !handle || handle == CU_STREAM_LEGACY;
}

static inline bool cumr_is_per_thread(CUstream handle) {
    return (uintptr_t)handle & (uintptr_t)CU_STREAM_PER_THREAD;
}

static inline CUstream cumr_bind_token(CUstream handle) {
    if (handle != CU_STREAM_PER_THREAD) return handle;
    return (CUstream)(uintptr_t)(cumr_this_thread()->serial << 3 | (uintptr_t)handle);
}

/* Another thread's per-thread stream is out of reach, but the legacy stream waits for it. */
static inline CUstream cumr_unbind_token(CUstream handle) {
    if (!cumr_is_per_thread(handle)) return handle;
    return handle == cumr_bind_token(CU_STREAM_PER_THREAD) ? CU_STREAM_PER_THREAD
                                                           : CU_STREAM_LEGACY;
}

/* In a log, every default stream is 0 and every per-thread stream is its token. */
static inline CUstream cumr_handle_to_show(CUstream handle) {
    if (cumr_is_per_thread(handle)) return CU_STREAM_PER_THREAD;
    return cumr_is_token(handle) ? NULL : handle;
}

/* Finds cumr's own streams by handle without a lock. Entries are reused and never unlinked. */
enum { CUMR_STREAM_BUCKETS = 256, CUMR_MOST_STREAMS = 32768 };

typedef struct cumr_owned_entry {
    _Atomic(CUstream) handle;
    cumr_stream *stream;
    struct cumr_owned_entry *next;
} cumr_owned_entry;

CUMR_INTERNAL _Atomic(cumr_owned_entry *) cumr_owned_streams[CUMR_STREAM_BUCKETS];

static inline size_t cumr_stream_bucket(CUstream handle) {
    return (uintptr_t)handle * 0x9E3779B97F4A7C15ULL >> 56;
}

/* Gives no reference: whoever passed the handle keeps the stream alive. */
static inline cumr_stream *cumr_stream_find_owned(CUstream handle) {
    cumr_owned_entry *entry =
        atomic_load_explicit(&cumr_owned_streams[cumr_stream_bucket(handle)], memory_order_acquire);
    while (entry && atomic_load_explicit(&entry->handle, memory_order_acquire) != handle)
        entry = entry->next;
    return entry ? entry->stream : NULL;
}

/* One of cumr's own streams, if it still exists. With an id of 0, whichever has the handle. */
cumr_stream *cumr_stream_retain_owned(CUstream handle, uint64_t id);

/* Ids that cumr makes up begin far above the driver's: first one for each legacy stream. */
#define CUMR_FIRST_OWN_ID ((uint64_t)1 << 48)

/* A per-thread stream's is made of its thread's serial, since no other thread could ask. */
static inline uint64_t cumr_token_id(const cumr_context *context, CUstream bound) {
    uint64_t id = CUMR_FIRST_OWN_ID + (unsigned)context->ordinal;
    return cumr_is_per_thread(bound)
               ? id + CUMR_FIRST_OWN_ID + ((uintptr_t)bound >> 3) * CUMR_MAX_DEVICES
               : id;
}

/* The id behind a token or a host's handle; 0 during a capture, which the question would ruin. */
CUMR_INTERNAL cumr_status cumr_stream_identify(cumr_context *context, CUstream handle,
                                               uint64_t *id);

/* A reference to the one object for that stream. handle is bound and id as identified. */
CUMR_INTERNAL cumr_status cumr_stream_intern(cumr_context *context, CUstream handle, uint64_t id,
                                             cumr_stream **stream);

/* Whether a capture is under way on a blocking stream, on one of ours, or on a host's that was
 * covered in it or is watched. */
bool cumr_stream_any_capturing(const cumr_context *context);

/* Inside a scope. The legacy stream counts as capturing while a blocking stream is. */
static inline cumr_status cumr_handle_is_capturing(CUstream handle, bool *capturing) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = cumr_driver.stream_is_capturing(handle, &status);
    *capturing =
        result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || status != CU_STREAM_CAPTURE_STATUS_NONE;
    return *capturing ? CUMR_OK : cumr_driver_check(result, cumr_driver_name_stream_is_capturing);
}

/* The rest is for borrowed streams; see stand_in.c. */
typedef struct cumr_loan {
    const cumr_stream *stream;
    struct cumr_loan *outer;
} cumr_loan;

static inline void cumr_loan_begin(cumr_loan *loan, const cumr_stream *stream) {
    *loan = (cumr_loan){stream, cumr_thread_state.loans};
    cumr_thread_state.loans = loan;
}

static inline void cumr_loan_end(const cumr_loan *loan) {
    CUMR_ASSERT(cumr_thread_state.loans == loan);
    cumr_thread_state.loans = loan->outer;
}

static inline bool cumr_stream_has_lapsed(const cumr_stream *stream) {
    if (stream->kind != CUMR_STREAM_HOST) return false;
    const cumr_loan *loan = cumr_thread_state.loans;
    while (loan && loan->stream != stream) loan = loan->outer;
    return !loan;
}

/* For a host's stream whose handle is good now. A failure only makes later waits broader. */
CUMR_INTERNAL void cumr_stream_cover(cumr_stream *stream);

/* For one whose handle may have lapsed: whoever waits for it next waits for the whole context. */
void cumr_stream_uncover(cumr_stream *stream);

/* Inside a scope with the stream's context. While *capturing, the stand-in must not be used. */
cumr_status cumr_stream_stand_in(cumr_stream *stream, CUstream *handle, bool *capturing);
bool cumr_stream_stand_in_is_capturing(cumr_stream *stream);
void cumr_stream_destroy_stand_in(cumr_stream *stream);
