/* A tape as a snapshot, in the few instructions of the pickle format that PyTorch's viewer reads.
 * The viewer needs each block to lie in a segment, so each run of pages that was ever used is one.
 */
#include "adaptors/trace_row.h"
#include "cli/base/ranges.h"
#include "cli/base/text.h"
#include "cli/log/convert.h"

#include <inttypes.h>
#include <string.h>

enum { PAGE = 2 << 20, MOST_WORDS = 64 };

typedef struct {
    FILE *file;
    const log_tape *tape;
    range_set runs;    /* a run's kind says that it has been announced, and it keeps its stream */
    range_set live;    /* a block keeps its tag and its stack */
    record_table seen; /* addresses, with the line of the free if the block is older than the log */
    uint32_t memo_count, word_count;
    struct {
        const char *text;
        uint32_t memo;
    } words[MOST_WORDS];
    uint32_t stack_memos[MOST_NAMES + 1], tag_memos[MOST_NAMES + 1]; /* plus one */
} snapshot_writer;

typedef struct {
    uint64_t pointer, older_line;
} seen_address;

static void put_fixed(snapshot_writer *self, int code, uint64_t number, unsigned size) {
    putc_unlocked(code, self->file);
    for (unsigned i = 0; i < size; i++)
        putc_unlocked(i < 8 ? (int)(number >> 8 * i & 0xFF) : 0, self->file);
}

static void put_code(snapshot_writer *self, int code) {
    put_fixed(self, code, 0, 0);
}

static void put_number(snapshot_writer *self, uint64_t number) {
    if (number <= INT32_MAX) {
        put_fixed(self, number < 256 ? 'K' : 'J', number, number < 256 ? 1 : 4);
        return;
    }
    unsigned size = (unsigned)(64 - __builtin_clzll(number)) / 8 + 1;
    put_code(self, 0x8A);
    put_fixed(self, (int)size, number, size);
}

/* Python refuses a text that is not UTF-8. */
static void put_text(snapshot_writer *self, const char *text, size_t length) {
    char part[CUMR_LONGEST_STACK], valid[3 * sizeof part] = "";
    snprintf(part, sizeof part, "%.*s", (int)length, text);
    FILE *file = fmemopen(valid, sizeof valid, "w");
    if (file) write_escaped(file, FOR_TERMINAL, "%s", part);
    if (file) fclose(file);
    put_fixed(self, 'X', strlen(valid), 4);
    fputs(valid, self->file);
}

static bool recall(snapshot_writer *self, uint32_t memo) {
    if (memo) put_fixed(self, memo <= 256 ? 'h' : 'j', memo - 1, memo <= 256 ? 1 : 4);
    return memo;
}

static uint32_t memoize(snapshot_writer *self) {
    put_fixed(self, 'r', self->memo_count, 4);
    return ++self->memo_count;
}

/* For a literal, which is written once. */
static void put_word(snapshot_writer *self, const char *word) {
    uint32_t index = 0;
    while (index < self->word_count && self->words[index].text != word) index++;
    if (index < self->word_count && recall(self, self->words[index].memo)) return;
    put_text(self, word, strlen(word));
    if (index == MOST_WORDS) return;
    self->words[self->word_count].text = word;
    self->words[self->word_count++].memo = memoize(self);
}

static void put_member(snapshot_writer *self, const char *key, uint64_t number) {
    put_word(self, key);
    put_number(self, number);
}

static void begin_dictionary(snapshot_writer *self, const char *key, const char *word) {
    fputs("}(", self->file);
    put_word(self, key);
    if (word) put_word(self, word);
}

/* Python's frames read "FILE:LINE NAME". Any other is all file, so that it comes back the same. */
static void put_frame(snapshot_writer *self, const char *frame, size_t length) {
    const char *end = frame + length, *colon = frame;
    char *name = NULL;
    uint64_t line = 0;
    while (!line && (colon = memchr(colon, ':', (size_t)(end - colon)))) {
        colon++;
        line = *colon > '0' && *colon <= '9' ? strtoull(colon, &name, 10) : 0;
        if (line && (name >= end || *name != ' ')) line = 0;
    }
    begin_dictionary(self, "filename", NULL);
    put_text(self, frame, line ? (size_t)(colon - 1 - frame) : length);
    put_member(self, "line", line);
    put_word(self, "name");
    put_text(self, line ? name + 1 : "", line ? (size_t)(end - name - 1) : 0);
    fputs("ua", self->file);
}

