/* One moment of a replay, the failure or else the peak: who held the memory, and why it ran out. */
#pragma once

#include "cli/judge/judge.h"
#include "cli/replay/curve.h"
#include "cli/replay/streams.h"

typedef struct {
    judged_block place; /* its ptr is 0 unless it is live */
    uint64_t line;
    uint32_t tag, stack;
    replay_stream *stream;
} played_block;

enum { MOST_HOLDERS = 10, MOST_GROWING = 5, MAP_CELLS = 1536, MAP_ROWS = 8 };

typedef struct {
    uint32_t name; /* of a tag or a stack */
    uint64_t bytes, blocks;
} holder;

/* By falling bytes, up to the first with none. */
typedef struct {
    holder largest[MOST_HOLDERS], rest;
} holder_list;

typedef struct {
    uint32_t tag, stack;
    uint64_t bytes, blocks;
    uint64_t example_line, example_size; /* of a block that it has kept */
    bool has_other_tags;
    bool is_sure; /* stacks show that it grew over steps, and not layers */
} growth;

/* The addresses that have memory, with the gaps left out, in cells of one size. */
typedef struct {
    uint64_t cell_size, row_starts[MAP_ROWS];
    size_t count;
    struct {
        uint8_t stripe; /* that has the most of it */
        uint8_t share;  /* that is live, in 255ths */
        bool after_gap;
    } cells[MAP_CELLS];
} address_map;

typedef enum {
    VERDICT_UNKNOWN,
    VERDICT_NEED,
    VERDICT_FRAGMENTATION,
    VERDICT_LEAK,
    VERDICT_POLICY
} verdict;

typedef struct {
    tape_row row; /* its line is 0 if there is no such moment */
    bool failed_in_job, failed_in_replay;
    uint64_t live_bytes, block_count;
    cumr_memory_state memory; /* if it failed in the replay */
    holder_list by_tag, by_stack;
    struct {
        uint64_t size, line;
        uint32_t tag, stack;
        char stream[STREAM_NAME_SIZE];
    } blocks[MOST_HOLDERS];
    address_map map;

    /* These are of the blocks under the tag whose quota was met, if there is one. */
    uint64_t limited_bytes, most_needed; /* live at the failure, and at most in the whole log */
    growth growing[MOST_GROWING];
    uint64_t grown_bytes;
    growth built_up; /* over half of those bytes, even if there is no sign of steps */
    verdict verdict;
} replay_moment;

static inline bool moment_is_failure(const replay_moment *self) {
    return self->failed_in_job || self->failed_in_replay;
}

/* The figures that the verdict rests on, or NULL. */
static inline const cumr_memory_state *moment_memory(const replay_moment *self,
                                                     const log_tape *tape) {
    return self->failed_in_replay ? &self->memory : tape_memory_at(tape, &self->row);
}

typedef struct {
    char text[CUMR_LONGEST_TAG + 1];
} tag_text;

/* The tag whose quota was met, or an empty text. memory may be NULL. */
tag_text moment_limit_tag(const replay_moment *self, const log_tape *tape,
                          const cumr_memory_state *memory);

/* Whether no policy could have served the rest of the log within that limit. */
static inline bool moment_needs_more_later(const replay_moment *self,
                                           const cumr_memory_state *memory) {
    return self->failed_in_replay && self->most_needed > self->limited_bytes + self->row.size &&
           self->most_needed > memory->reserved + memory->room;
}

/* Fills in the holders and the map. The blocks are the live ones, which it reorders. */
cumr_status moment_describe(replay_moment *self, played_block *blocks, size_t count,
                            const memory_stripes *stripes);

/* verdict.c and growth.c, for a failure. The first calls the second. */
cumr_status moment_judge(replay_moment *self, const log_tape *tape);
cumr_status moment_find_growth(replay_moment *moment, const log_tape *tape);
