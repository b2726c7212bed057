/* Stand-ins for the streams that a host lends; stream.h explains them.
 *
 * Covering a stream during a capture draws the stand-in into that capture, with no work of its own.
 * It can then tell when the capture is over, which the lapsed handle cannot be asked. */
#include "core/stream/captures.h"
#include "core/stream/stream.h"

static cumr_status prepare(cumr_stream *stream) {
    CUstream stand_in;
    CUevent event;
    if (!stream->stand_in) {
        CUMR_TRY(CUMR_DRIVER(stream_create, &stand_in, CU_STREAM_NON_BLOCKING));
        stream->stand_in = stand_in;
    }
    if (!stream->event) {
        CUMR_TRY(CUMR_DRIVER(event_create, &event, CU_EVENT_DISABLE_TIMING));
        stream->event = event;
    }
    return CUMR_OK;
}

static cumr_status cover(cumr_stream *stream, bool *capturing) {
    CUMR_TRY(prepare(stream));
    CUMR_TRY(cumr_handle_is_capturing(stream->handle, capturing));
    CUMR_TRY(CUMR_DRIVER(event_record, stream->event, stream->handle));
    return CUMR_DRIVER(stream_wait_event, stream->stand_in, stream->event, 0);
}

void cumr_stream_cover(cumr_stream *stream) {
    bool capturing = false;
    pthread_mutex_lock(&stream->lock);
    stream->uncovered =
        CUMR_IN_SCOPE(stream->context, cover(stream, &capturing)) != CUMR_OK || capturing;
    pthread_mutex_unlock(&stream->lock);
}

void cumr_stream_uncover(cumr_stream *stream) {
    pthread_mutex_lock(&stream->lock);
    stream->uncovered = true;
    pthread_mutex_unlock(&stream->lock);
}

static cumr_status cover_with_whole_context(cumr_stream *stream) {
    CUMR_TRY(cumr_context_record_event(stream->context, stream->event));
    CUMR_TRY(CUMR_DRIVER(stream_wait_event, stream->stand_in, stream->event, 0));
    stream->uncovered = false;
    return CUMR_OK;
}

cumr_status cumr_stream_stand_in(cumr_stream *stream, CUstream *handle, bool *capturing) {
    pthread_mutex_lock(&stream->lock);
    cumr_status status = prepare(stream);
    bool uncovered = stream->uncovered;
    *handle = stream->stand_in;
    pthread_mutex_unlock(&stream->lock);
    *capturing = false;
    if (status != CUMR_OK || !uncovered) return status;

    /* The context's event ruins every capture, so it waits for all that we know of. */
    *capturing = !cumr_captures_exclude(stream->context);
    if (*capturing) return CUMR_OK;
    pthread_mutex_lock(&stream->lock);
    status = cover_with_whole_context(stream);
    pthread_mutex_unlock(&stream->lock);
    cumr_captures_allow(stream->context);
    return status;
}

bool cumr_stream_stand_in_is_capturing(cumr_stream *stream) {
    bool capturing = false;
    pthread_mutex_lock(&stream->lock);
    if (stream->stand_in) cumr_handle_is_capturing(stream->stand_in, &capturing);
    pthread_mutex_unlock(&stream->lock);
    return capturing;
}

void cumr_stream_destroy_stand_in(cumr_stream *stream) {
    if (stream->event) cumr_driver_destroyed(CUMR_DRIVER(event_destroy, stream->event), "an event");
    if (stream->stand_in)
        cumr_driver_destroyed(CUMR_DRIVER(stream_destroy, stream->stand_in), "a stream");
}
