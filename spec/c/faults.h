/* Makes the Nth driver call, host allocation or Lua allocation fail. It needs the simulator, and
 * only one thread may be in cumr while it is armed. */
#ifndef CUMR_SPEC_FAULTS_H
#define CUMR_SPEC_FAULTS_H

#include <lua.h>
#include <stdbool.h>
#include <stddef.h>

typedef enum {
    DRIVER = 1,
    /* malloc and its kin, from cumr's libraries but not the simulator. The heap of a Lua state
     * counts here until it is watched. */
    HOST = 2,
    LUA = 4 /* the growth of a watched state's heap */
} fault_kind;

typedef struct {
    fault_kind kind;
    bool persists; /* every later allocation fails too */
    size_t n;      /* from 1; 0 for no fault */
} fault;

/* Only what happens while it is armed counts towards n, over any number of such times. */
void fault_plan(fault planned);
void fault_arm(void);
void fault_disarm(void);
bool fault_is_armed(void);

/* Ends a fault that persists, for a scene that tries again. */
void fault_cancel(void);

/* Whether the planned fault has come. A driver's is known only after the disarm. */
bool fault_has_struck(void);

/* Chains to the state's allocator. One state at a time can be watched. */
void fault_watch(lua_State *L);

/* Until the next plan, leaves out realloc, and with it the heap of a state that is not watched. */
void fault_spare_realloc(void);

/* An allocation function that cumr's libraries use and that no fault reaches, or NULL. */
const char *fault_blind_spot(void);

#endif
