/* A libFuzzer target for the reader of cumr-lua replay. Link it with cumr, zlib and liblzma. */

/* NOLINTBEGIN(bugprone-suspicious-include): they are in no library */
#include "cli/replay/log.c"
#include "cli/replay/cells.c"
#include "cli/replay/clock.c"
#include "cli/replay/curve.c"
#include "cli/replay/input.c"
#include "cli/replay/lines.c"
#include "cli/replay/text.c"
/* NOLINTEND(bugprone-suspicious-include) */

#include <stdlib.h>
#include <sys/mman.h>

enum { MOST_ROWS = 10000 }; /* a small archive can hold millions */

static void require(bool condition) {
    if (!condition) abort();
}

static void check_escaping(const char *text) {
    char *page;
    size_t size;
    FILE *file = open_memstream(&page, &size);
    require(file != NULL);
    write_escaped(file, FOR_HTML, "%s", text);
    fclose(file);
    require(!strpbrk(page, "<>\"'\033"));
    free(page);
}

static log_input input;

static cumr_status read_rows(log_reader *reader, log_source source) {
    static memory_curve curve;
    log_clock clock = {0};
    log_row row;
    curve.shift = 0;
    curve.count = 0;
    CUMR_TRY(input_open(&input, source));
    CUMR_TRY(log_open(reader, &input.bytes));
    for (uint64_t rows = 0, line = 0; rows < MOST_ROWS; rows++, line = row.line) {
        CUMR_TRY(log_next(reader, &row));
        if (row.action == LOG_END) break;
        require(row.line > line && row.size <= CUMR_MAX_SIZE && !reader->cut_line);
        require(row.action != LOG_ALLOCATE || row.pointer || !row.size);
        uint64_t before = clock.elapsed;
        clock_advance(&clock, row.time);
        if (clock.is_unreadable) continue;
        require(clock.elapsed >= before);
        curve_add(&curve, clock.elapsed, row.size, row.size);
        require(curve.spans[curve.count - 1].bytes[MOST_REQUESTED] >= row.size);
    }
    return CUMR_OK;
}

static void read_log(const char *header, const uint8_t *data, size_t size) {
    static log_reader reader;
    static int fd = -1;
    if (fd < 0) fd = memfd_create("log", 0);
    size_t length = strlen(header);
    require(pwrite(fd, header, length, 0) == (ssize_t)length);
    require(pwrite(fd, data, size, (off_t)length) == (ssize_t)size);
    cumr_error_clear();
    reader.lines.is_utf16 = false; /* its opening may not be reached */
    if (read_rows(&reader, (log_source){fd, 0, (off_t)(length + size)}) != CUMR_OK) {
        require(*cumr_last_error());
        check_escaping(cumr_last_error());
    }
    log_close(&reader);
    input_close(&input);
}

/* The second reading reaches the rows without a corpus. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    read_log("", data, size);
    read_log(LOG_HEADER "\n", data, size);
    return 0;
}
