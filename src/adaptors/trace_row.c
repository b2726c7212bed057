/* A row of a trace. printf would take several times as long as the request that it describes. */
#include "adaptors/trace_file.h"

#include <string.h>
#include <time.h>

enum { MICROSECONDS = 1000000 };

static inline char *put_number(char *text, uint64_t number, unsigned base, int least_digits) {
    char digits[20], *first = digits + sizeof digits;
    for (; number || least_digits > 0; number /= base, least_digits--)
        *--first = "0123456789abcdef"[number % base];
    while (first < digits + sizeof digits) *text++ = *first++;
    return text;
}

static inline char *put_address(char *text, const void *address, const char *if_null) {
    return address ? put_number(stpcpy(text, "0x"), (uintptr_t)address, 16, 1)
                   : stpcpy(text, if_null);
}

CUMR_WARM_PATH char *cumr_trace_write_row(char *text, const cumr_trace_event *event,
                                          cumr_trace_clock *clock) {
    static const char *const actions[] = {[CUMR_TRACE_ALLOCATE] = ",allocate,",
                                          [CUMR_TRACE_FREE] = ",free,",
                                          [CUMR_TRACE_ALLOCATE_FAILURE] = ",allocate failure,"};
    if (event->microseconds / MICROSECONDS != clock->second || !*clock->text) {
        struct tm local;
        clock->second = event->microseconds / MICROSECONDS;
        localtime_r(&(time_t){(time_t)clock->second}, &local);
        strftime(clock->text, sizeof clock->text, "%H:%M:%S.", &local);
    }
    text = stpcpy(put_number(text, event->thread, 10, 1), ",");
    text = put_number(stpcpy(text, clock->text), event->microseconds % MICROSECONDS, 10, 6);
    text = stpcpy(put_address(stpcpy(text, actions[event->action]), event->ptr, "(nil)"), ",");
    text = stpcpy(put_number(text, event->size, 10, 1), ",");
    return stpcpy(put_address(text, event->stream, "0"), "\n");
}
