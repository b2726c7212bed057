/* A row of a trace. printf would take several times as long as the request that it describes. */
#include "adaptors/trace_row.h"

#include <string.h>
#include <time.h>

enum { MICROSECONDS = 1000000, MEMORY_UNIT = 512 };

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

static inline char *put_address(char *text, uintptr_t number) {
    return put_digits(PUT(text, "0x"), number, 16, 16 - __builtin_clzll(number) / 4);
}

static char *put_quoted(char *text, const char *value) {
    for (; *value; value++) {
        if (*value == '"') *text++ = '"';
        *text++ = *value;
    }
    return text;
}

/* A spreadsheet would take some tags for formulas, and readers drop the blanks around a cell. */
static char *put_tag(char *text, const char *tag) {
    size_t plain = strcspn(tag, ",\";|"), length = plain + strlen(tag + plain);
    unsigned char first = (unsigned char)tag[0], last = (unsigned char)tag[length - 1];
    bool is_guarded = strchr("=+-@' \xC2", first) || last == ' ' || last == 0xA0;
    if (plain == length && !is_guarded) return mempcpy(text, tag, length);
    text = put_quoted(is_guarded ? PUT(text, "\"'") : PUT(text, "\""), tag);
    return is_guarded ? PUT(text, "'\"") : PUT(text, "\"");
}

static char *put_stack(char *text, uint32_t number, const char *frames) {
    if (!frames) return put_decimal(PUT(text, "#"), number);
    return PUT(put_quoted(PUT(put_decimal(PUT(text, "\"#"), number), " "), frames), "\"");
}

char *cumr_trace_write_memory(char *text, const cumr_memory_state *memory) {
    text = stpcpy(PUT(text, "limit="), cumr_limit_name(memory->limit));
    text = put_decimal(PUT(text, " room="), memory->room);
    text = put_decimal(PUT(text, " reserved="), memory->reserved);
    text = put_decimal(PUT(text, " live="), memory->live);
    text = put_decimal(PUT(text, " pending="), memory->pending);
    text = put_decimal(PUT(text, " graphs="), memory->graphs);
    return memory->tag_parts ? put_decimal(PUT(text, " tag_parts="), memory->tag_parts) : text;
}

char *cumr_trace_write_tail(char *text, const cumr_trace_tail *tail) {
    text = PUT(text, ",");
    if (tail->tag) text = put_tag(text, tail->tag);
    text = PUT(text, ",");
    if (tail->stack) text = put_stack(text, tail->stack, tail->frames);
    text = PUT(text, ",");
    if (tail->memory) text = cumr_trace_write_memory(text, tail->memory);
    return PUT(text, "\n");
}

static uint32_t in_units(size_t bytes) {
    return (uint32_t)cumr_min(bytes / MEMORY_UNIT, UINT32_MAX);
}

void cumr_trace_entry_set_memory(cumr_trace_entry *entry, const cumr_memory_state *memory) {
    entry->has_memory = true;
    entry->limit = (uint8_t)memory->limit;
    entry->tag_parts = memory->tag_parts;
    entry->room = in_units(memory->room);
    entry->reserved = in_units(memory->reserved);
    entry->live = in_units(memory->live);
    entry->pending = in_units(memory->pending);
    entry->graphs = in_units(memory->graphs);
}

static char *put_tail(char *text, const cumr_trace_entry *entry, cumr_trace_writer *writer) {
    const size_t unit = MEMORY_UNIT;
    cumr_memory_state memory;
    cumr_trace_tail tail = {cumr_tag_name(entry->tag), .stack = entry->stack};
    uint8_t *known = &writer->known_stacks[entry->stack / 8],
            bit = (uint8_t)(1 << entry->stack % 8);
    if (!(*known & bit)) tail.frames = cumr_stack_text(entry->stack);
    *known |= bit;
    if (entry->has_memory) {
        memory = (cumr_memory_state){
            entry->limit,          unit * entry->room,   unit * entry->reserved, unit * entry->live,
            unit * entry->pending, unit * entry->graphs, entry->tag_parts};
        tail.memory = &memory;
    }
    return cumr_trace_write_tail(text, &tail);
}

CUMR_WARM_PATH char *cumr_trace_write_row(char *text, const cumr_trace_entry *entry,
                                          cumr_trace_writer *writer) {
    if (entry->microseconds / MICROSECONDS != writer->second || !*writer->clock) {
        struct tm local;
        writer->second = entry->microseconds / MICROSECONDS;
        localtime_r(&(time_t){(time_t)writer->second}, &local);
        strftime(writer->clock, sizeof writer->clock, "%H:%M:%S.", &local);
    }
    text = PUT(put_decimal(text, entry->thread), ",");
    text = put_digits(PUT(text, writer->clock), entry->microseconds % MICROSECONDS, 10, 6);
    if (entry->action == CUMR_TRACE_ALLOCATE) text = PUT(text, ",allocate,");
    else if (entry->action == CUMR_TRACE_FREE) text = PUT(text, ",free,");
    else text = PUT(text, ",allocate failure,");
    uintptr_t ptr = cumr_trace_entry_ptr(entry);
    text = ptr ? put_address(text, ptr) : PUT(text, "(nil)");
    text = PUT(put_decimal(PUT(text, ","), entry->size), ",");
    text = entry->stream ? put_address(text, (uintptr_t)entry->stream) : PUT(text, "0");
    if (entry->stack || entry->has_memory) return put_tail(text, entry, writer);
    if (entry->tag != writer->tag || !writer->tail_length) {
        writer->tag = entry->tag;
        writer->tail_length = (size_t)(put_tail(writer->tail, entry, writer) - writer->tail);
    }
    return mempcpy(text, writer->tail, writer->tail_length);
}
