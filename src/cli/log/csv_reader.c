/* From the rows of a trace to a tape. */
#include "cli/base/progress.h"
#include "cli/log/cells.h"
#include "cli/log/clock.h"
#include "cli/log/csv.h"
#include "cli/log/reader.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_KNOWN_STREAMS = 1 << 14, ROWS_BETWEEN_OFFSETS = 1 << 12 };

typedef struct {
    uint64_t number, name; /* the first is the log's, plus one */
} numbered_stack;

typedef struct {
    log_tape *tape;
    bool wants_times;
    log_clock clock;
    record_table streams, stacks;
    uint64_t latest_stream;
    log_reader reader;
} csv_reader;

static bool knows_longer_stream(const csv_reader *self, uint64_t handle) {
    if (handle <= PER_THREAD_HANDLE || table_find(&self->streams, handle)) return false;
    for (uint64_t *known = NULL; (known = table_next(&self->streams, known));)
        for (uint64_t digits = *known; digits; digits >>= 4)
            if (digits == handle) return true;
    return false;
}

/* A last row with no newline may be whole. Only the rows before it can show that it is not. */
static bool is_cut_in_last_cell(const csv_reader *self, const log_row *row) {
    if (row->stream_may_be_cut) return knows_longer_stream(self, row->stream);
    if (!row->size_may_be_cut || row->action != LOG_FREE || !row->size) return false;
    uint64_t size = tape_live_size(self->tape, row->pointer);
    return size && size != row->size;
}

static cumr_status take_stream(csv_reader *self, const log_row *row, uint64_t *stream) {
    uint32_t thread;
    *stream = row->stream;
    if (row->stream == PER_THREAD_HANDLE) {
        CUMR_TRY(names_add(&self->tape->threads, row->thread, &thread));
        *stream = THREADS_STREAM | thread;
    } else if (row->stream && row->stream != self->latest_stream) {
        self->latest_stream = row->stream;
        if (self->streams.count == MOST_KNOWN_STREAMS) table_free(&self->streams);
        if (!table_find(&self->streams, row->stream) && !table_add(&self->streams, row->stream))
            return CUMR_NO_HOST_MEMORY();
    }
    return CUMR_OK;
}

/* The quotes that keep a spreadsheet from running it. */
static cumr_status take_tag(csv_reader *self, char *text, uint32_t *tag) {
    size_t length = *text == '\'' ? strlen(text) : 0;
    bool is_guarded = length > 2 && text[length - 1] == '\'';
    if (is_guarded) text[length - 1] = '\0';
    return names_add(&self->tape->tags, text + is_guarded, tag);
}

/* A number whose frames were in a part of the log that is gone stands for itself. */
static cumr_status take_stack(csv_reader *self, const char *text, uint32_t *stack) {
    char *rest = NULL;
    uint64_t key = *text == '#' ? strtoull(text + 1, &rest, 10) + 1 : 0;
    if (!key || rest == text + 1 || (*rest && *rest != ' '))
        return names_add(&self->tape->stacks, text, stack);
    numbered_stack *known = table_find(&self->stacks, key);
    if (known && !*rest) {
        *stack = (uint32_t)known->name;
        return CUMR_OK;
    }
    CUMR_TRY(names_add(&self->tape->stacks, *rest ? rest + 1 : text, stack));
    if (!known && self->stacks.count > MOST_NAMES) return CUMR_OK;
    if (!known && !(known = table_add(&self->stacks, key))) return CUMR_NO_HOST_MEMORY();
    known->name = *stack;
    return CUMR_OK;
}

static cumr_status record(csv_reader *self, const log_row *row) {
    tape_row taken = {row->line, row->size, row->pointer, .action = row->action};
    cumr_memory_state memory;
    if (self->wants_times) {
        clock_advance(&self->clock, row->time);
        taken.time = self->clock.first + self->clock.elapsed;
    }
    CUMR_TRY(take_stream(self, row, &taken.stream));
    if (row->action != LOG_FREE && *row->tag) CUMR_TRY(take_tag(self, row->tag, &taken.tag));
    if (row->action != LOG_FREE && *row->stack)
        CUMR_TRY(take_stack(self, row->stack, &taken.stack));
    if (row->action != LOG_FREE && row->size_may_be_cut)
        self->tape->figures.doubtful_line = row->line;
    bool has_memory = row->action == LOG_ALLOCATE_FAILURE && cell_read_memory(row->memory, &memory);
    return tape_record(self->tape, &taken, has_memory ? &memory : NULL);
}

static void show_progress(int fd, uint64_t rows) {
    struct stat file;
    off_t offset = lseek(fd, 0, SEEK_CUR);
    bool has_end = offset >= 0 && fstat(fd, &file) == 0;
    progress_update("reading: ", rows, (uint64_t)offset, has_end ? (uint64_t)file.st_size : 0);
}

static cumr_status read_rows(csv_reader *self, log_input *input) {
    log_figures *figures = &self->tape->figures;
    CUMR_TRY(log_open(&self->reader, input));
    for (;;) {
        log_row row;
        CUMR_TRY(log_next(&self->reader, &row));
        figures->cut_line = is_cut_in_last_cell(self, &row) ? row.line : self->reader.cut_line;
        if (row.action == LOG_END || figures->cut_line) return CUMR_OK;
        CUMR_TRY(log_blame_line(&self->reader, record(self, &row)));
        if (figures->rows % ROWS_BETWEEN_OFFSETS == 0)
            show_progress(input->source.fd, figures->rows);
    }
}

cumr_status read_csv(log_input *input, bool wants_times, log_tape *tape) {
    csv_reader *self = calloc(1, sizeof *self);
    if (!self) return CUMR_NO_HOST_MEMORY();
    self->tape = tape;
    self->wants_times = wants_times;
    self->streams.record_size = sizeof(uint64_t);
    self->stacks.record_size = sizeof(numbered_stack);
    cumr_status status = read_rows(self, input);
    tape->has_times = !self->clock.is_unreadable;
    log_close(&self->reader);
    table_free(&self->streams);
    table_free(&self->stacks);
    free(self);
    return status;
}
