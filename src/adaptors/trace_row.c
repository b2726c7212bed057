/* A row of a trace. printf would take several times as long as the request that it describes. */
#include "adaptors/trace_file.h"

#include <string.h>
#include <time.h>

enum { MICROSECONDS = 1000000 };

#define PUT(text, string) ((char *)memcpy(text, string, sizeof(string) - 1) + sizeof(string) - 1)

static inline char *put_digits(char *text, uint64_t number, unsigned base, int count) {
    for (int i = count; i--; number /= base) text[i] = "0123456789abcdef"[number % base];
    return text + count;
}

static inline char *put_decimal(char *text, uint64_t number) {
    int count = 1;
    for (uint64_t rest = number; rest >= 10; rest /= 10) count++;
    return put_digits(text, number, 10, count);
}

static inline char *put_address(char *text, const void *address) {
    uintptr_t number = (uintptr_t)address;
    return put_digits(PUT(text, "0x"), number, 16, 16 - __builtin_clzll(number) / 4);
}

CUMR_WARM_PATH char *cumr_trace_write_row(char *text, const cumr_trace_event *event,
                                          cumr_trace_clock *clock) {
    if (event->microseconds / MICROSECONDS != clock->second || !*clock->text) {
        struct tm local;
        clock->second = event->microseconds / MICROSECONDS;
        localtime_r(&(time_t){(time_t)clock->second}, &local);
        strftime(clock->text, sizeof clock->text, "%H:%M:%S.", &local);
    }
    text = PUT(put_decimal(text, event->thread), ",");
    text = put_digits(PUT(text, clock->text), event->microseconds % MICROSECONDS, 10, 6);
    if (event->action == CUMR_TRACE_ALLOCATE) text = PUT(text, ",allocate,");
    else if (event->action == CUMR_TRACE_FREE) text = PUT(text, ",free,");
    else text = PUT(text, ",allocate failure,");
    text = event->ptr ? put_address(text, event->ptr) : PUT(text, "(nil)");
    text = PUT(put_decimal(PUT(text, ","), event->size), ",");
    text = event->stream ? put_address(text, event->stream) : PUT(text, "0");
    return PUT(text, "\n");
}
