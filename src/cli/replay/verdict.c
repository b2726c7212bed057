/* Why a request failed. docs/failures.md has the rules.
 *
 * A log does not mark its steps. Here a step is a stretch with a deep fall of the live bytes, in
 * which the job frees several times what it keeps. The layers of one pass seldom do both. */
#include "cli/replay/moment.h"

#include <string.h>

enum { TURNOVER_IN_A_STEP = 3, FEWEST_STEPS = 4, LEAST_PART_OF_LIVE = 10, LEAST_RECENT_PART = 8 };

/* The blocks with one tag and one stack. */
typedef struct {
    uint64_t key;
    growth sum;
    uint64_t in_step, step_size, step_line; /* with the largest block of the step in the making */
    uint64_t largest_steps[FEWEST_STEPS], recent;
} site;

static int by_line(const void *left, const void *right) {
    const played_block *a = left, *b = right;
    return (a->line > b->line) - (a->line < b->line);
}

static uint64_t key_of(const played_block *block) {
    return ((uint64_t)block->stack << 32 | block->tag) + 1;
}

static void end_step(site *self, bool is_recent) {
    uint64_t bytes = self->in_step;
    if (!bytes) return;
    self->sum.bytes += bytes;
    self->sum.steps++;
    if (is_recent) self->recent += bytes;
    if (is_recent && self->step_size >= self->sum.example_size / 2) {
        self->sum.example_size = self->step_size;
        self->sum.example_line = self->step_line;
    }
    for (uint64_t *at = self->largest_steps; at < self->largest_steps + FEWEST_STEPS; at++) {
        uint64_t smaller = cumr_min(*at, bytes);
        *at = cumr_max(*at, bytes);
        bytes = smaller;
    }
    self->in_step = self->step_size = 0;
}

static cumr_status add_step(record_table *sites, const played_block *first, const played_block *end,
                            bool is_recent) {
    for (const played_block *at = first; at < end; at++) {
        site *own = table_find(sites, key_of(at));
        if (!own && !(own = table_add(sites, key_of(at)))) return CUMR_NO_HOST_MEMORY();
        own->sum.tag = at->tag;
        own->sum.stack = at->stack;
        own->in_step += at->place.size;
        if (at->place.size <= own->step_size) continue;
        own->step_size = at->place.size;
        own->step_line = at->line;
    }
    for (const played_block *at = first; at < end; at++)
        end_step(table_find(sites, key_of(at)), is_recent);
    return CUMR_OK;
}

/* Weights and an optimizer's state come once, so the three largest steps count as the fourth. */
static void rank(replay_moment *self, const site *candidate) {
    growth sum = candidate->sum;
    for (size_t i = 0; i < FEWEST_STEPS; i++)
        sum.bytes -= candidate->largest_steps[i] - candidate->largest_steps[FEWEST_STEPS - 1];
    if (!sum.bytes || candidate->recent < sum.bytes / LEAST_RECENT_PART) return;
    self->grown_bytes += sum.bytes;
    size_t place = MOST_GROWING;
    while (place && self->growing[place - 1].bytes < sum.bytes) place--;
    if (place == MOST_GROWING) return;
    memmove(&self->growing[place + 1], &self->growing[place],
            (MOST_GROWING - 1 - place) * sizeof sum);
    self->growing[place] = sum;
}

static cumr_status find_growth(replay_moment *self, played_block *blocks, size_t count) {
    record_table sites = {.record_size = sizeof(site)};
    cumr_status status = CUMR_OK;
    uint64_t kept = 0;
    qsort(blocks, count, sizeof *blocks, by_line);
    for (size_t first = 0, next = 1; next <= count && status == CUMR_OK; next++) {
        kept += blocks[next - 1].place.size;
        job_age start = blocks[first].age, end = next < count ? blocks[next].age : self->age;
        if (end.falls == start.falls || (end.turnover - start.turnover) / TURNOVER_IN_A_STEP < kept)
            continue;
        status = add_step(&sites, blocks + first, blocks + next,
                          start.turnover >= self->age.turnover / 2);
        first = next;
        kept = 0;
    }
    for (site *at = NULL; (at = table_next(&sites, at));) rank(self, at);
    table_free(&sites);
    return status;
}

static verdict decide(const replay_moment *self, const cumr_memory_state *memory) {
    if (self->failed_in_replay && memory->limit == CUMR_LIMIT_OF_RESOURCE) return VERDICT_POLICY;
    bool is_known = memory && memory->limit != CUMR_LIMIT_OF_RESOURCE;
    uint64_t room = !is_known ? self->live_bytes
                    : memory->limit == CUMR_LIMIT_OF_QUOTA
                        ? memory->room
                        : cumr_less(memory->reserved, memory->live) + memory->room;
    if (self->grown_bytes && self->grown_bytes >= self->live_bytes / LEAST_PART_OF_LIVE &&
        self->row.size <= room + self->grown_bytes)
        return VERDICT_LEAK;
    if (!is_known) return VERDICT_UNKNOWN;
    return self->row.size + memory->graphs <= room && memory->limit != CUMR_LIMIT_OF_QUOTA
               ? VERDICT_FRAGMENTATION
               : VERDICT_NEED;
}

cumr_status moment_judge(replay_moment *self, played_block *blocks, size_t count,
                         const log_tape *tape) {
    CUMR_TRY(find_growth(self, blocks, count));
    self->verdict =
        decide(self, self->failed_in_replay ? &self->memory : moment_job_memory(self, tape));
    return CUMR_OK;
}
