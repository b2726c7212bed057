/* The hook that asks a script for a route. lua/cumr/routing.lua calls its method, and notes what
 * that reads of the request. */
#include "binding/overrides/callback.h"
#include "core/allocation/routing.h"
#include "core/base/tag.h"

typedef struct {
    cumr_callback call;
    cumr_request *request;
    cumr_branch *branch;
    cumr_status status;
} question;

static void read_question(lua_State *L, cumr_route_step *step) {
    static const char *const names[] = {"tag", "is_capturing", "stream", "size", NULL};
    *step = lua_isinteger(L, -1)
                ? (cumr_route_step){CUMR_ASK_AT_LEAST, (uint64_t)lua_tointeger(L, -1), 0}
                : (cumr_route_step){CUMR_ASK_TAG - 1 + cumr_lua_place_among(L, -1, names), 0, 0};
    lua_pop(L, 1);
}

static int call_route(lua_State *L) {
    enum { SELF = 2, QUESTIONS, TARGET, MESSAGE };
    question *self = lua_touserdata(L, CUMR_CALLBACK);
    cumr_lua_resource *resource = self->call.resource;
    cumr_bridge *bridge = resource->bridge;
    cumr_router *router = (cumr_router *)resource->mr;
    cumr_decision decision = {.version = router->routes.version};
    size_t tag_reads = bridge->tag_reads;
    cumr_lua_push_table(resource, L);
    lua_pushvalue(L, SELF);
    lua_pushinteger(L, (lua_Integer)self->request->size);
    lua_pushstring(L, cumr_tag_name(self->request->tag));
    lua_pushboolean(L, cumr_route_answer(CUMR_ASK_CAPTURING, 0, self->request) != 0);
    cumr_callback_push_any_stream(&self->call, L);
    cumr_bridge_push(bridge, L, CUMR_REF_CLASSES);
    cumr_lua_call_field(L, "route", 5, 3);

    size_t count = lua_rawlen(L, QUESTIONS);
    decision.steps = lua_newuserdatauv(L, (count + 3) * sizeof *decision.steps, 0);
    for (size_t i = 0; i < count; i++) {
        lua_rawgeti(L, QUESTIONS, (lua_Integer)i + 1);
        read_question(L, &decision.steps[i]);
    }
    if (bridge->tag_reads != tag_reads) { /* cumr.get_tag gives the stream's only if asked to */
        decision.steps[count++] = (cumr_route_step){.kind = CUMR_ASK_TAG};
        decision.steps[count++] = (cumr_route_step){.kind = CUMR_ASK_THREAD_TAG};
    }
    decision.question_count = count;
    if (lua_toboolean(L, TARGET)) {
        const char *name = "what route returns";
        cumr_lua_resource_at(bridge, L, TARGET, name);
        cumr_lua_refresh(bridge, L, TARGET);
        decision.target = cumr_lua_resource_at(bridge, L, TARGET, name)->mr;
    } else if (lua_isnil(L, MESSAGE)) {
        decision.target = resource->mr->upstream;
    } else {
        decision.message = luaL_tolstring(L, MESSAGE, NULL);
    }
    self->status = cumr_route_learn(router, self->request, &decision, &self->branch);
    return 0;
}

cumr_status cumr_hook_route(cumr_hooks *hooks, cumr_request *request, cumr_branch **branch) {
    cumr_lua_resource *resource = (cumr_lua_resource *)hooks;
    question self = {{resource, request->order, .size = request->size}, .request = request};
    CUMR_TRY(cumr_callback_enter(resource->bridge, "asks for a new route"));
    /* Another thread may have asked while this one waited. */
    cumr_status status = cumr_route_recall((cumr_router *)resource->mr, request, &self.branch);
    if (status == CUMR_OK && !self.branch)
        status = cumr_callback_run(&self.call, "route", call_route, NULL);
    if (status != CUMR_OK && self.branch) cumr_branch_leave(self.branch, 1);
    cumr_bridge_leave(resource->bridge);
    *branch = self.branch;
    return status != CUMR_OK ? status : self.status;
}
