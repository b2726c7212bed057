/* What piles up from step to step before a failure. It reads the tape twice: to learn which blocks
 * are kept, and then to follow them by site. docs/failures.md has the rules. */
#include "cli/replay/moment.h"
#include "cli/replay/steps.h"
#include "core/base/largest.h"

#include <ctype.h>

enum {
    NAMELESS = 1, /* keys of sites; those of stacks follow */
    UNCONCERNED,
    STRETCHES = 12,
    FEWEST_GAINS = 4,
    LEAST_RECENT_PART = 8,
    LEAST_NAMELESS_PART = 5,
    FEWEST_BUILT_UP = 16
};

/* The blocks from one stack, or else with one tag. Those that go before the failure are passing. */
typedef struct {
    uint64_t key;
    growth kept;
    bool has_late_example;
    uint64_t passing, passing_blocks, most_passing_blocks;

    /* The time from its first kept block on is cut into stretches, each up to a later one. */
    uint64_t first_freed;
    job_progress start;
    growth at_start;
    uint64_t floor; /* the least of the passing bytes since */
    uint64_t level; /* the highest floor so far, with what was kept by then */
    uint64_t gained, gained_blocks, recent, largest_gains[FEWEST_GAINS];
    uint64_t gains_in_steps, sure_gains; /* counts */
} site;

typedef struct {
    uint64_t kept_line; /* of the block that it has at the failure and for good, or 0 */
    uint64_t site_key;  /* of the block that it has now */
} slot_record;

typedef struct {
    const log_tape *tape;
    replay_moment *moment;
    slot_record *slots;
    record_table sites;
    uint64_t all_freed, highest; /* before the failure */
    step_finder steps;
    tape_cursor cursor;
    uint64_t tag_keys[MOST_NAMES + 1]; /* 0 for a tag that the limit does not concern */
} survey;

/* Tags that differ only in their digits, such as those of steps or requests, count as one. */
static void read_tags(survey *self) {
    tag_text limit =
        moment_limit_tag(self->moment, self->tape, moment_memory(self->moment, self->tape));
    const char *limited = limit.text;
    size_t length = strlen(limited);
    self->tag_keys[0] = length ? 0 : NAMELESS;
    for (uint32_t tag = 1; tag <= self->tape->tags.count; tag++) {
        const char *text = names_text(&self->tape->tags, tag);
        uint64_t key = 1;
        if (length &&
            (strncmp(text, limited, length) != 0 || (text[length] && text[length] != '/')))
            continue;
        for (; *text; text++)
            if (!isdigit((unsigned char)*text)) key = (key ^ (unsigned char)*text) * 0x100000001B3;
        self->tag_keys[tag] = key | UINT64_C(1) << 63;
    }
}

/* What a handler frees after the job has failed was kept all the same, and so is what a job frees
 * at its end. */
static cumr_status find_kept(survey *self) {
    replay_moment *moment = self->moment;
    uint64_t live = 0, failure = moment->row.line;
    uint64_t last = moment->failed_in_job ? failure : self->tape->last_allocation_line;
    self->cursor = (tape_cursor){.tape = self->tape};
    for (const tape_row *row;;) {
        CUMR_TRY(tape_next(&self->cursor, &row));
        if (!row) return CUMR_OK;
        if (row->action == LOG_FREE && row->line < failure) self->all_freed += row->size;
        if (row->action == LOG_UNMATCHED_FREE || !self->tag_keys[row->tag]) continue;
        if (row->action == LOG_FREE) {
            live -= row->size;
            if (row->line < last) self->slots[row->slot].kept_line = 0;
        } else if (row->action == LOG_ALLOCATE) {
            live += row->size;
            if (row->line < failure) self->slots[row->slot].kept_line = row->line;
        }
        if (row->line < failure)
            self->highest = cumr_max(self->highest, moment->limited_bytes = live);
        bool is_asked = row->line == failure && row->action == LOG_ALLOCATE_FAILURE;
        moment->most_needed = cumr_max(moment->most_needed, live + (is_asked ? row->size : 0));
    }
}

static bool is_late(const survey *self, const site *own) {
    return self->steps.now.freed - own->first_freed >= (self->all_freed - own->first_freed) / 2;
}

/* What a stretch keeps is no gain while older blocks go, as from a cache that is full. */
static void end_stretch_if_due(const survey *self, site *own) {
    uint64_t span = self->all_freed - own->first_freed;
    stretch_kind kind = steps_judge(&self->steps, &own->start, span / STRETCHES);
    if (kind == STRETCH_GOES_ON) return;
    uint64_t level = own->kept.bytes + own->floor;
    uint64_t gain = cumr_min(own->kept.bytes - own->at_start.bytes, cumr_less(level, own->level));
    if (gain && (kind != STRETCH_OF_FILLING || own->key != NAMELESS)) {
        own->gained += gain;
        own->gained_blocks += own->kept.blocks - own->at_start.blocks;
        own->gains_in_steps += kind != STRETCH_OF_FILLING;
        own->sure_gains += kind == STRETCH_OF_STEPS;
        if (is_late(self, own)) own->recent += gain;
        cumr_keep_largest(own->largest_gains, sizeof own->largest_gains, &gain, sizeof gain, 0);
    }
    own->level = cumr_max(own->level, level);
    own->start = self->steps.now;
    own->at_start = own->kept;
    own->floor = own->passing;
}

