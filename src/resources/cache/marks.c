/* Making marks, and waiting for them. */
#include "resources/cache/cache.h"

static cumr_status check_usable(CUstream handle) {
    bool capturing = false;
    if (cumr_is_legacy(handle)) CUMR_TRY(cumr_handle_is_capturing(handle, &capturing));
    return capturing ? CUMR_PUT_OFF : CUMR_OK;
}

static cumr_status issue(cache_stream *stream, const cache_caller *caller, cache_mark *mark) {
    CUMR_TRY(check_usable(caller->handle));
    CUMR_TRY(cache_timeline_issue(&stream->timeline, caller->handle, NULL));
    *mark = (cache_mark){stream, stream->timeline.issued};
    return CUMR_OK;
}

/* Recording and waiting ruin no capture, and on a created stream need no context, so the warm path
 * does without a scope. */
cumr_status cache_mark_caller_locked(cache_stream *stream, const cache_caller *caller,
                                     cache_mark *mark) {
    if (!cumr_is_token(caller->handle) && cache_timeline_has_all_events(&stream->timeline))
        return issue(stream, caller, mark);
    return CUMR_IN_SCOPE(stream->context, issue(stream, caller, mark));
}

/* After a failure it is still wanted, and the next call tries again. */
CUMR_NOT_INLINE void cache_mark_if_wanted(cache_stream *stream, const cache_caller *caller) {
    cache_mark mark;
    if (stream->timeline.is_wanted && !caller->graph)
        cache_mark_caller_locked(stream, caller, &mark);
}

void cache_mark_visit(cache_stream *stream, const cache_caller *caller) {
    cumr_lock_acquire(&stream->lock);
    cache_mark_if_wanted(stream, caller);
    cumr_lock_release(&stream->lock);
}

void cache_mark_for_free(cache_stream *stream, const cache_caller *caller) {
    cache_mark mark;
    if (!stream->marked_frees) cache_mark_if_wanted(stream, caller);
    else if (cache_mark_caller_locked(stream, caller, &mark) == CUMR_OK) stream->marked_frees--;
    else stream->marked_frees = 0;
}

void cache_mark_next_frees(cache_stream *stream, const cache_caller *caller, unsigned count) {
    cache_mark mark;
    cumr_lock_acquire(&stream->lock);
    bool is_marked = cache_mark_caller_locked(stream, caller, &mark) == CUMR_OK;
    stream->marked_frees = is_marked ? stream->marked_frees + count : 0;
    cumr_lock_release(&stream->lock);
}

cumr_status cache_mark_caller(cache_stream *stream, const cache_caller *caller, cache_mark *mark) {
    cumr_lock_acquire(&stream->lock);
    cumr_status status = cache_mark_caller_locked(stream, caller, mark);
    cumr_lock_release(&stream->lock);
    return status;
}

static bool issue_absent(cache_stream *stream, bool is_reachable, cache_mark *mark) {
    bool capturing = false;
    if (is_reachable && cumr_handle_is_capturing(stream->handle, &capturing) != CUMR_OK)
        return false;
    if (capturing || (!is_reachable && cumr_stream_any_capturing(stream->context))) return false;
    cumr_lock_acquire(&stream->lock);
    cumr_status status = cache_timeline_issue(&stream->timeline, stream->handle,
                                              is_reachable ? NULL : stream->context);
    *mark = (cache_mark){stream, stream->timeline.issued};
    cumr_lock_release(&stream->lock);
    return status == CUMR_OK;
}

bool cache_mark_absent(cache_stream *stream, bool last_resort, cache_mark *mark) {
    if (stream->is_graph) return false;
    cumr_stream *own = cumr_stream_retain_owned(stream->handle, stream->id);
    bool is_reachable = own || stream->handle == CU_STREAM_LEGACY, is_marked = false;
    cumr_scope scope;
    if ((is_reachable || last_resort) && cumr_scope_enter(&scope, stream->context) == CUMR_OK) {
        cumr_captures_hold_off(stream->context);
        is_marked = issue_absent(stream, is_reachable, mark);
        cumr_captures_allow(stream->context);
        cumr_scope_leave(&scope, CUMR_OK);
    }
    cumr_stream_release(own);
    return is_marked;
}

