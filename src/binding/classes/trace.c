/* cumr.Trace */
#include "binding/classes/init.h"

#include <errno.h>

static int init_trace(lua_State *L) {
    enum { PATH = OPTIONS + 1, RING, DUMP_PATH };
    static const char *const known[] = {"path", "ring", "dump_path", "stacks", NULL};
    cumr_bridge *bridge = cumr_lua_begin_adaptor(L);
    cumr_lua_push_options(L, OPTIONS, known);
    cumr_trace_options options = {.struct_size = sizeof options,
                                  .path = cumr_lua_optional_text(L, PATH, "path"),
                                  .dump_path = cumr_lua_optional_text(L, DUMP_PATH, "dump_path"),
                                  .stacks = cumr_lua_flag_option(L, OPTIONS, "stacks")};
    if (!lua_isnil(L, RING)) {
        options.ring = cumr_lua_check_count(L, RING, "ring");
        if (!options.ring) cumr_lua_error(L, "ring must be at least 1");
    }
    cumr_resource *upstream = cumr_lua_prepare_adaptor(bridge, L), *mr;
    return cumr_lua_finish_adaptor(bridge, L, upstream, cumr_trace_create(upstream, &options, &mr),
                                   &mr);
}

static int end_writing(cumr_bridge *bridge, lua_State *L, cumr_resource *mr, cumr_status status) {
    cumr_lua_release_handle(bridge, mr, status);
    errno = EIO; /* what it was left at could pass for a socket's "closed" or "timeout" */
    return cumr_lua_outcome(bridge, L, status);
}

static int trace_flush(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_resource *mr = cumr_lua_retain_self(bridge, L);
    return end_writing(bridge, L, mr, cumr_trace_flush(mr));
}

static int trace_dump(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    const char *path = cumr_lua_optional_text(L, 2, "path");
    cumr_resource *mr = cumr_lua_retain_self(bridge, L);
    return end_writing(bridge, L, mr, cumr_trace_dump(mr, path));
}

static int add_event(lua_State *L) {
    static const char *const actions[] = {[CUMR_TRACE_ALLOCATE] = "allocate",
                                          [CUMR_TRACE_FREE] = "free",
                                          [CUMR_TRACE_ALLOCATE_FAILURE] = "allocate failure"};
    const cumr_trace_event *event = lua_touserdata(L, 2);
    lua_settop(L, 1);
    lua_createtable(L, 0, 8);
    cumr_lua_set_text(L, "action", actions[event->action]);
    cumr_lua_set_integer(L, "thread", event->thread);
    cumr_lua_set_integer(L, "microseconds", event->microseconds);
    cumr_lua_set_integer(L, "ptr", (uintptr_t)event->ptr);
    cumr_lua_set_integer(L, "size", event->size);
    cumr_lua_set_integer(L, "stream", (uintptr_t)event->stream);
    cumr_lua_set_text(L, "tag", event->tag);
    cumr_lua_set_text(L, "stack", event->stack);
    cumr_lua_append(L);
    return 0;
}

static void visit_event(void *rows, const cumr_trace_event *event) {
    cumr_lua_add_row(rows, event);
}

static int trace_events(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_rows rows = {L, add_event, false};
    lua_settop(L, SELF);
    lua_newtable(L);
    cumr_resource *mr = cumr_lua_retain_self(bridge, L);
    return cumr_lua_end_rows(bridge, &rows, mr, cumr_trace_visit(mr, visit_event, &rows));
}

const luaL_Reg cumr_lua_trace_functions[] = {{"init_trace", init_trace},
                                             {"trace_flush", trace_flush},
                                             {"trace_dump", trace_dump},
                                             {"trace_events", trace_events},
                                             {NULL, NULL}};
