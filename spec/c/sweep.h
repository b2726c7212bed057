/* Sweeps: a scene is played with the first driver call under FAULTED failing, then the second, and
 * so on until it has no more. Then the same for host allocations and for Lua's, first with only
 * that one failing and then with all later ones too.
 *
 * A build with a sanitizer fails every driver call too. Of the allocations it takes the first ones
 * and then every seventh, unless CUMR_SWEEP_EVERY_FAULT is set.
 *
 * A call may fail or recover. Every failure and report must name the fault, and after each play
 * nothing may be live, open, corrupted or left current. A feature joins with a row in one of the
 * tables in sweep_*_test.c; spec/sweep_spec.lua fails until it has.
 *
 * That spec sets CUMR_SWEEP_CALLS to the name of a file. Each scene is then played once, with no
 * fault, and the file gets the name of every public operation that it calls under FAULTED. */
#ifndef CUMR_SPEC_SWEEP_H
#define CUMR_SPEC_SWEEP_H

#include "c/faults.h"
#include "c/script.h"

#include <cumr/plugin.h>

/* Generated from api/functions.txt: each public function becomes a macro that calls this first. So
 * it comes after the headers that declare them. */
void sweep_note_call(const char *name);
#include "sweep_calls.h"

/* Does the same for the functions, methods and properties of the module in a state. */
void sweep_note_lua_calls(lua_State *L);

enum { NONE = 0, HEAPS = HOST | LUA, ALL = DRIVER | HOST | LUA };

typedef enum {
    MAY_LEAK = 1,    /* what the driver fails to destroy stays counted, and is reported */
    MAY_RUN_OUT = 2, /* after a fault, a limit may be reached that otherwise is not */
    VIA_SCRIPT = 4,  /* a failure may come as CUMR_ERROR_SCRIPT */
    OWN_PROCESS = 8, /* each play gets one */
    IMPORTS = 16     /* a failed import is an INVALID_ARGUMENT, as a bad file gives any error */
} sweep_flag;

typedef struct {
    const char *label; /* NULL ends a list */
    size_t number;
    const char *text;
} sweep_variant;

typedef struct {
    const char *name;
    void (*play)(void);
    unsigned meets; /* the kinds of fault that must strike at least once; all kinds are tried */
    unsigned flags;
    const sweep_variant *over; /* a sweep for each of these, if any */
    const void *data;
} sweep;

/* SWEEP(scene, DRIVER | HOST, .over = variants) */
#define SWEEP(scene, ...)                                                                          \
    { .name = #scene, .play = scene, .meets = __VA_ARGS__ }

typedef struct {
    const sweep *rows;
    size_t count;
    unsigned flags; /* for every row */
    /* Optional, around each play. What script.h opened is closed after the second. */
    void (*before)(void);
    void (*after)(void);
} sweep_table;

/* A program's whole main. An argument selects the sweeps whose names contain it. */
int sweep_main(const sweep_table *given, int argc, char **argv);

/* The play in progress. */
extern struct sweep_play {
    const sweep *row;
    sweep_variant variant;
    fault fault;
    char report[CUMR_ERROR_SIZE]; /* the last that named the fault, or empty */
} playing;

/* Makes a call that returns a status, checks a failure, and says whether it succeeded. */
#define FAULTED(call) (fault_arm(), check_faulted(call, __FILE__, __LINE__))

/* For any other call. One that can raise belongs in a function given to sweep_protect. */
#define FAULTED_VOID(call) (fault_arm(), (void)(call), fault_disarm())

/* Calls function with no arguments and leaves its results. False, and none, if it raised. */
bool sweep_protect(lua_State *L, lua_CFunction function);

/* The fault must have struck, and message must name it. */
#define assert_names_fault(message) check_names_fault(message, __FILE__, __LINE__)

bool check_faulted(cumr_status status, const char *file, int line);
void check_names_fault(const char *message, const char *file, int line);

/* mr must give memory that can be written and read, and take it back. */
void assert_serves(cumr_resource *mr);

/* The same for a buffer, of which it uses the first bytes. */
void assert_holds_data(cumr_buffer *buffer);

/* The simulator gets a second device, whose first use is then behind it. */
enum { PEER = 1 };
void add_peer_device(void);

#endif
