#include "cli/log/reader.h"

#include "cli/base/progress.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

cumr_status log_parse_device(const char *text, int *device) {
    char *end;
    long number = strtol(text, &end, 10);
    *device = (int)number;
    if (end > text && !*end && number >= 0 && number <= INT16_MAX) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "--device \"%.64s\" is not the number of a device in a snapshot", text);
}

/* Protocols 2 and up name themselves, and the older ones begin with a dictionary or a list. */
static bool is_pickle(const log_input *input) {
    static const char *const starts[] = {"\x80", "}q", "]q", "(dp0\n", "(lp0\n"};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++)
        if (input_begins_with(input, starts[i])) return true;
    return false;
}

static cumr_status read_input(const log_request *request, log_input *input, int fd,
                              log_tape *tape) {
    CUMR_TRY(input_open(input, fd));
    if (request->must_be_snapshot || is_pickle(input))
        CUMR_TRY(read_snapshot(input, request->device, tape));
    else if (request->device == ANY_DEVICE) CUMR_TRY(read_csv(input, request->wants_times, tape));
    else
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "--device is for a snapshot; a trace has only one device");
    return tape_finish(tape);
}

cumr_status log_read(const log_request *request, log_tape *tape) {
    const char *name = log_name(request->path);
    int fd = name != request->path ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                   : open(name, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return CUMR_FAIL(CUMR_ERROR_IO, "cannot open %s: %s", name, strerror(errno));
    log_input *input = malloc(sizeof *input);
    if (!input) return CUMR_CLEAN_UP(CUMR_NO_HOST_MEMORY(), close(fd));
    cumr_saved_error error;
    cumr_error_save(&error, read_input(request, input, fd, tape));
    progress_erase();
    input_close(input);
    free(input);
    return error.status ? CUMR_FAIL(error.status, "%.512s: %s", name, error.text) : CUMR_OK;
}

void log_write_remarks(FILE *file, const log_tape *tape, const char *before, const char *after) {
    const log_figures *log = &tape->figures;
    if (log->is_last_state)
        fprintf(file,
                "%sThe snapshot has no history of allocations, so this is only its last state, and "
                "not the job's peak. Call torch.cuda.memory._record_memory_history() early in the "
                "job.%s",
                before, after);
    if (log->lacks_frees)
        fprintf(file,
                "%sThe history lacks frees, as with skip_actions. A block was freed only when its "
                "memory was used again or given back, so the figures may be too high.%s",
                before, after);
    if (tape->tags.is_full || tape->stacks.is_full)
        fprintf(file, "%sThe log has over 65,535 %s, and the later ones were left out.%s", before,
                tape->tags.is_full ? "tags" : "stacks", after);
}
