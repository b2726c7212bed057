/* The shutdown matrix. A case is a line of words, and gets a process of its own:
 *
 *     policy pool pointer  stream buffer driver state resource
 *
 * The first three say what Lua state there is, where its memory comes from and what holds the
 * blocks. The source may have an adaptor above it, as in cache+watcher. The rest are steps, taken
 * in that order. The process writes a trace of every release that can be seen, and its parent holds
 * that trace to the lifetime rules after each step.
 *
 * Given a case as its arguments, a test program runs that one alone. */
#ifndef CUMR_SPEC_SHUTDOWN_H
#define CUMR_SPEC_SHUTDOWN_H

#include "c/process.h"

typedef enum {
    STATE_POLICY, /* cumr's own */
    STATE_HOST,   /* the host's, without hooks */
    STATE_LOCKED, /* the host's, with lock hooks */
    STATE_MODULE, /* the host's, which requires cumr.so and unloads it when it closes */
    STATE_PLUGIN, /* libcumr_plugin.so's; only for pointers from a built-in source */
    STATES
} state_kind;

typedef enum { FROM_POOL, FROM_VMM, FROM_CACHE, FROM_CUSTOM, SOURCES } source_kind;

/* The adaptor that the script returns, if any. A Router has the source behind a route. */
typedef enum { UNDER_NOTHING, UNDER_ROUTER, UNDER_WATCHER, UNDER_LEVELS, COVERS } cover_kind;

typedef enum {
    HELD_AS_POINTER,
    HELD_AS_HANDLE, /* a cumr_buffer */
    HELD_AS_VIEW,   /* a cumr_buffer that C took from a Buffer, which is closed */
    HELD_BY_LUA,
    HELD_EVERY_WAY, /* a crowd of blocks, each held in one of the ways above */
    HOLDERS
} holder_kind;

enum { FEW_BLOCKS = 2, CROWD_OF_BLOCKS = 64, MOST_STEPS = 8 };

/* What a step does, which is all that the parent knows of it. */
enum {
    ENDS_STATE = 1 << 0,
    ENDS_RESOURCE = 1 << 1,
    ENDS_STREAM = 1 << 2,
    ENDS_C_BLOCKS = 1 << 3,
    ENDS_LUA_BLOCKS = 1 << 4,
    ENDS_DRIVER = 1 << 5,
    ON_OTHER_THREADS = 1 << 6,
    LEAVES_MAIN = 1 << 7 /* the later steps run in an exit handler */
};

typedef struct {
    const char *name;
    void (*take)(void); /* NULL returns from main, or from the exit handler */
    unsigned effects;
} shutdown_step;

/* Every case has the step "driver": those after it run in an exit handler that is older than the
 * driver's. "state", "resource", "stream" and "buffer" let go of that thing. */
typedef struct {
    state_kind state;
    source_kind source;
    cover_kind cover;
    holder_kind holder;
    const shutdown_step *steps[MOST_STEPS];
    size_t step_count;
} shutdown_case;

/* shutdown_runner.c, in the parent. A program may add steps of its own. */
int shutdown_main(int count, char **arguments, const shutdown_step *steps, size_t step_count,
                  const struct CMUnitTest *tests, size_t test_count);
extern const char *const shutdown_source_names[SOURCES];
extern const char *const shutdown_cover_names[COVERS];

void shutdown_add(state_kind state, source_kind source, holder_kind holder, const char *steps);

/* Adds the steps for that many mixes of state, source and holder, taken in turn from all MIXES
 * of them. Four in a row have each state but the plug-in's, each source, and each single holder. */
enum { MIXES = 64 };
void shutdown_add_mixes(const char *steps, size_t count);

/* The cases that are added from now until the next run get that cover. */
void shutdown_cover(cover_kind cover);

/* Runs the cases that were added, several at a time, and fails the test unless all pass. */
void shutdown_assert_cases_pass(void);

/* shutdown_judge.c, in the parent. What is wrong with a trace, or NULL. */
const char *shutdown_judge(const shutdown_case *which, const char *trace);

/* The rest is for the case's own process. shutdown_stage.c: */
extern const shutdown_step shutdown_common_steps[5];
void shutdown_play(const shutdown_case *which);

typedef struct {
    holder_kind holder;
    void *ptr;
    cumr_buffer *buffer;
} stage_block;

/* A member is NULL once it has been let go. */
typedef struct {
    const shutdown_case *which;
    cumr_resource *mr;
    cumr_stream *stream;
    CUstream stream_handle;
    stage_block blocks[CROWD_OF_BLOCKS];
    size_t block_count;
    bool has_driver, lua_has_stream;
} shutdown_stage;
extern shutdown_stage stage;

void stage_add_block(holder_kind holder, void *ptr, cumr_buffer *buffer);
void stage_end_block(size_t index); /* on any thread; it leaves Lua's blocks alone */

/* shutdown_states.c. The state runs spec/fixtures/lua/shutdown_policy.lua, and has the globals
 *   mr, stream           the stage's; the stream only if Lua makes blocks
 *   hand_over(buffer)    adds a block that C holds as a view
 *   show(buffer)         adds a block that Lua holds
 *   call_host()          calls state_host_call */
void state_open(void);
bool state_is_open(void);
void state_run(const char *code);
void state_close(void);
void state_close_by(const char *code); /* for code that closes a host's state itself */
extern void (*state_host_call)(void);

void *plugin_allocate(size_t size);
void plugin_free(void *ptr);
void plugin_unload(void);

/* shutdown_trace.c. The lines of a trace, with numbers in hexadecimal:
 *   block PTR HOLDER                the stage has a new block
 *   override PTR                    the script's deallocate runs
 *   heard PTR                       the script's on_events gets a release
 *   level SIDE                      its on_level hears that some bytes are live (1), or none (0)
 *   dropped PTR                     C has let go of a block, and that call has returned
 *   closing                         the state is about to be closed
 *   +KIND ID, -KIND ID              the driver, or the custom resource, makes or ends something
 *   done STEP BLOCKS STREAMS OTHERS a step is over, and these are cumr's live counts */
void trace(const char *format, ...) __attribute__((format(printf, 1, 2)));
void trace_the_driver(void);
void trace_step(const char *name);

/* Makes the source "custom": a resource that the host wrote, over the device's pool. */
cumr_status trace_create_custom(void *user, int device, cumr_resource **mr);

#endif
