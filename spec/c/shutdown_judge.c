/* Holds the trace of a shutdown case to the lifetime rules. What is due follows from the case's
 * steps, not from what its process says, so a process that stops early cannot pass. */
#include "c/shutdown.h"

#include <stdio.h>
#include <stdlib.h>

typedef unsigned long long identity;

enum { MOST_OBJECTS = 4 * CROWD_OF_BLOCKS, WORD_SIZE = 32 };

typedef enum {
    HELD,
    QUEUED, /* for a state that its thread may not enter: it may be released at any later step */
    RELEASED
} block_fate;

typedef struct {
    identity ptr;
    bool is_luas, was_dropped_before_closing;
    block_fate fate;
    int overrides, frees, events;
    int fewest_overrides, most_overrides, frees_due; /* once it is released */
} block;

typedef struct {
    char kind[WORD_SIZE];
    identity id;
} object;

typedef struct {
    const shutdown_case *which;
    size_t steps_done; /* the setup counts as one */
    unsigned ended, ended_with_driver;
    bool is_closing, is_above_level;
    block blocks[CROWD_OF_BLOCKS];
    size_t block_count;
    object objects[MOST_OBJECTS]; /* made, and not yet ended */
    size_t object_count;
} judge;

__attribute__((format(printf, 1, 2))) static const char *fault(const char *format, ...) {
    static char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return text;
}

static block *find_block(judge *self, identity ptr) {
    for (size_t i = 0; i < self->block_count; i++)
        if (self->blocks[i].ptr == ptr) return &self->blocks[i];
    return NULL;
}

/* The cache gives a block back to nobody, so only its override and the live count show a release.
 */
static bool frees_a_block(const judge *self, const char *kind) {
    source_kind source = self->which->source;
    return source != FROM_CACHE && strcmp(kind, source == FROM_VMM ? "range" : "memory") == 0;
}

static const char *note_made(judge *self, const char *kind, identity id) {
    if (self->object_count == MOST_OBJECTS) return fault("too many objects");
    object *made = &self->objects[self->object_count++];
    snprintf(made->kind, sizeof made->kind, "%s", kind);
    made->id = id;
    return NULL;
}

static const char *note_ended(judge *self, const char *kind, identity id) {
    block *freed = frees_a_block(self, kind) ? find_block(self, id) : NULL;
    if (freed) freed->frees++;
    for (size_t i = 0; i < self->object_count; i++) {
        if (self->objects[i].id != id || strcmp(self->objects[i].kind, kind) != 0) continue;
        self->objects[i] = self->objects[--self->object_count];
        return NULL;
    }
    return fault("%s %llx was released twice, or never made", kind, id);
}

static void settle(const judge *self, block *at, unsigned effects) {
    state_kind state = self->which->state;
    bool closes = effects & ENDS_STATE, was_open = !(self->ended & ENDS_STATE);
    bool is_dropped = effects & (at->is_luas ? ENDS_LUA_BLOCKS | ENDS_STATE : ENDS_C_BLOCKS);
    if (at->fate == RELEASED || (at->fate == HELD && !is_dropped)) return;
    bool must_wait = (effects & ON_OTHER_THREADS) && (state == STATE_HOST || state == STATE_MODULE);
    if ((must_wait || at->fate == QUEUED) && was_open && !closes && !at->overrides) {
        at->fate = QUEUED;
        return;
    }
    bool races = closes && !at->is_luas && !at->was_dropped_before_closing;
    at->fate = RELEASED;
    at->most_overrides = was_open;
    at->fewest_overrides = was_open && !races;
    at->frees_due = self->which->source == FROM_CUSTOM ||
                    (self->which->source != FROM_CACHE && !(self->ended & ENDS_DRIVER));
}

static const char *check_block(const block *at, const char *step) {
    if (at->overrides < at->fewest_overrides || at->overrides > at->most_overrides)
        return fault("after %s, block %llx has been through its override %d times, not %d", step,
                     at->ptr, at->overrides, at->most_overrides);
    if (at->frees != at->frees_due)
        return fault("after %s, block %llx has been freed %d times, not %d", step, at->ptr,
                     at->frees, at->frees_due);
    return NULL;
}

/* News may wait until the state's end. By then the script has heard of each release that was sure
 * to meet an override, and of none that came later. */
static const char *check_news(const judge *self, const char *step) {
    bool is_closed = self->ended & ENDS_STATE, may_be_above = false, may_be_below = true;
    for (const block *at = self->blocks; at < self->blocks + self->block_count; at++) {
        int fewest = is_closed ? at->fewest_overrides : 0;
        int most = at->fate == QUEUED ? 1 : at->most_overrides;
        if (self->which->cover == UNDER_WATCHER && (at->events < fewest || at->events > most))
            return fault("after %s, on_events has had the release of block %llx %d times", step,
                         at->ptr, at->events);
        may_be_above |= !fewest;
        may_be_below &= most > 0;
    }
    if (self->which->cover == UNDER_LEVELS && !(self->is_above_level ? may_be_above : may_be_below))
        return fault("after %s, on_level has left the script on the wrong side", step);
    return NULL;
}

