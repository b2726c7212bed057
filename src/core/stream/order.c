#include "core/stream/order.h"

static CUstream canonical_handle(const cumr_order *order) {
    return order->handle ? order->handle : CU_STREAM_LEGACY;
}

bool cumr_order_equal(const cumr_order *a, const cumr_order *b) {
    return canonical_handle(a) == canonical_handle(b) && a->stream == b->stream &&
           a->context == b->context;
}

/* The warm path takes a host's stream to be on the resource's device; events need the truth. */
cumr_order cumr_order_locate(const cumr_order *order) {
    cumr_context *context =
        cumr_order_is_bare(order) ? cumr_context_of_stream(order->handle) : NULL;
    return (cumr_order){order->handle, order->stream, context ? context : order->context};
}

CUMR_NOT_INLINE void cumr_order_outlive(cumr_order *owned) {
    if (cumr_order_is_bare(owned)) {
        uint64_t id;
        *owned = cumr_order_locate(owned);
        /* Without an id, the handle has to do. */
        cumr_stream_identify(owned->context, owned->handle, &id);
        if (cumr_stream_intern(owned->context, owned->handle, id, &owned->stream) == CUMR_OK) {
            cumr_stream_cover(owned->stream);
            return;
        }
        /* With nothing to remember the stream by, leave no work on it to wait for. */
        cumr_order_sync(owned);
        *owned = cumr_order_default(owned->context);
    } else if (owned->stream && owned->stream->kind == CUMR_STREAM_HOST &&
               !cumr_stream_has_lapsed(owned->stream)) {
        cumr_stream_cover(owned->stream);
    }
}

CUMR_SLOW_PATH cumr_status cumr_use_begin_lapsed(cumr_use *use, const cumr_order *order) {
    CUMR_TRY(cumr_scope_enter(&use->scope, order->context));
    use->lapsed = true;
    cumr_status status = cumr_stream_stand_in(order->stream, &use->handle, &use->capturing);
    return status == CUMR_OK ? CUMR_OK : cumr_use_end(use, status);
}

CUMR_NOT_INLINE bool cumr_order_is_capturing(const cumr_order *order) {
    cumr_use use;
    if (!order->context || cumr_use_begin(&use, order, CUMR_USE_CHECK_CAPTURE) != CUMR_OK)
        return false;
    cumr_use_end(&use, CUMR_OK);
    return use.capturing;
}

CUMR_NOT_INLINE bool cumr_per_thread_is_plain(const cumr_order *order) {
    cumr_scope scope;
    if (cumr_unbind_token(order->handle) != CU_STREAM_PER_THREAD ||
        cumr_scope_enter(&scope, order->context) != CUMR_OK)
        return false;
    bool is_plain = cumr_handle_is_plain(CU_STREAM_PER_THREAD);
    cumr_scope_leave(&scope, CUMR_OK);
    return is_plain;
}

static cumr_status refuse_capture(void) {
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "cannot wait for a stream that is capturing");
}

cumr_status cumr_order_sync(const cumr_order *order) {
    CUMR_ASSERT_NO_LOCK();
    if (!order->context) return CUMR_OK;
    return CUMR_IN_USE(use, order, CUMR_USE_CHECK_CAPTURE,
                       use.capturing ? refuse_capture()
                                     : CUMR_DRIVER(stream_synchronize, use.handle));
}

static cumr_status wait_for_event(const cumr_order *waiter, CUevent event, bool for_release) {
    cumr_use use;
    CUMR_TRY(cumr_use_begin(&use, waiter, 0));
    if (use.lapsed && use.capturing) return cumr_use_end(&use, refuse_capture());
    cumr_status status = CUMR_DRIVER(stream_wait_event, use.handle, event, 0);
    if (status == CUMR_OK && !for_release) status = cumr_use_settle(&use);
    return cumr_use_end(&use, status);
}

cumr_status cumr_order_wait(const cumr_order *waiter, const cumr_order *other, bool for_release) {
    if (!other->context || cumr_order_equal(waiter, other)) return CUMR_OK;
    if (!waiter->context) return cumr_order_sync(other);
    cumr_use use;
    CUevent event;
    cumr_order located = cumr_order_locate(other);
    CUMR_TRY(cumr_use_begin(&use, &located, CUMR_USE_CONTEXT));
    cumr_status status = use.lapsed && use.capturing
                             ? refuse_capture()
                             : CUMR_DRIVER(event_create, &event, CU_EVENT_DISABLE_TIMING);
    if (status != CUMR_OK) return cumr_use_end(&use, status);
    status = CUMR_DRIVER(event_record, event, use.handle);
    if (status == CUMR_OK) status = wait_for_event(waiter, event, for_release);
    cumr_driver_destroyed(CUMR_DRIVER(event_destroy, event), "an event");
    return cumr_use_end(&use, status);
}

cumr_status cumr_stream_sync(cumr_stream *stream) {
    CUMR_REQUIRE(stream);
    CUMR_REFUSE_IF_FORKED();
    cumr_order order = cumr_order_of_stream(stream);
    return cumr_order_sync(&order);
}

cumr_status cumr_stream_wait(cumr_stream *stream, cumr_stream *other) {
    CUMR_REQUIRE(stream);
    CUMR_REQUIRE(other);
    CUMR_REFUSE_IF_FORKED();
    cumr_order waiter = cumr_order_of_stream(stream), awaited = cumr_order_of_stream(other);
    return cumr_order_wait(&waiter, &awaited, false);
}
