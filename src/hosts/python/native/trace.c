/* A trace's rows, from the reader that `cumr replay` uses. */
#include "cli/replay/cells.h"
#include "cli/replay/log.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    uint64_t action, time, pointer, size, stream, doubtful_line;
} trace_row;

/* Python has unpacked them, so that the package needs neither zlib nor liblzma. */
typedef struct {
    log_bytes bytes;
    const char *next, *end;
} text_in_memory;

static cumr_status read_text(log_bytes *input, char *bytes, size_t room, size_t *count) {
    text_in_memory *self = (text_in_memory *)input;
    *count = cumr_min(room, (size_t)(self->end - self->next));
    memcpy(bytes, self->next, *count);
    self->next += *count;
    return CUMR_OK;
}

/* rows has room for every line. *cut_line is the last one if that is incomplete, or else 0. */
CUMR_API cumr_status cumr_python_read_trace(const char *text, size_t size, bool is_cut,
                                            trace_row *rows, uint64_t *cut_line) {
    log_reader *reader = calloc(1, sizeof *reader);
    if (!reader) return CUMR_NO_HOST_MEMORY();
    text_in_memory input = {{read_text, is_cut}, text, text + size};
    cumr_status status = log_open(reader, &input.bytes);
    uint64_t time = 0;
    for (log_row row; !status && !(status = log_next(reader, &row)) && row.action != LOG_END;) {
        cell_read_time(row.time, &time);
        *rows++ = (trace_row){row.action, time,       row.pointer,
                              row.size,   row.stream, row.stream_may_be_cut ? row.line : 0};
    }
    *cut_line = reader->cut_line;
    log_close(reader);
    free(reader);
    return status;
}
