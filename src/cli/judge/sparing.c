/* Keeps a replayed script's io and os functions from changing the files of the job. */
#include "adaptors/trace_file.h"
#include "cli/judge/rehearsal.h"
#include "core/base/status.h"

#include <lauxlib.h>
#include <limits.h>
#include <string.h>

/* A file that the script made is its own, and `own` says where each name leads. */
static const char script[] =
    "local divert, open, own = ..., io.open, {}\n"
    "local function is_spared(path)\n"
    "  return type(path) == 'string' and not own[path] and divert(path) ~= path\n"
    "end\n"
    "local function for_writing(path, keeps_contents)\n"
    "  if type(path) ~= 'string' or own[path] then return own[path] or path end\n"
    "  own[path] = divert(path)\n"
    "  if keeps_contents and own[path] ~= path then\n"
    "    local from <close> = assert(open(path, 'rb'))\n"
    "    local to <close> = assert(open(own[path], 'wb'))\n"
    "    for piece in from:lines(1 << 16) do assert(to:write(piece)) end\n"
    "  end\n"
    "  return own[path]\n"
    "end\n"
    "local output, lines, input = io.output, io.lines, io.input\n"
    "local remove, rename, tmpname = os.remove, os.rename, os.tmpname\n"
    "function io.open(path, mode)\n"
    "  if not tostring(mode):find('[wa+]') then return open(own[path] or path, mode) end\n"
    "  return open(for_writing(path, not mode:find('w')), mode)\n"
    "end\n"
    "function io.output(file) return output(for_writing(file)) end\n"
    "function io.input(file) return input(own[file] or file) end\n"
    "function io.lines(path, ...) return lines(own[path] or path, ...) end\n"
    "function os.tmpname()\n"
    "  local path = tmpname()\n"
    "  own[path] = path\n"
    "  return path\n"
    "end\n"
    "local VOID = '/dev/null' -- where a silent run's files lead\n"
    "function os.remove(path)\n"
    "  return is_spared(path) or own[path] == VOID or remove(own[path] or path)\n"
    "end\n"
    "function os.rename(from, to)\n"
    "  from, to = for_writing(from, true), for_writing(to)\n"
    "  return from == VOID or to == VOID or rename(from, to)\n"
    "end\n";

static int divert(lua_State *L) {
    char diverted[PATH_MAX], *path = strdup(luaL_checkstring(L, 1));
    cumr_status status = path ? cumr_trace_path_divert(&path) : CUMR_NO_HOST_MEMORY();
    if (status == CUMR_OK) snprintf(diverted, sizeof diverted, "%s", path);
    free(path);
    if (status != CUMR_OK) return luaL_error(L, "%s", cumr_last_error());
    lua_pushstring(L, diverted);
    return 1;
}

void spare_files(lua_State *L, void *unused) {
    (void)unused;
    if (luaL_loadbufferx(L, script, sizeof script - 1, "=cumr.replay", "t")) lua_error(L);
    lua_pushcfunction(L, divert);
    lua_call(L, 1, 0);
}