static bool is_all_over(const judge *self, unsigned ended) {
    unsigned needed = ENDS_STATE | ENDS_RESOURCE | ENDS_STREAM;
    if (self->which->holder != HELD_BY_LUA) needed |= ENDS_C_BLOCKS;
    return (ended & needed) == needed;
}

typedef struct {
    identity blocks, streams, others;
} live_counts;

static const char *check_counts(const judge *self, const char *step, live_counts live) {
    size_t unreleased = 0;
    for (size_t i = 0; i < self->block_count; i++) unreleased += self->blocks[i].fate != RELEASED;
    if (live.blocks != unreleased)
        return fault("after %s, %lld blocks are live, not %zu", step, (long long)live.blocks,
                     unreleased);
    if (unreleased && !live.streams) return fault("after %s, the blocks have no stream", step);
    if (!is_all_over(self, self->ended)) return NULL;
    if (live.streams || live.others) return fault("after %s, not all live counts are 0", step);
    /* The custom resource is the host's, so it hears of its end without a driver too. */
    bool driver_has_all = is_all_over(self, self->ended_with_driver);
    for (size_t i = 0; i < self->object_count; i++)
        if (driver_has_all || strcmp(self->objects[i].kind, "custom") == 0)
            return fault("after %s, %s %llx has not been released", step, self->objects[i].kind,
                         self->objects[i].id);
    return NULL;
}

static const char *end_step(judge *self, const char *name, live_counts live) {
    static const shutdown_step setup = {.name = "setup"};
    const shutdown_case *which = self->which;
    const shutdown_step *step = self->steps_done ? which->steps[self->steps_done - 1] : &setup;
    size_t blocks_due = which->holder == HELD_EVERY_WAY ? CROWD_OF_BLOCKS : FEW_BLOCKS;
    if (strcmp(name, step->name) != 0) return fault("%s came in place of %s", name, step->name);
    if (self->block_count != blocks_due) return fault("the setup made too few blocks");
    self->steps_done++;
    unsigned effects = step->effects;
    /* The plug-in closes its policy at exit, while there still is a driver. */
    if (which->state == STATE_PLUGIN && (effects & ENDS_DRIVER))
        effects |= ENDS_STATE | ENDS_RESOURCE;
    for (size_t i = 0; i < self->block_count; i++) {
        settle(self, &self->blocks[i], effects);
        const char *found = check_block(&self->blocks[i], name);
        if (found) return found;
    }
    if (!(self->ended & ENDS_DRIVER)) self->ended_with_driver |= effects;
    self->ended |= effects;
    const char *found = check_news(self, name);
    return found ? found : check_counts(self, name, live);
}

static identity next_number(char **rest) {
    return *rest ? strtoull(*rest, rest, 16) : 0;
}

static const char *read_line(judge *self, char *rest) {
    const char *word = strsep(&rest, " ");
    if (self->steps_done > self->which->step_count) return fault("%s came after the end", word);
    if (strcmp(word, "closing") == 0) {
        self->is_closing = true;
        return NULL;
    }
    if (strcmp(word, "done") == 0 && rest) {
        const char *name = strsep(&rest, " ");
        live_counts live;
        live.blocks = next_number(&rest);
        live.streams = next_number(&rest);
        live.others = next_number(&rest);
        return end_step(self, name, live);
    }
    identity id = next_number(&rest);
    if (*word == '+') return note_made(self, word + 1, id);
    if (*word == '-') return note_ended(self, word + 1, id);
    block *named = find_block(self, id);
    if (strcmp(word, "block") == 0 && !named && self->block_count < CROWD_OF_BLOCKS)
        self->blocks[self->block_count++] =
            (block){.ptr = id, .is_luas = next_number(&rest) == HELD_BY_LUA};
    else if (strcmp(word, "dropped") == 0 && named)
        named->was_dropped_before_closing = !self->is_closing;
    else if (strcmp(word, "override") == 0 && named && !named->frees) named->overrides++;
    else if (strcmp(word, "heard") == 0 && named) named->events++;
    else if (strcmp(word, "level") == 0 && id != self->is_above_level) self->is_above_level = id;
    else return fault("\"%s %llx\" is out of place", word, id);
    return NULL;
}

const char *shutdown_judge(const shutdown_case *which, const char *trace) {
    judge self = {.which = which};
    while (*trace) {
        char line[128];
        size_t length = strcspn(trace, "\n");
        snprintf(line, sizeof line, "%.*s", (int)length, trace);
        const char *found = read_line(&self, line);
        if (found) return found;
        trace += length + (trace[length] == '\n');
    }
    return self.steps_done > which->step_count ? NULL : fault("it ended before its last step");
}
