/* cumr/binding.h: objects that cross between a host and its own state. */
#include "binding/classes/classes.h"
#include "binding/objects/buffer.h"
#include "binding/objects/device.h"
#include "binding/objects/resource.h"
#include "binding/objects/stream.h"
#include "core/base/values.h"
#include "core/lifetime/front.h"

static cumr_bridge *open_bridge(lua_State *L) {
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    cumr_bridge *bridge = cumr_bridge_of(L);
    if (!bridge) cumr_lua_error(L, "cumr is not open in this state; call luaopen_cumr first");
    cumr_lua_note_thread(bridge);
    return bridge;
}

static void require_argument(lua_State *L, bool is_given, const char *name) {
    if (!is_given) cumr_lua_error(L, "%s is NULL", name);
}

cumr_resource *cumr_lua_check_resource(lua_State *L, int index) {
    cumr_bridge *bridge = open_bridge(L);
    index = lua_absindex(L, index);
    /* What it stands on may have been changed by rawset or setmetatable too. */
    if (cumr_lua_resource_at(bridge, L, index, "the value")->is_known_to_c)
        cumr_lua_refresh(bridge, L, index);
    else cumr_lua_refresh_all(bridge, L);
    cumr_lua_resource *resource = cumr_lua_resource_at(bridge, L, index, "the value");
    resource->is_known_to_c = true;
    cumr_lua_make_strong(resource, L, index);
    return cumr_resource_retain(resource->mr);
}

cumr_buffer *cumr_lua_check_buffer(lua_State *L, int index) {
    return cumr_lua_view_for_c(open_bridge(L), L, lua_absindex(L, index));
}

cumr_stream *cumr_lua_check_stream(lua_State *L, int index) {
    cumr_bridge *bridge = open_bridge(L);
    return cumr_stream_retain(cumr_lua_stream_at(bridge, L, lua_absindex(L, index), "the value"));
}

/* Pushes an instance of the class for that kind of resource, and prepares to bind it. */
static int prepare_instance(cumr_bridge *bridge, lua_State *L, const char *kind) {
    lua_pushstring(L, kind);
    cumr_bridge_push(bridge, L, CUMR_REF_CLASSES);
    cumr_lua_call_field(L, "instantiate", 1, 1);
    int table = lua_gettop(L);
    cumr_lua_prepare_bind(bridge, L, table);
    return table;
}

/* Pushes nothing for a resource that cannot have a table in this state. */
static bool push_own_table(cumr_bridge *bridge, lua_State *L, cumr_resource *mr) {
    cumr_hooks *hooks = mr->hooks;
    if (mr->ops == &cumr_front_ops || (hooks && hooks->script != bridge)) return false;
    bool is_found;
    if (hooks) {
        is_found = cumr_lua_push_table((cumr_lua_resource *)hooks, L);
    } else {
        int table = prepare_instance(bridge, L, mr->ops->name);
        cumr_lua_add_own_fields(bridge, L, table, mr);
        is_found = cumr_lua_bind(bridge, L, table, mr, false);
    }
    if (!is_found) lua_pop(L, 1);
    return is_found;
}

static void reopen(cumr_lua_resource *resource, lua_State *L) {
    if (resource->is_open) return;
    resource->is_open = true;
    cumr_resource_ref(resource->mr);
    lua_pushnil(L);
    cumr_lua_set_raw_field(L, lua_gettop(L) - 1, "is_closed");
}

void cumr_lua_push_resource(lua_State *L, cumr_resource *mr) {
    cumr_bridge *bridge = open_bridge(L);
    require_argument(L, mr, "mr");
    if (push_own_table(bridge, L, mr)) {
        reopen((cumr_lua_resource *)mr->hooks, L);
        return;
    }
    cumr_resource *adaptor;
    int table = prepare_instance(bridge, L, "Adaptor");
    cumr_lua_check(bridge, L, cumr_adaptor_create(mr, &adaptor));
    cumr_lua_bind(bridge, L, table, adaptor, true);
}

/* Lua gets a view with a stream of its own, since it may let go after the host's is destroyed. */
void cumr_lua_push_buffer(lua_State *L, cumr_buffer *buffer) {
    cumr_bridge *bridge = open_bridge(L);
    require_argument(L, buffer, "buffer");
    cumr_lua_buffer *result = cumr_lua_new_buffer(bridge, L);
    const cumr_buffer *root = cumr_buffer_root(buffer);
    if (root && push_own_table(bridge, L, root->resource))
        lua_setiuservalue(L, -2, CUMR_BUFFER_RESOURCE);
    cumr_buffer *view;
    cumr_lua_check(bridge, L, cumr_buffer_slice(buffer, 0, buffer->size, &view));
    cumr_order_outlive(&view->order);
    cumr_lua_fill_buffer(bridge, result, view);
}

void cumr_lua_push_stream(lua_State *L, cumr_stream *stream) {
    cumr_bridge *bridge = open_bridge(L);
    require_argument(L, stream, "stream");
    cumr_order order = cumr_order_of_stream(stream);
    cumr_lua_push_order(bridge, L, &order);
}

typedef struct {
    cumr_resource_factory make;
    void *user;
} class_source;

static int init_from_factory(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    const class_source *source = lua_touserdata(L, lua_upvalueindex(2));
    lua_settop(L, 3);
    int device = lua_isnil(L, 2) ? CUMR_NO_DEVICE : cumr_lua_check_device(bridge, L, 2)->ordinal;
    cumr_lua_check_options(L, 3, NULL);
    cumr_lua_prepare_bind(bridge, L, 1);
    cumr_resource *mr = NULL;
    cumr_set_error(CUMR_OK, "the host could not make the resource");
    cumr_lua_check(bridge, L, source->make(source->user, device, &mr));
    if (mr && mr->ops == &cumr_front_ops) cumr_resource_release(mr);
    else if (mr && cumr_lua_bind(bridge, L, 1, mr, true)) return 0;
    cumr_lua_error(L, "the host's factory must make a new resource each time");
}

void cumr_lua_push_class(lua_State *L, const char *name, cumr_resource_factory factory,
                         void *user) {
    cumr_bridge *bridge = open_bridge(L);
    require_argument(L, name, "name");
    require_argument(L, factory != NULL, "factory");
    lua_pushstring(L, name);
    cumr_bridge_push(bridge, L, CUMR_REF_SENTINEL);
    *(class_source *)lua_newuserdatauv(L, sizeof(class_source), 0) = (class_source){factory, user};
    lua_pushcclosure(L, init_from_factory, 2);
    cumr_bridge_push(bridge, L, CUMR_REF_CLASSES);
    cumr_lua_call_field(L, "define", 2, 1);
}

void cumr_lua_set_hooks(lua_State *L, const cumr_lua_hooks *hooks) {
    cumr_bridge *bridge = open_bridge(L);
    cumr_lua_hooks own;
    cumr_lua_check(bridge, L, cumr_read_struct("hooks", hooks, &own, sizeof own));
    if (!own.lock != !own.unlock)
        cumr_lua_error(L, "hooks must have both lock and unlock, or neither");
    if (bridge->is_owned) cumr_lua_error(L, "a policy's state has a lock of its own");
    bridge->hooks = own;
}

void cumr_lua_poll(lua_State *L) {
    cumr_collector_poll_now(open_bridge(L));
}

size_t cumr_lua_pending_bytes(lua_State *L) {
    return open_bridge(L)->pending_bytes;
}
