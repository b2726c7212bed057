#include "cli/log/convert.h"

#include "adaptors/trace_row.h"
#include "cli/base/text.h"
#include "cli/base/words.h"
#include "cli/log/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

static const char usage[] =
    "usage: cumr convert LOG --to trace|snapshot [options] > FILE\n"
    "Makes a trace from a PyTorch memory snapshot, or a file for PyTorch's viewer from a trace.\n"
    "LOG may be packed with gzip or xz; - is standard input.\n"
    "\n"
    "  --to FORMAT           trace or snapshot\n"
    "  --device N            the device of a snapshot that has several\n"
    "  -h, --help            print this text\n";

static void write_row(FILE *file, const log_tape *tape, const tape_row *row, bool *known_stacks) {
    static const char *const actions[] = {[LOG_ALLOCATE] = "allocate",
                                          [LOG_FREE] = "free",
                                          [LOG_ALLOCATE_FAILURE] = "allocate failure",
                                          [LOG_UNMATCHED_FREE] = "free"};
    char text[CUMR_LONGEST_ROW];
    unsigned seconds = (unsigned)(row->time / 1000000 % 86400);
    cumr_trace_tail tail = {names_text(&tape->tags, row->tag), row->stack,
                            known_stacks[row->stack] ? NULL : names_text(&tape->stacks, row->stack),
                            tape_memory_at(tape, row)};
    known_stacks[row->stack] = true;
    fprintf(file, "1,%02u:%02u:%02u.%06" PRIu64 ",%s,0x%" PRIx64 ",%" PRIu64 ",0x%" PRIx64 "%.*s",
            seconds / 3600, seconds / 60 % 60, seconds % 60, row->time % 1000000,
            actions[row->action], row->pointer, row->size, row->stream,
            (int)(cumr_trace_write_tail(text, &tail) - text), text);
}

static cumr_status write_trace(FILE *file, const log_tape *tape) {
    bool known_stacks[MOST_NAMES + 1] = {0};
    tape_cursor cursor = {.tape = tape};
    fputs(CUMR_TRACE_HEADER, file);
    for (const tape_row *row;;) {
        CUMR_TRY(tape_next(&cursor, &row));
        if (!row) return CUMR_OK;
        write_row(file, tape, row, known_stacks);
    }
}

static cumr_status convert(const log_request *request, log_tape *tape) {
    CUMR_TRY(tape_open(tape));
    CUMR_TRY(log_read(request, tape));
    if (tape->figures.cut_line) {
        write_escaped(stderr, FOR_LINE, "cumr convert: %s", log_name(request->path));
        fprintf(stderr, " is cut at line %" PRIu64 ", which was skipped\n", tape->figures.cut_line);
    }
    log_write_remarks(stderr, tape, "cumr convert: ", "\n");
    CUMR_TRY((request->must_be_snapshot ? write_trace : write_snapshot)(stdout, tape));
    if (fflush(stdout) == 0 && !ferror(stdout)) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_IO, "cannot write the output: %s", strerror(errno));
}

static cumr_status set_log(log_request *request, const char *word) {
    if (request->path)
        return MISUSE("unexpected argument '%s'; the output is standard output", word);
    request->path = word;
    return CUMR_OK;
}

static cumr_status parse(char **words, log_request *request, bool *wants_help) {
    static const struct option names[] = {{"to", required_argument, NULL, 't'},
                                          {"device", required_argument, NULL, 'd'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    word_reader reader = words_begin(words, "-:h", names);
    const char *format = "";
    do {
        CUMR_TRY(words_next(&reader));
        if (reader.option == WORDS_OPERAND) CUMR_TRY(set_log(request, reader.value));
        if (reader.option == 'd') CUMR_TRY(log_parse_device(reader.value, &request->device));
        if (reader.option == 't') format = reader.value;
        *wants_help |= reader.option == 'h';
    } while (reader.option != WORDS_END);
    while (words[optind]) CUMR_TRY(set_log(request, words[optind++]));
    request->must_be_snapshot = strcmp(format, "trace") == 0;
    if (*wants_help) return CUMR_OK;
    if (!request->path) return MISUSE("no log is named");
    if (!request->must_be_snapshot && strcmp(format, "snapshot") != 0)
        return MISUSE("--to must be trace or snapshot");
    return isatty(STDOUT_FILENO) ? MISUSE("send the output to a file, with >") : CUMR_OK;
}

int convert_main(char **words) {
    log_request request = {.device = ANY_DEVICE, .wants_times = true};
    log_tape tape = {.fd = -1};
    bool wants_help = false, is_misused = parse(words, &request, &wants_help) != CUMR_OK;
    if (wants_help && !is_misused) return fputs(usage, stdout) < 0;
    bool has_failed = is_misused || convert(&request, &tape) != CUMR_OK;
    if (has_failed) write_escaped(stderr, FOR_LINE, "cumr convert: %s\n", cumr_last_error());
    if (is_misused) fputs(usage, stderr);
    tape_close(&tape);
    return has_failed;
}
