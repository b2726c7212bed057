#include "core/stream/capture_notice.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static cumr_capture_listener *listeners;

void cumr_capture_listen(cumr_capture_listener *listener) {
    pthread_mutex_lock(&lock);
    listener->next = listeners;
    listeners = listener;
    pthread_mutex_unlock(&lock);
}

void cumr_capture_stop_listening(const cumr_capture_listener *listener) {
    if (cumr_is_forked) return;
    pthread_mutex_lock(&lock);
    cumr_capture_listener **link = &listeners;
    while (*link && *link != listener) link = &(*link)->next;
    if (*link) *link = listener->next;
    pthread_mutex_unlock(&lock);
}

void cumr_capture_give_notice(int device, CUstream stream) {
    cumr_context *context;
    cumr_saved_error error;
    cumr_error_set_aside(&error);
    if (!cumr_is_forked && cumr_context_get(device, &context) == CUMR_OK) {
        cumr_order order = cumr_order_of_handle(stream, context);
        pthread_mutex_lock(&lock);
        for (cumr_capture_listener *at = listeners; at; at = at->next) at->notice(at, &order);
        pthread_mutex_unlock(&lock);
    }
    cumr_error_restore(&error);
}