static cache_mark promise(cache_stream *stream) {
    stream->timeline.is_wanted = true;
    return (cache_mark){stream, stream->timeline.issued + 1};
}

cache_mark cache_mark_promise(cache_stream *stream) {
    cumr_lock_acquire(&stream->lock);
    cache_mark mark = promise(stream);
    cumr_lock_release(&stream->lock);
    return mark;
}

bool cache_mark_frees(cache_stream *stream, bool last_resort, cache_mark *mark) {
    cumr_lock_acquire(&stream->lock);
    bool is_covered = stream->marked_frees;
    *mark = (cache_mark){stream, stream->timeline.issued};
    cumr_lock_release(&stream->lock);
    return is_covered || cache_mark_absent(stream, last_resort, mark);
}

cache_mark cache_mark_frees_locked(cache_stream *stream) {
    return stream->marked_frees ? (cache_mark){stream, stream->timeline.issued} : promise(stream);
}

bool cache_mark_is_wanted(cache_stream *stream) {
    cumr_lock_acquire(&stream->lock);
    bool is_wanted = stream->timeline.is_wanted;
    cumr_lock_release(&stream->lock);
    return is_wanted;
}

cache_mark cache_mark_last(cache_stream *stream) {
    cumr_lock_acquire(&stream->lock);
    cache_mark mark = {stream, stream->timeline.issued};
    cumr_lock_release(&stream->lock);
    return mark;
}

cumr_status cache_mark_sync(const cache_mark *mark) {
    cache_stream *stream = mark->stream;
    cumr_lock_acquire(&stream->lock);
    CUevent event = cache_timeline_event_for(&stream->timeline, mark->serial);
    cumr_lock_release(&stream->lock);
    CUMR_ASSERT_NO_LOCK();
    if (!event) return CUMR_OK;
    CUMR_TRY(CUMR_IN_SCOPE(NULL, CUMR_DRIVER(event_synchronize, event)));
    cumr_lock_acquire(&stream->lock);
    if (stream->timeline.done < mark->serial) stream->timeline.done = mark->serial;
    cumr_lock_release(&stream->lock);
    return CUMR_OK;
}

bool cache_mark_is_done(const cache_mark *mark) {
    cache_stream *stream = mark->stream;
    cumr_scope scope;
    if (mark->serial <= stream->timeline.done) return true;
    if (cumr_scope_enter(&scope, NULL) != CUMR_OK) return false;
    cumr_lock_acquire(&stream->lock);
    bool is_done = cache_timeline_has_passed(&stream->timeline, mark->serial);
    cumr_lock_release(&stream->lock);
    cumr_scope_leave(&scope, CUMR_OK);
    return is_done;
}

static cumr_status wait(const cache_caller *caller, const cache_mark *marks, size_t count) {
    cumr_status status = check_usable(caller->handle);
    for (size_t i = 0; i < count && status == CUMR_OK; i++) {
        cache_stream *stream = marks[i].stream;
        cumr_lock_acquire(&stream->lock);
        CUevent event = cache_timeline_event_for(&stream->timeline, marks[i].serial);
        if (event) status = CUMR_DRIVER(stream_wait_event, caller->handle, event, 0);
        cumr_lock_release(&stream->lock);
    }
    return status;
}

cumr_status cache_marks_wait(const cache_caller *caller, const cache_mark *marks, size_t count) {
    if (!cumr_is_token(caller->handle)) return wait(caller, marks, count);
    return CUMR_IN_SCOPE(caller->context, wait(caller, marks, count));
}
