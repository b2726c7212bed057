/* Why a request failed. docs/failures.md has the rules. */
#include "cli/replay/moment.h"

enum { LEAST_PART_OF_LIVE = 10 };

static verdict decide(const replay_moment *self, const cumr_memory_state *memory) {
    if (self->failed_in_replay && memory->limit == CUMR_LIMIT_OF_RESOURCE) return VERDICT_POLICY;
    bool is_known = memory && memory->limit != CUMR_LIMIT_OF_RESOURCE;
    uint64_t room = !is_known ? self->live_bytes
                    : memory->limit == CUMR_LIMIT_OF_QUOTA
                        ? memory->room
                        : cumr_less(memory->reserved, memory->live) + memory->room;
    if (self->grown_bytes && self->grown_bytes >= self->limited_bytes / LEAST_PART_OF_LIVE &&
        self->row.size <= room + self->grown_bytes)
        return VERDICT_LEAK;
    if (!is_known) return memory ? VERDICT_POLICY : VERDICT_UNKNOWN;
    if (moment_needs_more_later(self, memory)) return VERDICT_NEED;
    return self->row.size + memory->graphs <= room && memory->limit != CUMR_LIMIT_OF_QUOTA
               ? VERDICT_FRAGMENTATION
               : VERDICT_NEED;
}

cumr_status moment_judge(replay_moment *self, const log_tape *tape) {
    CUMR_TRY(moment_find_growth(self, tape));
    self->verdict = decide(self, moment_memory(self, tape));
    return CUMR_OK;
}
