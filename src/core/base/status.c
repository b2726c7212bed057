/* Errors and reports. */
#include "core/base/status.h"
#include "core/base/lock.h"

#include "core/base/thread.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SPARE_ROOMS = 64 };
enum { NO_HOST_MEMORY_BIT = 1, SERIAL_STEP = 2 }; /* of an error's serial */

/* Where a thread keeps its last error. Not itself thread-local: see cumr_thread_state. */
typedef struct {
    atomic_bool is_taken_spare;
    char text[CUMR_ERROR_SIZE];
} error_room;

static error_room spare_rooms[SPARE_ROOMS]; /* for saying that the heap is full */

static _Thread_local const char *last_error = "";
static _Thread_local error_room *own_room;
static _Thread_local unsigned error_serial, latest_serial;
static pthread_key_t thread_end;
static bool has_thread_end;

static cumr_lock report_lock;
static cumr_report_callback report_callback;
static void *report_user;
static atomic_bool is_rationed, has_used_ration;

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
    case CUMR_ERROR_IO: return "io";
    }
    return "unknown";
}

const char *cumr_last_error(void) {
    return last_error;
}

static error_room *take_room(void) {
    error_room *room = calloc(1, sizeof *room);
    for (int i = 0; !room && i < SPARE_ROOMS; i++)
        if (!atomic_exchange(&spare_rooms[i].is_taken_spare, true)) room = &spare_rooms[i];
    return room;
}

static void give_up_room(void *room) {
    last_error = "";
    own_room = NULL;
    if (!atomic_exchange(&((error_room *)room)->is_taken_spare, false)) free(room);
}

static void create_key(void) {
    has_thread_end = pthread_key_create(&thread_end, give_up_room) == 0;
}

/* With no memory for the text, the name of the status stands in. */
static cumr_status keep_error(cumr_status status, const char *text) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!own_room) {
        pthread_once(&once, create_key);
        own_room = take_room();
        if (has_thread_end) pthread_setspecific(thread_end, own_room);
    }
    if (own_room) memcpy(own_room->text, text, strlen(text) + 1);
    last_error = own_room ? own_room->text : cumr_status_name(status);
    return status;
}

/* A long message loses its middle: each layer adds to the front, and the cause is last. */
CUMR_SLOW_PATH cumr_status cumr_set_error(cumr_status status, const char *format, ...) {
    static const char gap[] = " ... ";
    char text[4 * CUMR_ERROR_SIZE]; /* an argument may be the last error itself */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    size_t size = strlen(text) + 1, half = CUMR_ERROR_SIZE / 2;
    if (size > CUMR_ERROR_SIZE) {
        memcpy(text + half - strlen(gap), gap, sizeof gap - 1);
        memmove(text + half, text + size - half, half);
    }
    latest_serial += latest_serial + SERIAL_STEP ? SERIAL_STEP : 2 * SERIAL_STEP;
    error_serial = latest_serial;
    return keep_error(status, text);
}

CUMR_SLOW_PATH void cumr_error_set_no_host_memory(void) {
    cumr_set_error(CUMR_ERROR_OUT_OF_MEMORY, CUMR_NO_HOST_MEMORY_TEXT);
    error_serial |= NO_HOST_MEMORY_BIT;
}

bool cumr_error_is_no_host_memory(void) {
    return error_serial & NO_HOST_MEMORY_BIT;
}

void cumr_error_clear(void) {
    last_error = "";
    error_serial = 0;
}

unsigned cumr_error_serial(void) {
    return error_serial;
}

void cumr_assertion_failed(const char *condition, const char *file, int line) {
    fprintf(stderr, "cumr: %s:%d: assertion failed: %s\n", file, line, condition);
    abort();
}

void cumr_error_save(cumr_saved_error *saved, cumr_status status) {
    saved->status = status;
    saved->serial = error_serial;
    if (status != CUMR_OK) memcpy(saved->text, last_error, strlen(last_error) + 1);
}

cumr_status cumr_error_restore(const cumr_saved_error *saved) {
    if (saved->status == CUMR_OK) return CUMR_OK;
    error_serial = saved->serial;
    return keep_error(saved->status, saved->text);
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

void cumr_report_only_once_more(void) {
    is_rationed = true;
}

bool cumr_report_claim_turn(void) {
    return !is_rationed || !atomic_exchange(&has_used_ration, true);
}

static void deliver(cumr_status status, const char *text) {
    void *user;
    cumr_report_callback callback = read_callback(&user);
    if (callback) CUMR_KEEPING_ERROR(callback(user, status, text));
    else fprintf(stderr, "cumr: %s\n", text);
}

typedef struct cumr_postponed_report {
    struct cumr_postponed_report *next;
    cumr_status status;
    char text[CUMR_ERROR_SIZE];
} report;

CUMR_SLOW_PATH void cumr_report_postponed(void) {
    for (report *first; (first = cumr_thread_state.postponed); free(first)) {
        cumr_thread_state.postponed = first->next;
        deliver(first->status, first->text);
    }
}

void cumr_report(cumr_status status, const char *format, ...) {
    if (!cumr_report_claim_turn()) return;
    report made = {.status = status}, **end = &cumr_thread_state.postponed;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(made.text, sizeof made.text, format, arguments);
    va_end(arguments);
    if (!cumr_thread_state.postpones_reports) {
        deliver(status, made.text);
        return;
    }
    while (*end) end = &(*end)->next;
    *end = malloc(sizeof made);
    if (*end) **end = made;
    else fprintf(stderr, "cumr: %s\n", made.text);
}
