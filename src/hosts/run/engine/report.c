/* What the engine writes to stderr. */
#include "hosts/run/engine/engine.h"

#include "cli/base/text.h"
#include "core/base/quiet_write.h"
#include "core/base/thread.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

static struct {
    _Atomic uint64_t refusals, abandoned_blocks, abandoned_bytes, uncounted;
} figures[CUMR_MAX_DEVICES];

/* In one write, so that the lines of several processes stay whole. */
void run_say(const char *format, ...) {
    char text[2 * CUMR_ERROR_SIZE], line[4 * sizeof text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    FILE *file = fmemopen(line, sizeof line, "w");
    if (!file) return;
    write_escaped(file, FOR_TERMINAL, "cumr: %s\n", text);
    fclose(file);
    cumr_write_quietly(STDERR_FILENO, line, strlen(line));
}

/* Many programs crash at a refusal, and then give no summary. */
void run_explain_refusal(int device, size_t size) {
    if (!run_job.is_quiet)
        RUN_SAY_ONCE("%s[%d], device %d: first refusal, of %s: %s", program_invocation_short_name,
                     getpid(), device, format_bytes(size).text, cumr_last_error());
}

void run_count_refusal(int device, cumr_resource *mr, size_t size, CUstream stream) {
    figures[device].refusals++;
    /* A log's sizes are below 2^63. */
    if (run_job.trace) run_trace_failure(device, mr, cumr_min(size, CUMR_MAX_SIZE), stream);
}

void run_note_abandoned(const run_block *block) {
    figures[block->device].abandoned_blocks++;
    figures[block->device].abandoned_bytes += block->size;
}

/* The driver tells only what all processes use together. */
void run_measure_uncounted(int device) {
    run_place place;
    cumr_footprint footprint;
    size_t free_bytes, total;
    if (run_job.is_quiet || !run_current_place(&place) || place.device != device ||
        RUN_RELAXED(run_driver.memory_info(&free_bytes, &total)) != CUDA_SUCCESS)
        return;
    cumr_footprint_read(device, &footprint);
    size_t used = total - free_bytes, counted = (size_t)footprint.bytes[CUMR_ALL_SIZES].current;
    if (used > counted + figures[device].uncounted) figures[device].uncounted = used - counted;
}

static void summarize(int device) {
    cumr_footprint footprint;
    char limit[64] = " with no limit", uncounted[96] = "";
    run_totals totals = run_ledger_totals(device);
    uint64_t refusals = figures[device].refusals;
    uint64_t blocks = totals.live_blocks + figures[device].abandoned_blocks;
    if (!totals.allocations && !refusals) return;
    cumr_footprint_read(device, &footprint);
    if (footprint.limit != CUMR_NO_LIMIT)
        snprintf(limit, sizeof limit, " of the limit of %s", format_bytes(footprint.limit).text);
    if (figures[device].uncounted)
        snprintf(uncounted, sizeof uncounted, " (%s, with what other processes held)",
                 format_bytes(figures[device].uncounted).text);
    run_say("%s[%d], device %d: peak %s%s; %s refusal%s; %s never freed, in %s block%s\n"
            "      not counted: the context and its code%s",
            program_invocation_short_name, getpid(), device,
            format_bytes((uint64_t)footprint.bytes[CUMR_ALL_SIZES].peak).text, limit,
            format_count(refusals).text, plural(refusals),
            format_bytes(totals.live_bytes + figures[device].abandoned_bytes).text,
            format_count(blocks).text, plural(blocks), uncounted);
}

/* A destructor runs after the program's exit handlers, and so after their frees. */
__attribute__((destructor)) static void summarize_all(void) {
    cumr_driver_is_down = true;
    if (run_job.is_quiet || cumr_is_forked) return;
    for (int device = 0; device < run_device_count; device++) summarize(device);
}