static void put_origin(snapshot_writer *self, uint32_t tag, uint32_t stack) {
    put_word(self, "frames");
    if (!recall(self, self->stack_memos[stack])) {
        put_code(self, ']');
        self->stack_memos[stack] = memoize(self);
        const char *rest = names_text(&self->tape->stacks, stack);
        for (char frame[CUMR_LONGEST_FRAME]; stack_next_frame(&rest, frame);)
            put_frame(self, frame, strlen(frame));
    }
    if (!tag) return;
    put_word(self, "user_metadata");
    if (recall(self, self->tag_memos[tag])) return;
    put_text(self, names_text(&self->tape->tags, tag), strlen(names_text(&self->tape->tags, tag)));
    self->tag_memos[tag] = memoize(self);
}

/* PyTorch has a key for only one of the figures. */
static void put_failure(snapshot_writer *self, const tape_row *row) {
    const cumr_memory_state *memory = tape_memory_at(self->tape, row);
    char text[CUMR_LONGEST_ROW];
    put_member(self, "device_free", memory ? memory->room : 0);
    if (!memory) return;
    put_word(self, "cumr_memory");
    put_text(self, text, (size_t)(cumr_trace_write_memory(text, memory) - text));
}

static void put_entry(snapshot_writer *self, const char *action, const tape_row *row) {
    begin_dictionary(self, "action", action);
    if (row->action == LOG_ALLOCATE_FAILURE) put_failure(self, row);
    else put_member(self, "addr", row->pointer);
    put_member(self, "size", row->size);
    put_member(self, "stream", handle_of(row->stream));
    put_member(self, "time_us", row->time);
    put_origin(self, row->tag, row->stack);
    fputs("ua", self->file);
}

static cumr_status put_allocation(snapshot_writer *self, const tape_row *row) {
    uint64_t end = row->pointer + row->size;
    range *run = ranges_find(&self->runs, row->pointer, end);
    if (ranges_find(&self->live, row->pointer, end))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "line %" PRIu64 ": the block at 0x%" PRIx64
                         " overlaps another, which a snapshot cannot show",
                         row->line, row->pointer);
    range *block = ranges_add(&self->live, row->pointer, end);
    if (!block) return CUMR_NO_HOST_MEMORY();
    block->words[0] = row->tag;
    block->words[1] = row->stack;
    if (!run->kind) {
        run->words[0] = row->stream;
        put_entry(
            self, "segment_alloc",
            &(tape_row){0, run->end - run->start, run->start, row->stream, .time = row->time});
    }
    run->kind = 1;
    put_entry(self, "alloc", row);
    return CUMR_OK;
}

static bool is_older_block(const snapshot_writer *self, const tape_row *row) {
    const seen_address *seen =
        row->action == LOG_UNMATCHED_FREE ? table_find(&self->seen, row->pointer) : NULL;
    return seen && seen->older_line == row->line;
}

static cumr_status survey(snapshot_writer *self, const tape_row *row) {
    bool is_new = row->action == LOG_ALLOCATE || row->action == LOG_UNMATCHED_FREE;
    if (!is_new || !row->size) return CUMR_OK;
    if (row->pointer > UINT64_MAX - PAGE - row->size)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "line %" PRIu64 ": the block ends past the last address", row->line);
    if (!table_find(&self->seen, row->pointer)) {
        seen_address *seen = table_add(&self->seen, row->pointer);
        if (!seen) return CUMR_NO_HOST_MEMORY();
        seen->older_line = row->action == LOG_UNMATCHED_FREE ? row->line : 0;
    }
    uint64_t end = (row->pointer + row->size + PAGE - 1) / PAGE * PAGE;
    return ranges_merge(&self->runs, row->pointer / PAGE * PAGE, end) ? CUMR_OK
                                                                      : CUMR_NO_HOST_MEMORY();
}

