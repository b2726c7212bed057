/* What cumr knows of stream captures. A call on the whole context ruins every one of them, and an
 * event on a stream that has just begun one is drawn into it. So such calls first hold captures
 * off, and those that cumr begins or is told of wait for that. */
#pragma once

#include "core/stream/order.h"

/* Until the second call, no capture begins through cumr on that device. They may nest. */
void cumr_captures_hold_off(const cumr_context *context);
void cumr_captures_allow(const cumr_context *context);

/* As the first, unless a capture is known to be under way: then it gives false and holds nothing.
 */
bool cumr_captures_exclude(const cumr_context *context);

/* Inside a scope. */
cumr_status cumr_capture_begin(const cumr_context *context, CUstream stream);

/* A capturing stream cannot say how far its earlier work has got. Whoever will need to know is told
 * just before a capture begins, while an event can still be recorded. */
typedef struct cumr_capture_listener {
    struct cumr_capture_listener *next;
    void (*notice)(struct cumr_capture_listener *self, const cumr_order *order);
} cumr_capture_listener;

/* The second waits for a notice in progress, and skips a listener that was never added. */
void cumr_capture_listen(cumr_capture_listener *listener);
void cumr_capture_stop_listening(const cumr_capture_listener *listener);

/* Listeners take their own locks and call the driver, so the caller must hold no lock. It leaves
 * cumr_last_error() alone. */
CUMR_INTERNAL void cumr_capture_give_notice(int device, CUstream stream);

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

/* For a host that sees each capture begin and end. The first comes before the beginning, and they
 * then count as watched. With captures held off, the count can only fall. */
void cumr_captures_count_in(int device);
void cumr_captures_count_out(int device);
bool cumr_captures_are_counted(int device);

/* With captures excluded, inside a scope of that context: the event follows all work that is queued
 * in it. A driver before CUDA 12.5 has no such event, so there the host waits for that work. */
CUMR_INTERNAL cumr_status cumr_context_record_event(const cumr_context *context, CUevent event);
