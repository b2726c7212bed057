/* cumr.Watcher */
#include "adaptors/watcher.h"
#include "binding/classes/init.h"
#include "binding/overrides/callback.h"
#include "binding/state/limits.h"
#include "core/base/tag.h"

/* The iterator's upvalues: what it reads, the name of the last tag, and that of each action. */
enum { READER = 1, LAST_TAG, FIRST_ACTION };

/* For one call of on_events, so that a backlog cannot use up its budget of instructions. */
enum { MOST_EVENTS = 1024 };

/* After so many calls in a row that read one event and ran past the budget, the loop is endless. */
enum { MOST_OVERRUNS = 3 };

/* It is in Lua's memory, since a script may hold on to the iterator. */
typedef struct {
    cumr_batch batch;
    size_t left;
    cumr_tag_id last_tag;
} reader;

typedef struct {
    cumr_callback call;
    cumr_batch batch;
    bool is_called;
    size_t left;
} delivery;

CUMR_NOT_INLINE static void push_new_tag(lua_State *L, reader *self, cumr_tag_id tag) {
    lua_pushstring(L, cumr_tag_name(tag));
    lua_copy(L, -1, lua_upvalueindex(LAST_TAG));
    self->last_tag = tag;
}

/* Pushing a tag can raise, which must leave the event unread. It can also run a finalizer, which
 * may call this too. */
CUMR_WARM_PATH static int next_event(lua_State *L) {
    reader *self = lua_touserdata(L, lua_upvalueindex(READER));
    size_t left = self->left;
    const cumr_event *event = left ? cumr_batch_peek(&self->batch) : NULL;
    if (!event) return 0;
    lua_pushvalue(L, lua_upvalueindex(FIRST_ACTION + event->action - CUMR_TRACE_ALLOCATE));
    lua_pushinteger(L, (lua_Integer)event->size);
    lua_pushinteger(L, (lua_Integer)event->ptr);
    if (!event->tag) lua_pushnil(L);
    else if (event->tag == self->last_tag) lua_pushvalue(L, lua_upvalueindex(LAST_TAG));
    else push_new_tag(L, self, event->tag);
    if (CUMR_UNLIKELY(self->left != left)) return luaL_error(L, "a finalizer has read this event");
    lua_pushinteger(L, (lua_Integer)event->stream);
    cumr_batch_pop(&self->batch);
    self->left--;
    return 5;
}

static int call_on_events(lua_State *L) {
    delivery *self = lua_touserdata(L, CUMR_CALLBACK);
    bool has_method = cumr_callback_push_method(&self->call, L, CUMR_REF_ON_EVENTS, NULL);
    self->is_called = !has_method;
    if (!has_method) return 0;
    reader *own = lua_newuserdatauv(L, sizeof *own, 0);
    lua_copy(L, -1, CUMR_CALLBACK_WEAK); /* it has to outlast the call */
    lua_pushnil(L);
    lua_pushliteral(L, "allocate");
    lua_pushliteral(L, "free");
    lua_pushliteral(L, "allocate failure");
    lua_pushcclosure(L, next_event, FIRST_ACTION + 2);
    *own = (reader){self->batch, self->left, CUMR_NO_TAG};
    int result = lua_pcall(L, 2, 0, 0);
    self->is_called = result != LUA_ERRMEM || own->left < self->left;
    self->batch = own->batch;
    self->left = own->left;
    *own = (reader){0};
    return result == LUA_OK ? 0 : lua_error(L);
}

/* An error costs only the event at which it is raised. If the method could not even be called, or
 * had no memory to read one, the events wait for the next time. */
static void deliver(cumr_lua_resource *resource) {
    cumr_watcher *watcher = (cumr_watcher *)resource->mr;
    delivery self = {.call = {.resource = resource}};
    if (!cumr_batch_begin(&self.batch, &watcher->events)) return;
    const cumr_limits *limits = resource->bridge->limits;
    int in_a_row = 0;
    do {
        size_t overruns = limits ? limits->overruns : 0;
        self = (delivery){{.resource = resource}, self.batch, .left = MOST_EVENTS};
        cumr_status status = cumr_callback_run(&self.call, "on_events", call_on_events, NULL);
        cumr_lua_report_news(status);
        if (!self.is_called) return;
        bool is_stuck = limits && limits->overruns != overruns && self.left == MOST_EVENTS - 1;
        in_a_row = is_stuck ? in_a_row + 1 : 0;
        if (status != CUMR_OK && self.left < MOST_EVENTS && in_a_row < MOST_OVERRUNS) continue;
        for (; self.left && cumr_batch_peek(&self.batch); self.left--) cumr_batch_pop(&self.batch);
    } while (cumr_batch_turn(&self.batch));
    watcher->give_up = 0;
    if (watcher->is_behind) watcher->is_behind = false;
}

static int init_watcher(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_begin_adaptor(L);
    cumr_lua_check_options(L, OPTIONS, NULL);
    cumr_resource *upstream = cumr_lua_prepare_adaptor(bridge, L), *mr;
    cumr_lua_finish_adaptor(bridge, L, upstream, cumr_watcher_create(upstream, &mr), &mr);
    cumr_lua_listen((cumr_lua_resource *)mr->hooks, deliver);
    return 0;
}

const luaL_Reg cumr_lua_watcher_functions[] = {{"init_watcher", init_watcher}, {NULL, NULL}};
