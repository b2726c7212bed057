#include "cli/replay/steps.h"

#include <string.h>

enum { STRETCHES = 12, LEAST_TURNOVER = 3 };

/* Where a stack is. A pass has begun at PASS_START, so another begins when that comes again. */
typedef enum { UNREAD, NOT_PYTHON, OUTSIDE, LOADING, IN_PASS, PASS_START } place;

static bool is_loader(const char *function) {
    static const char *const loaders[] = {"_apply", "from_pretrained", "load_state_dict",
                                          "load_weights", "load_model"};
    for (size_t i = 0; i < sizeof loaders / sizeof *loaders; i++)
        if (strcmp(function, loaders[i]) == 0) return true;
    return false;
}

static place read_place(const char *stack) {
    place found = NOT_PYTHON;
    for (char frame[CUMR_LONGEST_FRAME]; stack_next_frame(&stack, frame);) {
        const char *function = strrchr(frame, ' ');
        if (!function++ || (*frame != '<' && !strstr(frame, ".py:"))) continue;
        if (is_loader(function)) return LOADING;
        if (strstr(function, "forward") || strstr(function, "backward")) found = IN_PASS;
        else if (found == NOT_PYTHON) found = OUTSIDE;
    }
    return found;
}

/* With no sign of a step, a job that keeps much of what it takes is only filling its memory. */
stretch_end steps_judge_stretch(const step_finder *self) {
    const stretch_signs *signs = &self->signs;
    if (signs->has_entered) return STRETCH_OF_STEPS;
    if ((signs->has_layers && !signs->has_repeated) || signs->freed <= self->all_freed / STRETCHES)
        return STRETCH_GOES_ON;
    return signs->freed / LEAST_TURNOVER >= signs->kept ? STRETCH_OF_STEPS : STRETCH_OF_FILLING;
}

static void note_place(step_finder *self, uint32_t stack) {
    uint8_t *where = &self->places[stack];
    if (*where == UNREAD) *where = (uint8_t)read_place(names_text(self->stacks, stack));
    bool was_in_model = self->is_in_model;
    if (*where == NOT_PYTHON) return;
    self->has_python = true;
    self->is_in_model = *where != OUTSIDE;
    self->signs.has_repeated |= *where == PASS_START;
    if (was_in_model || !self->is_in_model) return;
    self->signs.has_entered = true;
    if (*where == IN_PASS) *where = PASS_START;
}

stretch_end steps_note_allocation(step_finder *self, const tape_row *row, bool is_kept) {
    note_place(self, row->stack);
    stretch_end end = is_kept ? steps_judge_stretch(self) : STRETCH_GOES_ON;
    if (end != STRETCH_GOES_ON) self->signs = (stretch_signs){0};
    self->signs.has_layers |= self->is_in_model;
    if (is_kept) self->signs.kept += row->size;
    return end;
}
