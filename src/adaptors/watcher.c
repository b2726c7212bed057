#include "adaptors/watcher.h"

/* A thread calls the script at each chunk that it fills, and beyond this waits for a busy one. */
enum { USUAL_BACKLOG = 8 * CUMR_EVENTS_IN_CHUNK };

/* These are for when the script cannot be called. Releases then go on, as there are no more of them
 * than there were allocations. */
enum { LONGEST_BACKLOG = 1 << 16, PATIENCE_SECONDS = 10, PAUSE_NANOSECONDS = 200 * 1000 };

static bool is_too_far_behind(cumr_watcher *self) {
    return !self->notifier.is_unheard && cumr_events_backlog(&self->events) >= LONGEST_BACKLOG;
}

CUMR_SLOW_PATH static cumr_status wait_for_script(cumr_watcher *self) {
    while (is_too_far_behind(self)) {
        cumr_notice notice = cumr_notifier_tell(&self->notifier, true);
        if (!is_too_far_behind(self)) break;
        int64_t none = 0, now = cumr_now();
        atomic_compare_exchange_strong(&self->give_up, &none,
                                       now + PATIENCE_SECONDS * (int64_t)1000000000);
        if (notice == CUMR_NOTICE_QUEUED || (none && now > none))
            return CUMR_FAIL(CUMR_ERROR_REFUSED,
                             "%d events of this thread are waiting for a Watcher's on_events, %s",
                             LONGEST_BACKLOG,
                             notice == CUMR_NOTICE_QUEUED
                                 ? "which cannot run until the script's current callback returns"
                                 : "which has not run for a long time; poll its Lua state");
        cumr_sleep(PAUSE_NANOSECONDS);
    }
    return CUMR_OK;
}

static cumr_status admit(cumr_resource *mr, cumr_request *request) {
    cumr_watcher *self = (cumr_watcher *)mr;
    (void)request;
    return CUMR_UNLIKELY(self->is_behind) ? wait_for_script(self) : CUMR_OK;
}

CUMR_NOT_INLINE static cumr_status note_slowly(cumr_watcher *self, const cumr_event *event) {
    bool is_due;
    if (self->notifier.is_unheard) return CUMR_OK;
    cumr_status status = cumr_events_add(&self->events, event, &is_due);
    if (is_due || self->notifier.is_eager)
        cumr_notifier_tell(&self->notifier, cumr_events_backlog(&self->events) >= USUAL_BACKLOG);
    if (is_due && is_too_far_behind(self)) self->is_behind = true;
    return status;
}

static inline cumr_status note(cumr_resource *mr, cumr_trace_action action,
                               const cumr_request *request) {
    cumr_watcher *self = (cumr_watcher *)mr;
    const cumr_event event = {.ptr = request->ptr,
                              .size = request->size,
                              .stream = (uintptr_t)cumr_handle_to_show(request->order->handle),
                              .tag = request->tag,
                              .action = (uint8_t)action};
    return !self->notifier.is_eager && cumr_events_add_quickly(&self->events, &event)
               ? CUMR_OK
               : note_slowly(self, &event);
}

CUMR_WARM_PATH static cumr_status allocated(cumr_resource *mr, cumr_request *request) {
    return note(mr, CUMR_TRACE_ALLOCATE, request);
}

static void report_if_lost(cumr_status status) {
    if (CUMR_UNLIKELY(status != CUMR_OK))
        cumr_report(status, "a Watcher lost an event: %s", cumr_last_error());
}

static void failed(cumr_resource *mr, cumr_request *request) {
    report_if_lost(note(mr, CUMR_TRACE_ALLOCATE_FAILURE, request));
}

CUMR_WARM_PATH static void releasing(cumr_resource *mr, cumr_request *request) {
    report_if_lost(note(mr, CUMR_TRACE_FREE, request));
}

static void end(cumr_resource *mr) {
    cumr_events_close(&((cumr_watcher *)mr)->events);
}

cumr_status cumr_watcher_create(cumr_resource *upstream, cumr_resource **mr) {
    static const cumr_resource_ops ops = {
        .name = "Watcher",
        .on = {.admit = admit, .allocated = allocated, .failed = failed, .releasing = releasing},
        .end = end,
        .notifies = true};
    CUMR_TRY(cumr_adaptor_new(sizeof(cumr_watcher), &ops, upstream, mr));
    cumr_status status = cumr_events_open(&((cumr_watcher *)*mr)->events);
    if (status != CUMR_OK) cumr_resource_release(*mr);
    return status;
}
