/* A request is one record that passes down a stack of adaptors to the source of memory, and an
 * adaptor is a few callbacks on it. The same callbacks serve C pointers and buffers. */
#pragma once

#include "core/base/holds.h"
#include "core/stream/order.h"

/* In one stack. A call passes down through them by recursion. */
enum { CUMR_MOST_ADAPTORS = 128 };

typedef enum { CUMR_CAPTURE_UNKNOWN, CUMR_CAPTURE_NONE, CUMR_CAPTURE_POSSIBLE } cumr_capture_state;

typedef struct {
    uintptr_t ptr; /* once it is allocated */
    size_t size;   /* as it was asked for, in the release too */
    cumr_tag_id tag;
    bool is_asleep;             /* in a release */
    cumr_capture_state capture; /* see cumr_request_may_capture */
    const cumr_order *order;    /* the stream; for a release, see releasing */
    cumr_holds *held;           /* the hold of a C caller that gets a pointer; NULL for a buffer */
    size_t page_bytes; /* the whole pages behind it, where a script chose a source that has such */
} cumr_request;

/* Each is optional, runs on the caller's thread under no lock, and may run on many at once. */
typedef struct {
    /* Before the request goes upstream. A failure refuses it, and no other callback of this adaptor
     * follows. CUMR_ERROR_REFUSED is final, while after CUMR_OVER_QUOTA cumr tries to make room. */
    cumr_status (*admit)(cumr_resource *mr, cumr_request *request);
    /* Upstream has served it. A failure gives the memory back. */
    cumr_status (*allocated)(cumr_resource *mr, cumr_request *request);
    /* It was admitted, and upstream or allocated has failed. */
    void (*failed)(cumr_resource *mr, cumr_request *request);
    /* The caller is done with the memory. This comes before any released of the stack, and before
     * another caller can get the address. An adaptor that needs neither the address nor the order
     * may clear its resource's needs_address, which is quicker; the order may then be NULL. */
    void (*releasing)(cumr_resource *mr, cumr_request *request);
    /* The source has the memory back. After a free that failed, this waits for one that works. */
    void (*released)(cumr_resource *mr, cumr_request *request);
    /* Says that the free has failed, and later, with false, that it has worked. */
    void (*still_held)(cumr_resource *mr, cumr_request *request, bool is_held);
    /* The memory is also used on the request's stream; only that and ptr are set. */
    void (*recorded)(cumr_resource *mr, cumr_request *request);
    /* That many bytes of a tag, or of those beneath it, have fallen asleep in a source that it
     * stands on, or are to wake. Some of them may not have passed through it. These two run under
     * the sleepers' mutexes, and need is_open. The second may refuse as admit does, if it is
     * allowed. */
    void (*slept)(cumr_resource *mr, cumr_tag_id tag, size_t bytes, size_t stays_awake);
    cumr_status (*waking)(cumr_resource *mr, cumr_tag_id tag, size_t bytes, bool may_refuse);
    /* A block is to be replaced by a larger one, or with the requests exchanged that is undone. An
     * adaptor that has this gets no other callback for a growth. */
    cumr_status (*resize)(cumr_resource *mr, const cumr_request *before, const cumr_request *after);
    /* A trim has passed through it. */
    void (*trimmed)(cumr_resource *mr);
} cumr_adaptor_callbacks;

/* False if the stream is certainly not capturing. The driver is asked once for a whole stack. */
static inline bool cumr_request_may_capture(cumr_request *request) {
    if (request->capture == CUMR_CAPTURE_UNKNOWN)
        request->capture =
            cumr_order_is_plain(request->order) ? CUMR_CAPTURE_NONE : CUMR_CAPTURE_POSSIBLE;
    return request->capture == CUMR_CAPTURE_POSSIBLE;
}
