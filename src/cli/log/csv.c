#include "cli/log/csv.h"

#include "cli/log/cells.h"
#include "core/base/status.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#define MALFORMED(...) CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, __VA_ARGS__)
#define SEPARATORS ",;\t|"

enum { MOST_TITLE_LINES = 1000 };

static const char *const column_names[COLUMN_COUNT] = {
    "Thread", "Time", "Action", "Pointer", "Size", "Stream", "Tag", "Stack", "Memory"};

cumr_status log_blame_line(const log_reader *self, cumr_status status) {
    if (status == CUMR_OK) return status;
    cumr_saved_error cause;
    cumr_error_save(&cause, status);
    return CUMR_FAIL(status, "line %" PRIu64 ": %s", self->lines.number, cause.text);
}

static log_action find_action(const char *cell) {
    if (strcasecmp(cell, (*cell | ' ') == 'f' ? "free" : "allocate") == 0)
        return (*cell | ' ') == 'f' ? LOG_FREE : LOG_ALLOCATE;
    if (strcasecmp(cell, "deallocate") == 0) return LOG_FREE;
    return strcasecmp(cell, "allocate failure") == 0 ? LOG_ALLOCATE_FAILURE : LOG_END;
}

static bool is_blank(const char *text) {
    return (*text < '0' || *text > '9') && !text[strspn(text, SEPARATORS " \"")];
}

/* What a line amounts to if it is read as a header. */
typedef struct {
    log_layout layout;
    int known;            /* how many columns it names */
    const char *repeated; /* one that it names twice */
    bool is_row;
} header_guess;

static header_guess guess_with(char *rest, char separator) {
    header_guess guess = {.layout.separator = separator};
    bool has_action = false, has_pointer = false;
    const char *cell;
    for (size_t place = 1; rest && (cell = cell_take(&rest, separator)); place++) {
        if (*cell) guess.layout.width = place;
        has_action |= find_action(cell) != LOG_END;
        has_pointer |= strncasecmp(cell, "0x", 2) == 0;
        for (int column = 0; column < COLUMN_COUNT; column++) {
            if (strcasecmp(cell, column_names[column]) != 0) continue;
            if (guess.layout.places[column] && column >= COLUMN_TAG) continue;
            if (guess.layout.places[column]) guess.repeated = column_names[column];
            else guess.known += column < COLUMN_TAG;
            guess.layout.places[column] = place;
            if (place < QUICK_PLACES) guess.layout.columns[place] = (uint8_t)(column + 1);
        }
    }
    guess.is_row = has_action && has_pointer;
    return guess;
}

static header_guess guess_header(log_reader *self, const log_line *line) {
    header_guess best = {0};
    for (const char *separator = SEPARATORS; *separator; separator++) {
        header_guess guess =
            guess_with(memcpy(self->copy, line->text, line->length + 1), *separator);
        if (guess.known > best.known || (guess.is_row && !best.known)) best = guess;
    }
    return best;
}

static bool is_header(const header_guess *guess) {
    return guess->known >= 3;
}

static cumr_status adopt_header(log_reader *self, const header_guess *guess) {
    if (guess->repeated) return MALFORMED("the header has two columns named %s", guess->repeated);
    for (int column = COLUMN_ACTION; column < COLUMN_TAG; column++)
        if (!guess->layout.places[column])
            return MALFORMED("the header has no column %s; a log has " LOG_HEADER,
                             column_names[column]);
    self->layout = guess->layout;
    return CUMR_OK;
}

static cumr_status refuse_binary(const log_line *line) {
    if (!memchr(line->text, '\0', line->length)) return CUMR_OK;
    return MALFORMED("it has a NUL byte; " WHAT_A_LOG_IS ", and UTF-16 needs a BOM");
}

/* Of the lines that name columns and are no good header, the one that names the most. It was a
 * title if a good one follows. */
typedef struct {
    int known;
    cumr_saved_error fault;
} near_header;

static cumr_status blame_near_header(const near_header *nearest, cumr_status otherwise) {
    return nearest->known ? cumr_error_restore(&nearest->fault) : otherwise;
}

static cumr_status try_as_header(log_reader *self, const log_line *line, near_header *nearest) {
    CUMR_TRY(log_blame_line(self, refuse_binary(line)));
    header_guess guess = guess_header(self, line);
    if (is_header(&guess)) {
        cumr_status status = log_blame_line(self, adopt_header(self, &guess));
        if (status == CUMR_OK || guess.known < nearest->known) return CUMR_OK;
        nearest->known = guess.known;
        cumr_error_save(&nearest->fault, status);
    } else if (guess.is_row) {
        cumr_status status = MALFORMED("a row comes before the header " LOG_HEADER);
        return blame_near_header(nearest, log_blame_line(self, status));
    }
    return CUMR_OK;
}

cumr_status log_open(log_reader *self, log_input *input) {
    self->layout = (log_layout){0};
    self->cut_line = 0;
    near_header nearest = {0};
    CUMR_TRY(lines_open(&self->lines, input));
    while (!self->layout.width) {
        log_line line;
        CUMR_TRY(log_blame_line(self, lines_next(&self->lines, &line)));
        if (!line.text && self->lines.input->is_cut)
            return MALFORMED("the archive is cut before the end of the header");
        if (!line.text && self->lines.number == 1) return MALFORMED("it is empty");
        if (!line.text || self->lines.number > MOST_TITLE_LINES)
            return blame_near_header(&nearest,
                                     MALFORMED("no line from 1 to %" PRIu64
                                               " is the header " LOG_HEADER "; " WHAT_A_LOG_IS,
                                               self->lines.number - 1));
        CUMR_TRY(try_as_header(self, &line, &nearest));
    }
    return CUMR_OK;
}

