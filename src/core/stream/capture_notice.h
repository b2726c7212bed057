/* A capturing stream cannot say how far its earlier work has got. Whoever will need to know is told
 * just before a capture begins, while an event can still be recorded. */
#ifndef CUMR_CORE_STREAM_CAPTURE_NOTICE_H
#define CUMR_CORE_STREAM_CAPTURE_NOTICE_H

#include "core/stream/order.h"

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

#endif
