#include "cli/base/progress.h"

#include "cli/base/text.h"
#include "core/base/lock.h"

#include <sys/mman.h>
#include <unistd.h>

#define SECOND INT64_C(1000000000)
#define ERASE_LINE "\r\033[K"

static struct {
    int64_t start, due;
    bool is_terminal, needs_erasing;
} * meter;

/* A terminal has one line that is rewritten. Anything else gets a plain line each time the run's
 * length has doubled, which is nine in an hour. */
void progress_start(void) {
    void *page =
        mmap(NULL, sizeof *meter, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) return;
    meter = page;
    meter->start = cumr_now();
    meter->is_terminal = isatty(STDERR_FILENO);
    meter->due = meter->is_terminal ? SECOND : 10 * SECOND;
}

void progress_update(const char *doing, uint64_t rows, uint64_t part, uint64_t whole) {
    int64_t elapsed = meter ? cumr_now() - meter->start : 0;
    if (!meter || elapsed < meter->due) return;
    meter->due = meter->is_terminal ? elapsed + SECOND / 5 : 2 * elapsed;
    meter->needs_erasing = meter->is_terminal;
    fprintf(stderr, "%s%s%s rows", meter->is_terminal ? ERASE_LINE : "", doing,
            format_count(rows).text);
    if (whole) fprintf(stderr, ", %d%%", (int)(100 * cumr_min(part, whole) / whole));
    if (!meter->is_terminal) fputc('\n', stderr);
}

void progress_erase(void) {
    if (!meter || !meter->needs_erasing) return;
    fputs(ERASE_LINE, stderr);
    meter->needs_erasing = false;
}
