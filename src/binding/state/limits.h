/* What keeps a script's accident from the host, in a state that cumr owns: a budget of instructions
 * for each call, and a cap on the heap. All of it belongs to the thread that is inside the state.
 */
#pragma once

#include <cumr/policy.h>

#include <lua.h>

typedef struct {
    size_t allowed, used;
    const char *option; /* that set it */
    bool has_raised;
} cumr_budget;

/* Calls fail at the ceiling. What is between that and the top lets the next ones run, should the
 * script hold on to all that it made. What is above the top is kept for a reload. */
typedef struct {
    size_t cap, top, ceiling, used;
    bool is_running_script;
    /* Lua's last resort runs no finalizer, so it cannot free dead Buffers. Past this mark the heap
     * is tight, and gets a proper collection at the next chance. */
    size_t collect_at;
    bool is_tight, was_refused;
    size_t unmet_size; /* of a refused allocation, unless Lua collected and then got it */
} cumr_heap_limit;

typedef struct cumr_limits {
    size_t load_instructions, callback_instructions;
    cumr_budget budget; /* of the innermost call */
    size_t overruns;    /* how often a callback has run past its budget */
    cumr_heap_limit heap;
} cumr_limits;

/* budget.c. The first may raise. */
void cumr_budget_install(cumr_limits *limits, lua_State *L);
void cumr_budget_start(cumr_limits *limits, lua_State *L, size_t allowed, const char *option);

/* Goes back to the budget of the call around, which pays for the one that ended if is_charged. */
void cumr_budget_resume(cumr_limits *limits, lua_State *L, const cumr_budget *outer,
                        bool is_charged);
void cumr_budget_charge_failure(cumr_budget *budget); /* of an allocation */
void cumr_budget_describe(const cumr_budget *budget); /* as the last error */

/* heap.c. The limit must outlive the state. */
void cumr_heap_install(cumr_heap_limit *heap, lua_State *L, size_t cap);
void cumr_heap_relieve(cumr_heap_limit *heap, lua_State *L);
void cumr_heap_end_call(cumr_heap_limit *heap, lua_State *L, bool has_failed); /* the outermost */
void cumr_heap_begin_script(cumr_heap_limit *heap);
void cumr_heap_end_script(cumr_heap_limit *heap, bool has_succeeded);
