#include "core/records/routes.h"

#include <stdlib.h>
#include <string.h>

enum { ROOT_ID = 1 };

typedef struct cumr_refusal {
    struct cumr_refusal *next;
    char message[];
} cumr_refusal;

static size_t slots_in(unsigned table) {
    return (size_t)CUMR_FEWEST_STEP_SLOTS << table;
}

static void wipe(cumr_routes *self, unsigned table) {
    for (size_t slot = 0; self->tables[table] && slot < slots_in(table); slot++)
        atomic_store_explicit(&self->tables[table][slot].parent, 0, memory_order_release);
}

/* The parent comes last, since it tells readers that the rest is there. */
static void fill(cumr_step *step, uint32_t parent, uint32_t id, const cumr_route_step *value) {
    step->id = id;
    step->answer = value->answer;
    step->operand = value->operand;
    step->kind = value->kind;
    step->parent = parent;
}

static bool open_table(cumr_routes *self, unsigned table) {
    wipe(self, table);
    if (!self->tables[table]) self->tables[table] = calloc(slots_in(table), sizeof(cumr_step));
    return self->tables[table] != NULL;
}

static bool grow(cumr_routes *self) {
    unsigned old = self->current, new = old + 1;
    if (!open_table(self, new)) return false;
    for (const cumr_step *step = self->tables[old]; step < self->tables[old] + slots_in(old);
         step++) {
        if (!step->parent) continue;
        size_t slot = cumr_step_hash(step->parent, step->answer);
        while (self->tables[new][slot % slots_in(new)].parent) slot++;
        fill(&self->tables[new][slot % slots_in(new)], step->parent, step->id,
             &(cumr_route_step){step->kind, step->operand, step->answer});
    }
    self->current = new;
    return true;
}

/* A table stays half empty, so that every search ends soon. */
static bool make_room(cumr_routes *self, size_t count) {
    if (!self->tables[0] && !open_table(self, 0)) return false;
    while (2 * (self->count + count) > slots_in(self->current))
        if (!grow(self)) return false;
    return true;
}

static const char *keep_message(cumr_routes *self, const char *message) {
    size_t length = strnlen(message, CUMR_ERROR_SIZE - 1);
    cumr_refusal *refusal = calloc(1, sizeof *refusal + length + 1);
    if (!refusal) return NULL;
    refusal->next = self->refusals;
    self->refusals = refusal;
    return memcpy(refusal->message, message, length);
}

bool cumr_routes_add(cumr_routes *self, const cumr_route_step *steps, size_t count) {
    if (self->count + count > CUMR_MOST_STEPS) return false;
    if (!make_room(self, count)) return true;
    cumr_step *step = &self->root;
    uint32_t parent = ROOT_ID;
    uint64_t answer = 0;
    for (const cumr_route_step *at = steps; at < steps + count; at++) {
        cumr_route_step value = {at->kind, at->operand, answer};
        if (step->parent && (step->kind != at->kind || step->operand != at->operand)) return false;
        if (at->kind == CUMR_STEP_REFUSAL) {
            value.operand = (uintptr_t)keep_message(self, (const char *)(uintptr_t)at->operand);
            if (!value.operand) break;
        }
        if (!step->parent) fill(step, parent, ROOT_ID + ++self->count, &value);
        parent = step->id;
        answer = at->answer;
        step = cumr_routes_next(self, parent, answer);
    }
    return true;
}

void cumr_routes_clear(cumr_routes *self) {
    self->version++;
    self->root.parent = 0;
    wipe(self, 0);
    self->current = self->count = 0;
    self->version++;
    while (self->refusals) {
        cumr_refusal *refusal = self->refusals;
        self->refusals = refusal->next;
        free(refusal);
    }
}

void cumr_routes_free(cumr_routes *self) {
    cumr_routes_clear(self);
    for (int table = 0; table < CUMR_STEP_TABLES; table++) free(self->tables[table]);
}
