#include "cli/replay/steps.h"

#include <string.h>

enum { LEAST_TURNOVER = 3 };

/* Where a stack is. A layer is a module with none around it, which other code may call in a loop.
 */
enum { UNREAD, NOT_PYTHON, OUTSIDE, LOADING, IN_LAYER, IN_MODEL, BEGINS_PASS = 8 };

static bool is_loader(const char *frame, const char *function) {
    static const char *const loaders[] = {"from_pretrained", "load_state_dict", "load_weights",
                                          "load_model"};
    for (size_t i = 0; i < sizeof loaders / sizeof *loaders; i++)
        if (strcmp(function, loaders[i]) == 0) return true;
    return strcmp(function, "_apply") == 0 && strstr(frame, "module.py:");
}

/* Such as PyTorch's _pre_backward_hook. */
static bool is_hook(const char *function) {
    return *function == '_' && (strstr(function, "forward") || strstr(function, "backward"));
}

static uint8_t read_place(const char *stack) {
    uint8_t found = NOT_PYTHON;
    unsigned passes = 0;
    for (char frame[CUMR_LONGEST_FRAME]; stack_next_frame(&stack, frame);) {
        const char *function = strrchr(frame, ' ');
        if (!function++ || (*frame != '<' && !strstr(frame, ".py:"))) continue;
        if (is_loader(frame, function)) return LOADING;
        passes += strcmp(function, "forward") == 0 || strcmp(function, "backward") == 0;
        found = passes || found == IN_LAYER || is_hook(function) ? IN_LAYER : OUTSIDE;
    }
    return passes > 1 ? IN_MODEL : found;
}

void steps_note_stack(step_finder *self, uint32_t stack) {
    uint8_t *known = &self->places[stack];
    if (*known == UNREAD) *known = read_place(names_text(self->stacks, stack));
    uint8_t place = *known % BEGINS_PASS, before = self->place;
    self->now.repeats += *known >= BEGINS_PASS;
    if (place != NOT_PYTHON) self->place = place;
    self->now.in_model += self->place >= LOADING;
    if (place < IN_LAYER) return;
    if (before < IN_LAYER) {
        *known |= BEGINS_PASS;
        self->has_entered = false;
    }
    if (place != IN_MODEL || self->has_entered) return;
    self->has_entered = true;
    self->now.entries++;
}

bool steps_is_loader(const step_finder *self, uint32_t noted_stack) {
    return self->places[noted_stack] == LOADING;
}

stretch_kind steps_judge(const step_finder *self, const job_progress *start, uint64_t least_freed) {
    const job_progress *now = &self->now;
    uint64_t freed = now->freed - start->freed;
    if (now->entries > start->entries) return STRETCH_OF_STEPS;
    if ((now->in_model > start->in_model && now->repeats == start->repeats) || freed <= least_freed)
        return STRETCH_GOES_ON;
    return freed / LEAST_TURNOVER >= now->kept - start->kept ? STRETCH_OF_LIKELY_STEPS
                                                             : STRETCH_OF_FILLING;
}
