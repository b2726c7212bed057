/* Errors and reports. */
#include "core/base.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { LARGEST_STRUCT = 4096 };

static _Thread_local char last_error[CUMR_ERROR_SIZE];

static cumr_lock report_lock;
static cumr_report_callback report_callback;
static void *report_user;

const char *cumr_version(void) {
    return CUMR_VERSION;
}

const char *cumr_status_name(cumr_status status) {
    switch (status) {
    case CUMR_OK: return "ok";
    case CUMR_ERROR_OUT_OF_MEMORY: return "out_of_memory";
    case CUMR_ERROR_REFUSED: return "refused";
    case CUMR_ERROR_INVALID_ARGUMENT: return "invalid_argument";
    case CUMR_ERROR_NOT_SUPPORTED: return "not_supported";
    case CUMR_ERROR_DRIVER: return "driver";
    case CUMR_ERROR_SCRIPT: return "script";
    case CUMR_ERROR_STATE_CLOSED: return "state_closed";
    }
    return "unknown";
}

const char *cumr_last_error(void) {
    return last_error;
}

/* A message that is too long loses its middle: each layer adds to the front, and the cause is last.
 */
CUMR_SLOW_PATH cumr_status cumr_set_error(cumr_status status, const char *format, ...) {
    static const char gap[] = " ... ";
    char text[4 * CUMR_ERROR_SIZE]; /* an argument may be the last error itself */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    size_t size = strlen(text) + 1, half = CUMR_ERROR_SIZE / 2;
    memcpy(last_error, text, size < CUMR_ERROR_SIZE ? size : CUMR_ERROR_SIZE);
    if (size > CUMR_ERROR_SIZE) {
        memcpy(last_error + half - strlen(gap), gap, sizeof gap);
        memcpy(last_error + half, text + size - half, half);
    }
    return status;
}

void cumr_error_clear(void) {
    last_error[0] = '\0';
}

void cumr_error_save(cumr_saved_error *saved, cumr_status status) {
    saved->status = status;
    if (status != CUMR_OK) memcpy(saved->text, last_error, strlen(last_error) + 1);
}

cumr_status cumr_error_restore(const cumr_saved_error *saved) {
    if (saved->status != CUMR_OK) memcpy(last_error, saved->text, strlen(saved->text) + 1);
    return saved->status;
}

void cumr_set_report_callback(cumr_report_callback callback, void *user) {
    cumr_lock_acquire(&report_lock);
    report_callback = callback;
    report_user = user;
    cumr_lock_release(&report_lock);
}

static cumr_report_callback read_callback(void **user) {
    cumr_lock_acquire(&report_lock);
    cumr_report_callback callback = report_callback;
    *user = report_user;
    cumr_lock_release(&report_lock);
    return callback;
}

bool cumr_has_report_callback(void) {
    void *user;
    return read_callback(&user) != NULL;
}

void cumr_report(cumr_status status, const char *format, ...) {
    char text[CUMR_ERROR_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    void *user;
    cumr_report_callback callback = read_callback(&user);
    if (!callback) {
        fprintf(stderr, "cumr: %s\n", text);
        return;
    }
    cumr_saved_error saved;
    cumr_error_save(&saved, status);
    callback(user, status, text);
    cumr_error_restore(&saved);
}

static cumr_status check_struct_size(const char *name, size_t size) {
    if (size >= sizeof size && size <= LARGEST_STRUCT) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "%s->struct_size is %zu; set it to sizeof the struct", name, size);
}

cumr_status cumr_read_struct(const char *name, const void *theirs, void *ours, size_t our_size) {
    memset(ours, 0, our_size);
    if (!theirs) return CUMR_OK;
    size_t size = *(const size_t *)theirs;
    CUMR_TRY(check_struct_size(name, size));
    for (size_t i = our_size; i < size; i++)
        if (((const char *)theirs)[i])
            return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                             "%s sets a field that cumr " CUMR_VERSION " does not know", name);
    memcpy(ours, theirs, size < our_size ? size : our_size);
    return CUMR_OK;
}

cumr_status cumr_write_struct(const char *name, const void *ours, size_t our_size, void *theirs) {
    size_t size = *(size_t *)theirs;
    CUMR_TRY(check_struct_size(name, size));
    memset(theirs, 0, size);
    memcpy(theirs, ours, size < our_size ? size : our_size);
    *(size_t *)theirs = size;
    return CUMR_OK;
}
