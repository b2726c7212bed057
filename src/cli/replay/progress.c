#include "cli/replay/progress.h"

#include "cli/replay/gauge.h"
#include "cli/replay/text.h"

#include <unistd.h>

#define SECOND UINT64_C(1000000000)
#define ERASE_LINE "\r\033[K"

/* A terminal has one line that is rewritten. Anything else gets a plain line each time the run's
 * length has doubled, which is nine in an hour. */
void progress_start(progress_meter *self, size_t policy, size_t policy_count) {
    *self = (progress_meter){.policy = policy,
                             .policy_count = policy_count,
                             .start = monotonic_ns(),
                             .is_terminal = isatty(STDERR_FILENO)};
    self->due = self->is_terminal ? SECOND : 10 * SECOND;
}

void progress_update(progress_meter *self, uint64_t rows, const log_input *input) {
    uint64_t elapsed = monotonic_ns() - self->start;
    if (elapsed < self->due) return;
    self->due = self->is_terminal ? elapsed + SECOND / 5 : 2 * elapsed;
    self->needs_erasing = self->is_terminal;
    fprintf(stderr, "%sreplaying: ", self->is_terminal ? ERASE_LINE : "");
    if (self->policy_count > 1)
        fprintf(stderr, "policy %zu of %zu, ", self->policy + 1, self->policy_count);
    fprintf(stderr, "%s rows", format_count(rows).text);
    off_t length = input->source.end - input->source.start;
    off_t done = input->position - (off_t)input->available - input->source.start;
    if (length > 0) fprintf(stderr, ", %d%%", (int)(100 * done / length));
    if (!self->is_terminal) fputc('\n', stderr);
}

void progress_end(const progress_meter *self) {
    if (self->needs_erasing) fputs(ERASE_LINE, stderr);
}
