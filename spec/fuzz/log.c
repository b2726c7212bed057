/* A libFuzzer target for the reader of logs. */

#include "cli/base/text.h"
#include "cli/log/convert.h"
#include "cli/log/reader.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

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

static void check_tape(const log_tape *tape) {
    static tape_cursor cursor;
    static FILE *nothing;
    cursor.tape = tape;
    cursor.position = 0;
    const tape_row *row;
    for (uint64_t line = 0; tape_next(&cursor, &row) == CUMR_OK && row; line = row->line) {
        require(row->line > line && row->tag <= tape->tags.count &&
                row->stack <= tape->stacks.count);
        require(row->action != LOG_ALLOCATE || (row->pointer && row->slot < tape->slot_count));
    }
    if (!nothing) nothing = fopen("/dev/null", "we");
    write_snapshot(nothing, tape);
}

static void read_log(const char *start, const uint8_t *data, size_t size) {
    char path[32];
    log_tape tape;
    int fd = memfd_create("log", 0);
    require(write(fd, start, strlen(start)) >= 0 && write(fd, data, size) == (ssize_t)size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    require(tape_open(&tape) == CUMR_OK);
    if (log_read(&(log_request){path, ANY_DEVICE, .wants_times = true}, &tape) == CUMR_OK)
        check_tape(&tape);
    else check_escaping(cumr_last_error());
    tape_close(&tape);
    close(fd);
}

/* The later readings reach the rows, and a snapshot's entries, without a corpus. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    read_log("", data, size);
    read_log("Thread,Time,Action,Pointer,Size,Stream,Tag,Stack,Memory\n", data, size);
    read_log("\x80\4}(\x8C\10segments]\x8C\15device_traces]]}("
             "\x8C\6action\x8C\5alloc\x8C\4addrK\1\x8C\4size",
             data, size);
    return 0;
}
