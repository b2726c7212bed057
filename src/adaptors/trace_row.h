/* The events of a trace as it keeps them, and as rows. docs/adaptors.md has the format. */
#pragma once

#include "core/base/stacks.h"
#include "core/records/holders.h"

#include <cumr/trace.h>

#define CUMR_TRACE_HEADER "Thread,Time,Action,Pointer,Size,Stream,Tag,Stack,Memory\n"

enum { CUMR_LONGEST_ROW = 2 * CUMR_LONGEST_STACK + 1024 };

/* It fills one cache line. A failure has no address, and keeps the state of the memory instead. */
typedef struct {
    uint64_t thread, microseconds;
    size_t size;
    cumr_cuda_stream stream;
    cumr_tag_id tag;
    cumr_stack_id stack;
    uint8_t action; /* a cumr_trace_action */
    bool has_memory;
    uint8_t limit, tag_parts;
    union {
        uintptr_t ptr;
        struct {
            uint32_t room, reserved, live, pending, graphs;
        };
    };
} cumr_trace_entry;

static inline uintptr_t cumr_trace_entry_ptr(const cumr_trace_entry *entry) {
    return entry->has_memory ? 0 : entry->ptr;
}

void cumr_trace_entry_set_memory(cumr_trace_entry *entry, const cumr_memory_state *memory);

/* What the rows of one file share. It starts as zeros. */
typedef struct {
    uint64_t second;
    char clock[sizeof "HH:MM:SS."];
    cumr_tag_id tag; /* of the last row with nothing else after its stream, and that row's end */
    size_t tail_length;
    char tail[2 * CUMR_LONGEST_TAG + 16];
    uint8_t known_stacks[(UINT16_MAX + 1) / 8];
} cumr_trace_writer;

/* Returns the end of the row. */
char *cumr_trace_write_row(char *text, const cumr_trace_entry *entry, cumr_trace_writer *writer);

/* What follows the stream. Any of it may be missing, and the frames go with a stack's first row. */
typedef struct {
    const char *tag;
    uint32_t stack;
    const char *frames;
    const cumr_memory_state *memory;
} cumr_trace_tail;

CUMR_INTERNAL char *cumr_trace_write_tail(char *text, const cumr_trace_tail *tail);
CUMR_INTERNAL char *cumr_trace_write_memory(char *text, const cumr_memory_state *memory);