void log_close(log_reader *self) {
    lines_close(&self->lines);
}

typedef struct {
    const log_layout *layout;
    char *cells[COLUMN_COUNT];
    size_t count;      /* of the cells that it has */
    bool fails_at_end; /* so that more text could have mended it */
} row_parser;

static cumr_status split_row(row_parser *self, char *rest) {
    const log_layout *layout = self->layout;
    size_t count = 0;
    while (rest) {
        char *cell = cell_take(&rest, layout->separator);
        count++;
        self->fails_at_end = !cell;
        if (!cell) return MALFORMED("the quotes of cell %zu do not match", count);
        if (*cell && count > layout->width)
            return MALFORMED("it has more cells than the header's %zu", layout->width);
        if (count < QUICK_PLACES && layout->columns[count])
            self->cells[layout->columns[count] - 1] = cell;
        for (int column = 0; count >= QUICK_PLACES && column < COLUMN_COUNT; column++)
            if (layout->places[column] == count) self->cells[column] = cell;
    }
    /* Spreadsheets leave out empty cells at the end, such as those of a column of notes. */
    self->count = count;
    for (int column = 0; column < COLUMN_TAG; column++) {
        self->fails_at_end = layout->places[column] > count;
        if (self->fails_at_end)
            return MALFORMED("it has only %zu of the header's %zu cells", count, layout->width);
    }
    return CUMR_OK;
}

static cumr_status check_cell(row_parser *self, int column, const char *fault) {
    if (!fault) return CUMR_OK;
    self->fails_at_end = self->layout->places[column] == self->count;
    return MALFORMED("%s \"%.48s\" %s", column_names[column], self->cells[column], fault);
}

static cumr_status parse_row(row_parser *self, char *text, log_row *row) {
    static char empty[1];
    char **cells = self->cells;
    for (int column = 0; column < COLUMN_COUNT; column++) cells[column] = empty;
    CUMR_TRY(split_row(self, text));
    row->thread = cells[COLUMN_THREAD];
    row->time = cells[COLUMN_TIME];
    row->tag = cells[COLUMN_TAG];
    row->stack = cells[COLUMN_STACK];
    row->memory = cells[COLUMN_MEMORY];
    row->action = find_action(cells[COLUMN_ACTION]);
    if (row->action == LOG_END)
        return check_cell(self, COLUMN_ACTION, "is not allocate, free or allocate failure");
    if (*cells[COLUMN_POINTER] || row->action != LOG_ALLOCATE_FAILURE)
        CUMR_TRY(check_cell(self, COLUMN_POINTER,
                            cell_read_handle(cells[COLUMN_POINTER], &row->pointer)));
    bool is_absurd =
        row->action == LOG_ALLOCATE_FAILURE && cell_is_absurd_size(cells[COLUMN_SIZE], &row->size);
    if (!is_absurd && (*cells[COLUMN_SIZE] || row->action != LOG_FREE))
        CUMR_TRY(check_cell(self, COLUMN_SIZE, cell_read_size(cells[COLUMN_SIZE], &row->size)));
    if (row->action == LOG_ALLOCATE && row->size && !row->pointer)
        return check_cell(self, COLUMN_POINTER, "is null, but the action is not allocate failure");
    return check_cell(self, COLUMN_STREAM, cell_read_handle(cells[COLUMN_STREAM], &row->stream));
}

/* Leaves the row's action LOG_END for a line that is no row. */
static cumr_status read_line(log_reader *self, const log_line *line, log_row *row) {
    row_parser parser = {.layout = &self->layout, .fails_at_end = true};
    cumr_status status = refuse_binary(line);
    if (status == CUMR_OK && is_blank(line->text)) return CUMR_OK;
    if (status == CUMR_OK)
        status = parse_row(&parser, memcpy(self->copy, line->text, line->length + 1), row);
    /* cumr ends each row with that cell, so a last one that lacks it may lack part of its tag. */
    if (status == CUMR_OK && line->lacks_newline &&
        parser.count < self->layout.places[COLUMN_MEMORY]) {
        parser.fails_at_end = true;
    } else if (status == CUMR_OK) {
        size_t open_place = line->lacks_newline ? parser.count : 0;
        row->size_may_be_cut = self->layout.places[COLUMN_SIZE] == open_place;
        row->stream_may_be_cut = self->layout.places[COLUMN_STREAM] == open_place;
        return CUMR_OK;
    }
    row->action = LOG_END;
    if (line->lacks_newline && parser.fails_at_end) {
        self->cut_line = self->lines.number;
        return CUMR_OK;
    }
    header_guess guess = guess_header(self, line); /* of a log that was appended */
    return is_header(&guess) ? adopt_header(self, &guess) : status;
}

cumr_status log_next(log_reader *self, log_row *row) {
    do {
        log_line line;
        CUMR_TRY(log_blame_line(self, lines_next(&self->lines, &line)));
        *row = (log_row){.line = self->lines.number};
        if (self->lines.input->is_cut && (!line.text || line.lacks_newline)) {
            if (!self->cut_line) self->cut_line = row->line;
            return CUMR_OK;
        }
        if (!line.text) return CUMR_OK;
        CUMR_TRY(log_blame_line(self, read_line(self, &line, row)));
    } while (row->action == LOG_END);
    return CUMR_OK;
}
