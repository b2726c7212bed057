/* An allocate override for a C caller mostly returns what its base gave it, and C would take that
 * Buffer apart at once. So the base serves the caller's own request, and gives the script a
 * promise: a Buffer with no finalizer and nothing behind it. The promise is kept, by making it a
 * real Buffer of that pointer, before any other call into cumr, and if the override returns
 * something else. */
#pragma once

#include "binding/objects/buffer.h"
#include "binding/overrides/shortcut.h"

typedef struct cumr_promise {
    cumr_shortcut_call call;
    const cumr_request *asked;
    const cumr_order *order; /* with the Stream's object */
    size_t nesting;          /* of the override */
    cumr_request served;     /* its ptr is 0 unless the promise has the pointer */
    cumr_lua_buffer *buffer; /* while it is open */
} cumr_promise;

/* Each ends the override's use of it. The first is for when the value at index has been returned,
 * and is true if that is the promise, whose pointer is then the caller's. */
static inline bool cumr_promise_hand_over(cumr_promise *self, lua_State *L, int index) {
    cumr_bridge *bridge = self->call.resource->bridge;
    if (!self->buffer || lua_touserdata(L, index) != self->buffer) return false;
    cumr_slot_free(bridge, &self->buffer->owner.slot);
    bridge->keep_promise = NULL;
    return true;
}

/* It fails, and releases the pointer, if there was no host memory to keep the promise. */
cumr_status cumr_promise_end(cumr_promise *self);
