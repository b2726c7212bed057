/* What cumr knows of stream captures. A call on the whole context ruins every one of them, and an
 * event on a stream that has just begun one is drawn into it. So such calls first hold captures
 * off, and those that cumr begins or is told of wait for that. */
#ifndef CUMR_CORE_STREAM_CAPTURES_H
#define CUMR_CORE_STREAM_CAPTURES_H

#include "core/device/context.h"

/* Until the second call, no capture begins through cumr on that device. They may nest. */
void cumr_captures_hold_off(const cumr_context *context);
void cumr_captures_allow(const cumr_context *context);

/* As the first, unless a capture is known to be under way: then it gives false and holds nothing.
 */
bool cumr_captures_exclude(const cumr_context *context);

/* Inside a scope. */
cumr_status cumr_capture_begin(const cumr_context *context, CUstream stream);

/* For a host that announces its captures just before they begin. The stream must live for as long
 * as it is watched. */
typedef struct cumr_capture_watch {
    struct cumr_capture_watch *next;
    int device;
    CUstream handle;
    int64_t expected_until; /* in nanoseconds; 0 once it has been seen */
} cumr_capture_watch;

CUMR_INTERNAL void cumr_capture_watch_stream(cumr_capture_watch *watch, int device,
                                             CUstream handle);
CUMR_INTERNAL void cumr_capture_unwatch(const cumr_capture_watch *watch);
bool cumr_watched_is_capturing(int device);

/* With captures excluded, inside a scope of that context: the event follows all work that is queued
 * in it. A driver before CUDA 12.5 has no such event, so there the host waits for that work. */
CUMR_INTERNAL cumr_status cumr_context_record_event(const cumr_context *context, CUevent event);

#endif