static void keep(survey *self, site *own, const tape_row *row) {
    if (own->kept.blocks++) {
        end_stretch_if_due(self, own);
    } else {
        own->start = self->steps.now;
        own->first_freed = own->start.freed;
        own->floor = own->passing;
    }
    own->kept.has_other_tags |= own->kept.bytes && row->tag != own->kept.tag;
    own->kept.bytes += row->size;
    self->steps.now.kept += row->size;
    if (own->has_late_example && row->size < own->kept.example_size / 2) return;
    own->has_late_example = is_late(self, own);
    own->kept.tag = row->tag;
    own->kept.stack = row->stack;
    own->kept.example_line = row->line;
    own->kept.example_size = row->size;
}

static cumr_status add_block(survey *self, const tape_row *row) {
    slot_record *slot = &self->slots[row->slot];
    uint64_t tag_key = self->tag_keys[row->tag];
    slot->site_key = !tag_key ? UNCONCERNED : row->stack ? UNCONCERNED + row->stack : tag_key;
    site *own = table_find(&self->sites, slot->site_key);
    if (!own && !(own = table_add(&self->sites, slot->site_key))) return CUMR_NO_HOST_MEMORY();
    steps_note_stack(&self->steps, row->stack);
    if (slot->kept_line == row->line) {
        keep(self, own, row);
        return CUMR_OK;
    }
    own->passing += row->size;
    own->most_passing_blocks = cumr_max(own->most_passing_blocks, ++own->passing_blocks);
    return CUMR_OK;
}

static cumr_status follow_sites(survey *self) {
    self->cursor = (tape_cursor){.tape = self->tape};
    for (const tape_row *row;;) {
        CUMR_TRY(tape_next(&self->cursor, &row));
        if (!row || row->line >= self->moment->row.line) return CUMR_OK;
        if (row->action == LOG_ALLOCATE) CUMR_TRY(add_block(self, row));
        if (row->action != LOG_FREE) continue;
        site *own = table_find(&self->sites, self->slots[row->slot].site_key);
        self->steps.now.freed += row->size;
        own->passing -= row->size;
        own->passing_blocks--;
        own->floor = cumr_min(own->floor, own->passing);
    }
}

/* Where the blocks of a stack are alike, all have piled up, even those from before the log. Other
 * sites include what comes once, such as weights: their three largest gains count as the fourth.
 * With no tag either, the blocks are of every kind, and their sum drifts by itself. */
static growth piled_up(const survey *self, const site *own) {
    growth sum = own->kept;
    uint64_t bytes = own->gained;
    for (size_t i = 0; i < FEWEST_GAINS; i++)
        bytes -= own->largest_gains[i] - own->largest_gains[FEWEST_GAINS - 1];
    if (own->gains_in_steps < FEWEST_GAINS || own->recent < bytes / LEAST_RECENT_PART ||
        (own->key == NAMELESS && bytes < self->highest / LEAST_NAMELESS_PART))
        return (growth){0};
    sum.is_sure = own->sure_gains >= FEWEST_GAINS;
    if (sum.stack && sum.bytes / sum.blocks / 2 <= sum.example_size) return sum;
    sum.bytes = bytes;
    sum.blocks = own->gained_blocks;
    return sum;
}

/* A site that has had as many blocks before, and freed them, is only in the middle of a step. */
static void rank(const survey *self, site *own) {
    replay_moment *moment = self->moment;
    growth sum = own->kept;
    bool is_named = own->key != NAMELESS;
    if (!sum.blocks || (is_named && sum.blocks <= own->most_passing_blocks)) return;
    end_stretch_if_due(self, own);
    if (is_named && sum.blocks >= FEWEST_BUILT_UP && sum.bytes > moment->limited_bytes / 2 &&
        !steps_is_loader(&self->steps, sum.stack))
        moment->built_up = sum;
    sum = piled_up(self, own);
    moment->grown_bytes += sum.bytes;
    CUMR_KEEP_LARGEST(moment->growing, &sum, bytes);
}

static cumr_status find(survey *self) {
    read_tags(self);
    CUMR_TRY(find_kept(self));
    CUMR_TRY(follow_sites(self));
    for (site *at = NULL; (at = table_next(&self->sites, at));) rank(self, at);
    return CUMR_OK;
}

cumr_status moment_find_growth(replay_moment *moment, const log_tape *tape) {
    survey *self = calloc(1, sizeof *self);
    if (!self) return CUMR_NO_HOST_MEMORY();
    self->tape = tape;
    self->moment = moment;
    self->slots = calloc(tape->slot_count + 1, sizeof *self->slots);
    self->sites.record_size = sizeof(site);
    self->steps.stacks = &tape->stacks;
    cumr_status status = self->slots ? find(self) : CUMR_NO_HOST_MEMORY();
    table_free(&self->sites);
    free(self->slots);
    free(self);
    return status;
}
