/* What a router has learned from its script: a decision tree. Each inner step is a question that
 * the script asked about a request, and each leaf is its decision. So a decision is reused for
 * exactly those requests of which the script would have learned the same.
 *
 * The steps are in a hash table, by their parent and the answer to it. Readers take no lock. What
 * they have read counts only if the version is still the same afterwards. Writers share a lock of
 * their own. */
#pragma once

#include "core/base/status.h"

typedef enum {
    CUMR_STEP_UNKNOWN,
    CUMR_STEP_BRANCH,  /* its operand is a cumr_branch */
    CUMR_STEP_REFUSAL, /* its operand is the message */
    CUMR_ASK_AT_LEAST, /* its operand is a size */
    CUMR_ASK_TAG,
    CUMR_ASK_CAPTURING,
    CUMR_ASK_STREAM,
    CUMR_ASK_SIZE,
    CUMR_ASK_THREAD_TAG
} cumr_step_kind;

typedef struct {
    _Atomic uint32_t parent; /* 0 in an empty slot */
    _Atomic uint32_t id;
    _Atomic uint64_t answer;
    _Atomic uint64_t operand;
    _Atomic uint32_t kind;
} cumr_step;

enum {
    CUMR_FEWEST_STEP_SLOTS = 64,
    CUMR_STEP_TABLES = 11,
    CUMR_MOST_STEPS = CUMR_FEWEST_STEP_SLOTS << (CUMR_STEP_TABLES - 2) /* half the largest table */
};

/* Zeroed, it knows nothing. Each table is twice as large as the one before, and stays for readers
 * that may still be in it. */
typedef struct {
    _Atomic uint64_t version; /* odd while it is being cleared */
    cumr_step root;
    atomic_uint current;
    cumr_step *tables[CUMR_STEP_TABLES];
    uint32_t count;
    struct cumr_refusal *refusals;
} cumr_routes;

/* A step as a writer gives it, with the answer if it is a question. */
typedef struct {
    cumr_step_kind kind;
    uint64_t operand, answer;
} cumr_route_step;

static inline size_t cumr_step_hash(uint32_t parent, uint64_t answer) {
    return (answer + ((uint64_t)parent << 20)) * 0x9E3779B97F4A7C15ULL >> 40;
}

/* The step that follows an answer, or the empty slot where it belongs. There must be a table. */
static inline cumr_step *cumr_routes_next(cumr_routes *self, uint32_t parent, uint64_t answer) {
    unsigned current = self->current;
    cumr_step *table = self->tables[current];
    size_t mask = ((size_t)CUMR_FEWEST_STEP_SLOTS << current) - 1;
    for (size_t slot = cumr_step_hash(parent, answer);; slot++) {
        cumr_step *step = &table[slot & mask];
        uint32_t found = step->parent;
        if (!found || (found == parent && step->answer == answer)) return step;
    }
}

/* Adds questions and the decision that ends them. It copies a refusal's message. Without host
 * memory the case stays unknown. False, with nothing added, if the tree is full, or if the script
 * has asked other questions than it did for the same answers before. */
bool cumr_routes_add(cumr_routes *self, const cumr_route_step *steps, size_t count);

void cumr_routes_clear(cumr_routes *self);
void cumr_routes_free(cumr_routes *self);
