/* What piles up from step to step before a failure. It reads the tape twice: to learn which blocks
 * are kept, and then to add those up by stretch. */
#include "cli/replay/moment.h"
#include "cli/replay/steps.h"
#include "core/base/largest.h"

enum { FEWEST_STRETCHES = 4, LEAST_RECENT_PART = 8, LEAST_NAMELESS_PART = 5 };

/* The blocks with one tag and one stack. */
typedef struct {
    uint64_t key;
    growth sum;
    uint64_t kept, passing;  /* the second are live now, and gone by the failure */
    uint64_t floor, stretch; /* the least of the passing ones in that stretch */
    uint64_t level;          /* the highest of the floors so far, with what was kept by then */
    uint64_t gain, blocks, largest_size,
        largest_line; /* with the largest block that the stretch keeps */
    uint64_t largest_gains[FEWEST_STRETCHES], recent;
    uint64_t next_keeper;
} site;

typedef struct {
    uint64_t kept_line; /* of the block that it has at the failure and for good, or 0 */
    uint64_t site_key;  /* of the block that it has now */
} slot_record;

typedef struct {
    const log_tape *tape;
    uint64_t failure_line;
    slot_record *slots;
    record_table sites;
    uint64_t stretch, first_recent;
    uint64_t first_keeper; /* the key of a site that keeps a block in this stretch */
    uint64_t highest;      /* of the live bytes */
    step_finder steps;
    tape_cursor cursor;
} survey;

static cumr_status find_kept(survey *self, uint64_t last_line) {
    uint64_t live = 0;
    self->cursor = (tape_cursor){.tape = self->tape};
    for (const tape_row *row;;) {
        CUMR_TRY(tape_next(&self->cursor, &row));
        if (!row || row->line > last_line) return CUMR_OK;
        if (row->action == LOG_FREE) self->slots[row->slot].kept_line = 0;
        if (row->line >= self->failure_line) continue;
        if (row->action == LOG_ALLOCATE) {
            self->slots[row->slot].kept_line = row->line;
            self->highest = cumr_max(self->highest, live += row->size);
        } else if (row->action == LOG_FREE) {
            self->steps.all_freed += row->size;
            live -= row->size;
        }
    }
}

/* What a stretch keeps is no growth while older blocks go, as from a cache that is full. */
static void catch_up(const survey *self, site *own) {
    uint64_t level = own->kept + own->floor;
    uint64_t bytes = cumr_min(own->gain, cumr_less(level, own->level));
    own->level = cumr_max(own->level, level);
    if (bytes) {
        own->sum.bytes += bytes;
        own->sum.blocks += own->blocks;
        cumr_keep_largest(own->largest_gains, sizeof own->largest_gains, &bytes, sizeof bytes, 0);
    }
    if (bytes && own->stretch >= self->first_recent) {
        own->recent += bytes;
        if (own->largest_size >= own->sum.example_size / 2) {
            own->sum.example_size = own->largest_size;
            own->sum.example_line = own->largest_line;
        }
    }
    own->gain = own->blocks = own->largest_size = 0;
    own->floor = own->passing;
    own->stretch = self->stretch;
}

/* A site catches up with the stretches when it is next used. */
static site *site_at(survey *self, uint64_t key) {
    site *own = table_find(&self->sites, key);
    if (own && own->stretch != self->stretch) catch_up(self, own);
    return own;
}

static void end_stretch(survey *self, stretch_end end) {
    if (end == STRETCH_GOES_ON) return;
    for (site *own; self->first_keeper; self->first_keeper = own->next_keeper) {
        own = table_find(&self->sites, self->first_keeper);
        if (end == STRETCH_OF_FILLING) own->gain = 0;
    }
    self->stretch++;
}

static cumr_status add_block(survey *self, const tape_row *row) {
    slot_record *slot = &self->slots[row->slot];
    bool is_kept = slot->kept_line == row->line;
    end_stretch(self, steps_note_allocation(&self->steps, row, is_kept));
    slot->site_key = ((uint64_t)row->stack << 32 | row->tag) + 1;
    site *own = site_at(self, slot->site_key);
    if (!own) {
        if (!(own = table_add(&self->sites, slot->site_key))) return CUMR_NO_HOST_MEMORY();
        own->sum = (growth){row->tag, .stack = row->stack};
        own->stretch = self->stretch;
    }
    *(is_kept ? &own->kept : &own->passing) += row->size;
    if (!is_kept) return CUMR_OK;
    own->gain += row->size;
    if (!own->blocks++) {
        own->next_keeper = self->first_keeper;
        self->first_keeper = own->key;
    }
    if (row->size > own->largest_size) {
        own->largest_size = row->size;
        own->largest_line = row->line;
    }
    return CUMR_OK;
}

static cumr_status add_steps(survey *self) {
    uint64_t freed = 0;
    self->cursor = (tape_cursor){.tape = self->tape};
    for (const tape_row *row;;) {
        CUMR_TRY(tape_next(&self->cursor, &row));
        if (!row || row->line >= self->failure_line) break;
        if (row->action == LOG_ALLOCATE) CUMR_TRY(add_block(self, row));
        if (row->action != LOG_FREE) continue;
        if (freed < self->steps.all_freed / 2) self->first_recent = self->stretch + 1;
        freed += row->size;
        steps_note_free(&self->steps, row->size);
        site *own = site_at(self, self->slots[row->slot].site_key);
        own->passing -= row->size;
        own->floor = cumr_min(own->floor, own->passing);
    }
    end_stretch(self, steps_judge_stretch(&self->steps));
    return CUMR_OK;
}

/* Weights and an optimizer's state come once, so the three largest gains count as the fourth.
 * Blocks with no tag or stack are of every kind, and their sum drifts by itself. */
static void rank(const survey *self, replay_moment *moment, const site *candidate) {
    growth sum = candidate->sum;
    for (size_t i = 0; i < FEWEST_STRETCHES; i++)
        sum.bytes -= candidate->largest_gains[i] - candidate->largest_gains[FEWEST_STRETCHES - 1];
    if (!sum.bytes || candidate->recent < sum.bytes / LEAST_RECENT_PART) return;
    if (!sum.tag && !sum.stack && sum.bytes < self->highest / LEAST_NAMELESS_PART) return;
    moment->grown_bytes += sum.bytes;
    CUMR_KEEP_LARGEST(moment->growing, &sum, bytes);
}

/* What a handler frees after the job has failed was kept all the same. */
static cumr_status find(survey *self, replay_moment *moment) {
    CUMR_TRY(find_kept(self, moment->failed_in_job ? self->failure_line
                                                   : self->tape->last_allocation_line));
    CUMR_TRY(add_steps(self));
    for (site *at = NULL; (at = table_next(&self->sites, at));)
        rank(self, moment, site_at(self, at->key));
    moment->may_be_first_pass = !self->steps.has_python;
    return CUMR_OK;
}

cumr_status moment_find_growth(replay_moment *moment, const log_tape *tape) {
    survey *self = calloc(1, sizeof *self);
    if (!self) return CUMR_NO_HOST_MEMORY();
    self->tape = tape;
    self->failure_line = moment->row.line;
    self->slots = calloc(tape->slot_count + 1, sizeof *self->slots);
    self->sites.record_size = sizeof(site);
    self->steps.stacks = &tape->stacks;
    cumr_status status = self->slots ? find(self, moment) : CUMR_NO_HOST_MEMORY();
    table_free(&self->sites);
    free(self->slots);
    free(self);
    return status;
}
