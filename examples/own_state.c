/* A C host that has a Lua state already, and takes a resource out of it. */
#include <cumr/binding.h>

#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>

static const char script[] = "local cumr = require 'cumr'\n"
                             "local Base = cumr.DeviceMemoryResource\n"
                             "local Loud = Base:extend('Loud')\n"
                             "function Loud:deallocate(ptr, size, stream)\n"
                             "  print('Lua sees a release of ' .. size .. ' bytes')\n"
                             "  return Base.deallocate(self, ptr, size, stream)\n"
                             "end\n"
                             "return Loud:new(cumr.device(0))\n";

/* cumr_lua_check_resource raises as luaL_checkudata does, so it runs in protected mode. */
static int take_resource(lua_State *L) {
    cumr_resource **mr = lua_touserdata(L, 1);
    luaL_openlibs(L);
    luaL_requiref(L, "cumr", luaopen_cumr, 0);
    if (luaL_dostring(L, script)) return lua_error(L);
    *mr = cumr_lua_check_resource(L, -1);
    return 0;
}

static void fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(EXIT_FAILURE);
}

int main(void) {
    cumr_resource *mr = NULL;
    lua_State *L = luaL_newstate();
    lua_pushcfunction(L, take_resource);
    lua_pushlightuserdata(L, &mr);
    if (lua_pcall(L, 1, 0, 0) != LUA_OK) fail(lua_tostring(L, -1));

    void *first = NULL, *second = NULL;
    if (cumr_allocate(mr, 1024, NULL, &first) || cumr_allocate(mr, 4096, NULL, &second) ||
        cumr_deallocate(mr, first))
        fail(cumr_last_error());

    lua_close(L);
    if (cumr_deallocate(mr, second)) fail(cumr_last_error()); /* C frees alone */
    cumr_resource_release(mr);
    printf("live allocations: %zu\n", cumr_live_count(CUMR_LIVE_ALLOCATIONS));
    return 0;
}
