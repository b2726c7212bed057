/* Sweeps of the Lua module. A row names the member that it sweeps, and has three pieces of code:
 * what comes before, the operation, and a check that gets its first result as `result`.
 *
 * An operation fails by raising, or by returning nil, a message and "out_of_memory". It must then
 * have made nothing that lasts, and must work when it is run again.
 *
 * The code has the globals of script.h, and `device`, `serves(mr)` and `make()`. The last gives
 * what the variant's text evaluates to, or a pool. */
#ifndef CUMR_SPEC_SWEEP_LUA_H
#define CUMR_SPEC_SWEEP_LUA_H

#include "c/sweep.h"

typedef struct {
    const char *before, *operation, *check;
} lua_scene;

#define MEMBER(member, before, operation, check, ...)                                              \
    {                                                                                              \
        .name = member " works or fails cleanly: " operation, .play = play_lua_scene,              \
        .data = &(const lua_scene){before, operation, check}, .meets = __VA_ARGS__                 \
    }

#define POOL "Base:new(0, {})"

#define MR "local mr = make() "
#define STREAM "local stream = device:create_stream() "
#define BUFFER MR STREAM "local buffer = mr:allocate(256, stream) buffer:fill('a') "

/* More globals for the scenes of a program, if it sets this. */
extern const luaL_Reg *lua_scene_functions;

void play_lua_scene(void);

#endif
