#include "core/stream/captures.h"

/* A capture that was announced and is not seen by then has failed, and may never be called off. */
enum { EXPECTED_NANOSECONDS = 100 * 1000 * 1000 };

static pthread_rwlock_t gates[CUMR_MAX_DEVICES] = {PTHREAD_RWLOCK_INITIALIZER};
static pthread_mutex_t watches_lock = PTHREAD_MUTEX_INITIALIZER;
static cumr_capture_watch *watches;
static atomic_size_t counted[CUMR_MAX_DEVICES];
static pthread_mutex_t listeners_lock = PTHREAD_MUTEX_INITIALIZER;
static cumr_capture_listener *listeners;

void cumr_captures_hold_off(const cumr_context *context) {
    pthread_rwlock_rdlock(&gates[context->ordinal]);
}

void cumr_captures_allow(const cumr_context *context) {
    pthread_rwlock_unlock(&gates[context->ordinal]);
}

bool cumr_captures_exclude(const cumr_context *context) {
    cumr_captures_hold_off(context);
    if (!cumr_stream_any_capturing(context)) return true;
    cumr_captures_allow(context);
    return false;
}

void cumr_capture_listen(cumr_capture_listener *listener) {
    pthread_mutex_lock(&listeners_lock);
    listener->next = listeners;
    listeners = listener;
    pthread_mutex_unlock(&listeners_lock);
}

void cumr_capture_stop_listening(const cumr_capture_listener *listener) {
    if (cumr_is_forked) return;
    pthread_mutex_lock(&listeners_lock);
    cumr_capture_listener **link = &listeners;
    while (*link && *link != listener) link = &(*link)->next;
    if (*link) *link = listener->next;
    pthread_mutex_unlock(&listeners_lock);
}

static void give_notice(int device, CUstream stream) {
    cumr_context *context;
    if (cumr_is_forked || cumr_context_get(device, &context) != CUMR_OK) return;
    cumr_order order = cumr_order_of_handle(stream, context);
    pthread_mutex_lock(&listeners_lock);
    for (cumr_capture_listener *at = listeners; at; at = at->next) at->notice(at, &order);
    pthread_mutex_unlock(&listeners_lock);
}

void cumr_capture_give_notice(int device, CUstream stream) {
    CUMR_KEEPING_ERROR(give_notice(device, stream));
}

cumr_status cumr_capture_begin(const cumr_context *context, CUstream stream) {
    cumr_capture_give_notice(context->ordinal, stream);
    pthread_rwlock_wrlock(&gates[context->ordinal]);
    cumr_status status = CUMR_DRIVER(stream_begin_capture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    pthread_rwlock_unlock(&gates[context->ordinal]);
    return status;
}

void cumr_capture_watch_stream(cumr_capture_watch *watch, int device, CUstream handle) {
    cumr_capture_give_notice(device, handle);
    pthread_rwlock_wrlock(&gates[device]);
    pthread_mutex_lock(&watches_lock);
    *watch = (cumr_capture_watch){watches, device, handle, cumr_now() + EXPECTED_NANOSECONDS};
    watches = watch;
    pthread_mutex_unlock(&watches_lock);
    pthread_rwlock_unlock(&gates[device]);
}

void cumr_capture_unwatch(const cumr_capture_watch *watch) {
    pthread_mutex_lock(&watches_lock);
    cumr_capture_watch **link = &watches;
    while (*link != watch) link = &(*link)->next;
    *link = watch->next;
    pthread_mutex_unlock(&watches_lock);
}

void cumr_captures_count_in(int device) {
    pthread_rwlock_wrlock(&gates[device]);
    counted[device]++;
    pthread_rwlock_unlock(&gates[device]);
}

void cumr_captures_count_out(int device) {
    counted[device]--;
}

bool cumr_captures_are_counted(int device) {
    return counted[device] != 0;
}

bool cumr_watched_is_capturing(int device) {
    bool is_capturing = cumr_captures_are_counted(device);
    pthread_mutex_lock(&watches_lock);
    for (cumr_capture_watch *at = watches; at && !is_capturing; at = at->next) {
        if (at->device != device || cumr_driver_is_down) continue;
        cumr_handle_is_capturing(at->handle, &is_capturing);
        if (is_capturing) at->expected_until = 0;
        else is_capturing = cumr_now() < at->expected_until;
    }
    pthread_mutex_unlock(&watches_lock);
    return is_capturing;
}

static cumr_status synchronize(void) {
    return cumr_driver_check(cumr_driver.context_synchronize(),
                             cumr_driver_name_context_synchronize);
}

cumr_status cumr_context_record_event(const cumr_context *context, CUevent event) {
    if (cumr_driver.context_record_event)
        return cumr_driver_check(cumr_driver.context_record_event(context->handle, event),
                                 "cuCtxRecordEvent");
    CUMR_TRY(synchronize());
    return CUMR_DRIVER(event_record, event, CU_STREAM_LEGACY);
}

cumr_status cumr_device_sync(int device) {
    cumr_context *context;
    CUMR_TRY(cumr_context_get(device, &context));
    if (!cumr_captures_exclude(context))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "cannot wait for device %d while one of its streams is capturing", device);
    cumr_status status = CUMR_IN_SCOPE(context, synchronize());
    cumr_captures_allow(context);
    return status;
}