static cumr_status put_older(snapshot_writer *self, const tape_row *row) {
    tape_row older = *row;
    older.time = self->tape->first_time;
    return is_older_block(self, row) ? put_allocation(self, &older) : CUMR_OK;
}

static cumr_status put_row(snapshot_writer *self, const tape_row *row) {
    if (row->action == LOG_ALLOCATE) return put_allocation(self, row);
    if (row->action == LOG_ALLOCATE_FAILURE) put_entry(self, "oom", row);
    if (row->action != LOG_FREE && !is_older_block(self, row)) return CUMR_OK;
    ranges_remove(&self->live, ranges_find(&self->live, row->pointer, row->pointer + 1));
    put_entry(self, "free_requested", row);
    put_entry(self, "free_completed", row);
    return CUMR_OK;
}

static cumr_status for_each_row(snapshot_writer *self,
                                cumr_status (*visit)(snapshot_writer *, const tape_row *)) {
    tape_cursor cursor = {.tape = self->tape};
    for (const tape_row *row;;) {
        CUMR_TRY(tape_next(&cursor, &row));
        if (!row) return CUMR_OK;
        CUMR_TRY(visit(self, row));
    }
}

static void put_block(snapshot_writer *self, uint64_t start, uint64_t end, const range *block) {
    if (start == end) return;
    begin_dictionary(self, "state", block ? "active_allocated" : "inactive");
    put_member(self, "address", start);
    put_member(self, "size", end - start);
    put_member(self, "requested_size", end - start);
    put_origin(self, block ? (uint32_t)block->words[0] : 0, block ? (uint32_t)block->words[1] : 0);
    fputs("ua", self->file);
}

static void put_segment(snapshot_writer *self, const range *run) {
    uint64_t at = run->start, used = 0;
    begin_dictionary(self, "segment_type", "large");
    put_word(self, "blocks");
    put_code(self, ']');
    for (const range *block; (block = ranges_find(&self->live, at, run->end)); at = block->end) {
        put_block(self, at, block->start, NULL);
        put_block(self, block->start, block->end, block);
        used += block->end - block->start;
    }
    put_block(self, at, run->end, NULL);
    put_member(self, "device", 0);
    put_member(self, "address", run->start);
    put_member(self, "total_size", run->end - run->start);
    put_member(self, "allocated_size", used);
    put_member(self, "active_size", used);
    put_member(self, "requested_size", used);
    put_member(self, "stream", handle_of(run->words[0]));
    put_member(self, "segment_pool_id", 0);
    put_number(self, 0);
    put_code(self, 0x86);
    put_word(self, "is_expandable");
    put_code(self, 0x89);
    put_origin(self, 0, 0);
    fputs("ua", self->file);
}

static cumr_status put_snapshot(snapshot_writer *self) {
    CUMR_TRY(for_each_row(self, survey));
    put_fixed(self, 0x80, 4, 1);
    begin_dictionary(self, "converted_by", "cumr");
    put_word(self, "device_traces");
    fputs("]]", self->file);
    if (self->tape->figures.unmatched_frees) CUMR_TRY(for_each_row(self, put_older));
    CUMR_TRY(for_each_row(self, put_row));
    put_code(self, 'a');
    put_word(self, "segments");
    put_code(self, ']');
    for (const range *run = NULL; (run = ranges_next(&self->runs, run));)
        if (run->kind) put_segment(self, run);
    fputs("u.", self->file);
    return CUMR_OK;
}

cumr_status write_snapshot(FILE *file, const log_tape *tape) {
    snapshot_writer *self = calloc(1, sizeof *self);
    if (!self) return CUMR_NO_HOST_MEMORY();
    self->file = file;
    self->tape = tape;
    self->seen.record_size = sizeof(seen_address);
    cumr_status status = put_snapshot(self);
    ranges_free(&self->runs);
    ranges_free(&self->live);
    table_free(&self->seen);
    free(self);
    return status;
}
