/* A failure's status and text, and reports of failures that have no caller. */
#pragma once

#include "core/base/compiler.h"

#define CUMR_ERROR_SIZE 1024

#define CUMR_TRY(call)                                                                             \
    do {                                                                                           \
        cumr_status cumr_tried = (call);                                                           \
        if (CUMR_UNLIKELY(cumr_tried != CUMR_OK)) return cumr_tried;                               \
    } while (0)

/* cumr_set_error, in a form whose result the compiler and the analyzer can see. */
#define CUMR_FAIL(status, ...) (cumr_set_error(status, __VA_ARGS__), (cumr_status)(status))
#define CUMR_NO_HOST_MEMORY_TEXT "out of host memory"
#define CUMR_NO_HOST_MEMORY()                                                                      \
    (cumr_error_set_no_host_memory(), (cumr_status)CUMR_ERROR_OUT_OF_MEMORY)
CUMR_INTERNAL void cumr_error_set_no_host_memory(void);
bool cumr_error_is_no_host_memory(void); /* the public status does not tell it from the device's */
#define CUMR_REQUIRE(argument)                                                                     \
    do {                                                                                           \
        if (CUMR_UNLIKELY(!(argument)))                                                            \
            return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "%s: %s is NULL", __func__, #argument);  \
    } while (0)

/* For where a function puts its result, which is zero if the function fails. */
#define CUMR_REQUIRE_RESULT(result)                                                                \
    do {                                                                                           \
        CUMR_REQUIRE(result);                                                                      \
        *(result) = 0;                                                                             \
    } while (0)

/* Sends a failure that has no caller to the report callback. It leaves cumr_last_error() alone. */
CUMR_INTERNAL void cumr_report(cumr_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void cumr_report_postponed(void); /* those made while the thread had postpones_reports */
CUMR_INTERNAL bool cumr_has_report_callback(void);

/* Before a host's callback, to tell afterwards whether it explained its failure. */
CUMR_INTERNAL void cumr_error_clear(void);

/* Tells one failure of this thread from the next: each cumr_set_error changes it, and a restored
 * error gets its own back. It is 0 while there is no error. */
CUMR_INTERNAL unsigned cumr_error_serial(void);

/* Keeps a failure's text while the clean-up after it makes calls that can fail too. */
typedef struct {
    cumr_status status;
    unsigned serial;
    char text[CUMR_ERROR_SIZE];
} cumr_saved_error;
CUMR_INTERNAL void cumr_error_save(cumr_saved_error *saved, cumr_status status);
CUMR_INTERNAL cumr_status cumr_error_restore(const cumr_saved_error *saved);

/* The same for whatever text there is, around work that returns no status of its own. */
static inline void cumr_error_set_aside(cumr_saved_error *saved) {
    cumr_error_save(saved, CUMR_ERROR_DRIVER);
}

/* Runs a clean-up, and then gives status with the text that it had before. */
#define CUMR_CLEAN_UP(status, clean_up)                                                            \
    __extension__({                                                                                \
        cumr_saved_error cumr_saved;                                                               \
        cumr_error_save(&cumr_saved, status);                                                      \
        clean_up;                                                                                  \
        cumr_error_restore(&cumr_saved);                                                           \
    })

/* Runs work that is no part of the call in progress, and leaves cumr_last_error() as it was. */
#define CUMR_KEEPING_ERROR(work) ((void)CUMR_CLEAN_UP(CUMR_ERROR_DRIVER, work))

/* Drops all reports after the next: once a device has faulted, each would only repeat the first.
 * Calling it again has no effect. */
void cumr_report_only_once_more(void);

/* For a report that does not go through cumr_report. False if it is to be dropped. */
CUMR_INTERNAL bool cumr_report_claim_turn(void);
