/* What the files of the Lua module share. Every function that Lua calls has the sentinel as its
 * first upvalue.
 *
 * Any Lua allocation can run a finalizer that closes an object, so a function fetches its C
 * pointers after its last one. */
#ifndef CUMR_BINDING_BINDING_H
#define CUMR_BINDING_BINDING_H

#include "binding/bridge.h"
#include "core/buffer.h"

#include <string.h>

/* What the chunk names of the files in lua/cumr/ begin with. */
#define CUMR_OWN_SOURCE "=cumr."

static inline bool cumr_lua_is_own_frame(const lua_Debug *frame) {
    return strncmp(frame->source, CUMR_OWN_SOURCE, strlen(CUMR_OWN_SOURCE)) == 0;
}

/* arguments.c. Errors carry the position of the nearest caller outside cumr. */
_Noreturn void cumr_lua_error(lua_State *L, const char *format, ...);
_Noreturn void cumr_lua_raise(cumr_bridge *bridge, lua_State *L, cumr_status status);
_Noreturn void cumr_lua_type_error(lua_State *L, int index, const char *name, const char *expected);
_Noreturn void cumr_lua_self_error(lua_State *L, const char *expected);

static inline void cumr_lua_check(cumr_bridge *bridge, lua_State *L, cumr_status status) {
    if (CUMR_UNLIKELY(status != CUMR_OK)) cumr_lua_raise(bridge, L, status);
}

/* Returns nil, a message and a code for a failure that is no mistake, and raises any other. */
int cumr_lua_fail(cumr_bridge *bridge, lua_State *L, cumr_status status);

const char *cumr_lua_check_text(lua_State *L, int index, const char *name); /* with no zero byte */
size_t cumr_lua_check_list(lua_State *L, int index, const char *name,
                           size_t longest);                             /* its length */
size_t cumr_lua_check_count(lua_State *L, int index, const char *name); /* a whole number >= 0 */
size_t cumr_lua_check_size(lua_State *L, int index, const char *name);  /* or text with a unit */

/* options.c */
_Noreturn void cumr_lua_refuse_key(lua_State *L, int key, const char *noun,
                                   const char *const *known);

/* Returns whether a table was given; it may have only the keys in the NULL-ended list. */
bool cumr_lua_check_options(lua_State *L, int index, const char *const *known);

/* Reads an option that is a size, if it is there. */
bool cumr_lua_size_option(lua_State *L, int index, const char *name, size_t *size);
bool cumr_lua_flag_option(lua_State *L, int index, const char *name);

/* The place of an option's text among the choices, from 1; 0 if it is not there. */
unsigned cumr_lua_choice_option(lua_State *L, int index, const char *name,
                                const char *const *choices);

/* Checks the options, which are the last argument, and pushes each known one or nil after them. */
void cumr_lua_push_options(lua_State *L, int index, const char *const *known);

/* types.c. Sets functions in the table on top, each with the sentinel at that index as its upvalue.
 */
void cumr_lua_set_functions(lua_State *L, int sentinel, const luaL_Reg *functions);

void cumr_lua_copy_table(lua_State *L); /* replaces the table on top by a shallow copy */

/* These work on the table on top; the last pops a value into the list beneath it. */
void cumr_lua_set_integer(lua_State *L, const char *name, uint64_t value);
void cumr_lua_set_text(lua_State *L, const char *name, const char *text);
void cumr_lua_append(lua_State *L);

/* A property gets its object at index 1, and runs as that object's __index. */
typedef struct {
    const char *name;
    void (*push)(cumr_bridge *bridge, lua_State *L);
} cumr_property;

typedef struct {
    const char *name;
    cumr_ref ref;
    const luaL_Reg *metamethods;
    const luaL_Reg *methods;
    const cumr_property *properties;
} cumr_lua_type;

/* Makes the metatable of a userdata type, and pushes the table of its methods. */
void cumr_lua_define_type(cumr_bridge *bridge, lua_State *L, int sentinel,
                          const cumr_lua_type *type);

/* Each of the module's userdata begins with a mark, which is quicker to check than its metatable:
 * the address of its type's entry in the bridge. */
typedef const int *cumr_lua_type_mark;

static inline void *cumr_lua_test(const cumr_bridge *bridge, lua_State *L, int index,
                                  cumr_ref type) {
    void *object = lua_touserdata(L, index);
    cumr_lua_type_mark tag;
    if (!object || lua_rawlen(L, index) < sizeof tag) return NULL;
    memcpy(&tag, object, sizeof tag);
    return tag == &bridge->refs[type] ? object : NULL;
}

/* Pushes a userdata of that type, zeroed after its tag. */
static inline void *cumr_lua_new_object(const cumr_bridge *bridge, lua_State *L, cumr_ref type,
                                        size_t size, int user_values) {
    void *object = memset(lua_newuserdatauv(L, size, user_values), 0, size);
    *(cumr_lua_type_mark *)object = &bridge->refs[type];
    cumr_bridge_push(bridge, L, type);
    lua_setmetatable(L, -2);
    return object;
}

static inline void cumr_lua_note_thread(cumr_bridge *bridge) {
    atomic_store_explicit(&bridge->thread, cumr_this_thread()->serial, memory_order_relaxed);
}

/* For closing and finalizing, which have nothing left to do once it returns NULL. */
static inline cumr_bridge *cumr_lua_bridge_if_open(lua_State *L) {
    cumr_bridge *bridge = *(cumr_bridge **)lua_touserdata(L, lua_upvalueindex(1));
    if (CUMR_UNLIKELY(!bridge || cumr_is_forked)) return NULL;
    cumr_lua_note_thread(bridge);
    return bridge;
}

static inline void cumr_lua_poll_if_needed(cumr_bridge *bridge, lua_State *L) {
    if (CUMR_UNLIKELY(atomic_load_explicit(&bridge->first_task, memory_order_relaxed)))
        cumr_collector_poll(bridge, L);
}

/* How every other function begins. */
static inline cumr_bridge *cumr_lua_bridge(lua_State *L) {
    cumr_bridge *bridge = *(cumr_bridge **)lua_touserdata(L, lua_upvalueindex(1));
    if (CUMR_UNLIKELY(!bridge)) cumr_lua_error(L, "cumr has shut down: the Lua state is closing");
    cumr_lua_note_thread(bridge);
    cumr_lua_poll_if_needed(bridge, L);
    return bridge;
}

/* Brackets a call into the core that may come back as an override. Nothing in between may raise.
 * finalizing is the Lua thread if this is its __gc, else NULL. */
typedef struct {
    const void *script;
    lua_State *finalizing, *allocating;
} cumr_lua_call;

static inline cumr_lua_call cumr_lua_begin(cumr_bridge *bridge, lua_State *finalizing) {
    cumr_lua_call outer = {cumr_thread_state.script, bridge->finalizing, bridge->allocating};
    cumr_thread_state.script = bridge;
    bridge->finalizing = finalizing;
    bridge->allocating = NULL;
    return outer;
}

static inline void cumr_lua_end(cumr_bridge *bridge, cumr_lua_call outer) {
    cumr_thread_state.script = outer.script;
    bridge->finalizing = outer.finalizing;
    bridge->allocating = outer.allocating;
}

/* device.c */
void cumr_lua_open_device(cumr_bridge *bridge, lua_State *L, int sentinel);
void cumr_lua_push_device(cumr_bridge *bridge, lua_State *L, cumr_context *context); /* or nil */
cumr_context *cumr_lua_check_device(cumr_bridge *bridge, lua_State *L, int index);

/* A list of devices. The first fills in up to CUMR_MAX_DEVICES ordinals, and returns how many. */
size_t cumr_lua_check_devices(cumr_bridge *bridge, lua_State *L, int index, const char *name,
                              int *ordinals);
void cumr_lua_push_devices(cumr_bridge *bridge, lua_State *L, uint64_t bits);

/* stream.c. An order borrows from its Stream: copy it around a call that can come back. */
void cumr_lua_open_stream(cumr_bridge *bridge, lua_State *L, int sentinel);
cumr_stream *cumr_lua_stream_at(cumr_bridge *bridge, lua_State *L, int index, const char *name);

/* As cumr_lua_optional_order, and a close of the Stream does not take effect until the use ends. */
typedef struct cumr_lua_stream cumr_lua_stream;
cumr_lua_stream *cumr_lua_use_stream(cumr_bridge *bridge, lua_State *L, int index,
                                     cumr_order *order);
void cumr_lua_end_stream_use(cumr_bridge *bridge, cumr_lua_stream *self);

cumr_stream *cumr_lua_test_stream(const cumr_bridge *bridge, lua_State *L, int index); /* or NULL */
bool cumr_lua_optional_order(cumr_bridge *bridge, lua_State *L, int index, cumr_order *order);
void cumr_lua_create_stream(cumr_bridge *bridge, lua_State *L, const cumr_context *context);

/* For the Stream of a release that the script kept: it stays usable if it is closed. */
void cumr_lua_keep_stream_usable(const cumr_bridge *bridge, lua_State *L, uint64_t id);

/* Pushes nothing, and allocates nothing, unless the script has an open Stream for it. */
bool cumr_lua_push_open_stream(const cumr_bridge *bridge, lua_State *L, const cumr_stream *stream);

/* Pushes the order's Stream and returns its object; nil and NULL if it has no device. */
cumr_stream *cumr_lua_push_order(cumr_bridge *bridge, lua_State *L, const cumr_order *order);

/* buffer.c */
typedef struct {
    cumr_lua_type_mark tag;
    uint32_t slot;
    bool has_owner;
    bool is_anchored; /* as a graph needs it to be */
    size_t size;
} cumr_lua_buffer;

/* A Buffer's user values: its memory_resource, and whatever else must live as long. */
enum { CUMR_BUFFER_RESOURCE = 1, CUMR_BUFFER_OWNER = 2 };

void cumr_lua_open_buffer(cumr_bridge *bridge, lua_State *L, int sentinel);
cumr_buffer *cumr_lua_buffer_at(cumr_bridge *bridge, lua_State *L, int index, const char *name);
cumr_buffer *cumr_lua_self_buffer(cumr_bridge *bridge, lua_State *L);

/* Pushes a Buffer that is closed until it is filled; filling cannot fail. */
cumr_lua_buffer *cumr_lua_new_buffer(cumr_bridge *bridge, lua_State *L);
void cumr_lua_fill_buffer(cumr_bridge *bridge, cumr_lua_buffer *self, cumr_buffer *buffer);

/* Closes the open Buffer at index, and returns the reference that it had. */
cumr_buffer *cumr_lua_take_buffer(cumr_bridge *bridge, lua_State *L, int index);
void cumr_lua_finalize_buffer(cumr_bridge *bridge, lua_State *finalizing, uint32_t slot);

/* Pushes one value that keeps alive all that the Buffer at index does. */
void cumr_lua_push_dependencies(lua_State *L, int index);

/* buffer_data.c */
extern const luaL_Reg cumr_lua_buffer_data_methods[];

/* managed.c */
extern const luaL_Reg cumr_lua_managed_methods[];
int cumr_lua_check_numa_id(lua_State *L, int index);
cumr_location cumr_lua_check_location(cumr_bridge *bridge, lua_State *L, int index,
                                      const char *name);
void cumr_lua_push_location(cumr_bridge *bridge, lua_State *L, cumr_location location); /* or nil */

/* resource.c: a resource's table has a core userdata, which owns a binding. */
typedef struct cumr_binding {
    cumr_hooks hooks;
    cumr_bridge *bridge;
    cumr_resource *mr;  /* watched by the core */
    lua_Integer number; /* its core's slot, and its key in the bridge's tables */
    bool is_open;       /* and referred to */
    bool is_known_to_c; /* so its overrides are up to date */
    int uses;           /* base allocates in progress, for which a close leaves its reference */
    bool owes_reference;
    int callbacks; /* its overrides that C is running now */

    cumr_task task; /* runs the claimed blocks, and unpins; under the bridge's queue_lock */
    atomic_bool is_queued;
    cumr_block *first_claimed, *last_claimed;
} cumr_binding;

/* A core's user values: its table, and a table of the values that its blocks need. */
enum { CUMR_CORE_TABLE = 1, CUMR_CORE_LINKS = 2 };

void cumr_lua_open_core(cumr_bridge *bridge, lua_State *L, int sentinel);

/* Makes the table at index a resource, in two steps. The first can raise, and pushes the core.
 * The second pops it and sets the table's fields; should that raise, the core owns mr already. It
 * consumes the caller's handle if has_handle, and returns false if mr already has a table. */
void cumr_lua_prepare_binding(cumr_bridge *bridge, lua_State *L, int index);
bool cumr_lua_bind(cumr_bridge *bridge, lua_State *L, int index, cumr_resource *mr,
                   bool has_handle);

/* Pops a value into a resource's table, past its metamethods. */
void cumr_lua_set_raw_field(lua_State *L, int index, const char *name);

/* NULL for a value that has no core. */
cumr_binding *cumr_lua_find_binding(cumr_bridge *bridge, lua_State *L, int index);
bool cumr_lua_was_finalized(const cumr_bridge *bridge, lua_State *L, int index);

/* Gives a resource written in Lua its core at first need. A NULL name means self. */
cumr_binding *cumr_lua_binding_at(cumr_bridge *bridge, lua_State *L, int index, const char *name);
cumr_binding *cumr_lua_open_binding_at(cumr_bridge *bridge, lua_State *L, int index,
                                       const char *name);

bool cumr_lua_push_table(cumr_binding *binding, lua_State *L); /* pushes nil if it has none */
void cumr_lua_push_links(cumr_bridge *bridge, lua_State *L, int index);
void cumr_lua_pin(cumr_binding *binding, lua_State *L, int index);
void cumr_lua_unpin(cumr_binding *binding);

/* Asks the classes what is overridden: for the resource at index, or for every resource. */
void cumr_lua_refresh(cumr_bridge *bridge, lua_State *L, int index);
void cumr_lua_refresh_all(cumr_bridge *bridge, lua_State *L);

bool cumr_binding_close(cumr_binding *binding, lua_State *finalizing);
void cumr_binding_end_use(cumr_binding *binding);
bool cumr_lua_close_resources(cumr_bridge *bridge);
void cumr_binding_abandon(cumr_binding *binding);

/* methods.c: MemoryResource's methods. */
extern const luaL_Reg cumr_lua_resource_methods[];
int cumr_lua_base_allocate(lua_State *L);
int cumr_lua_base_deallocate(lua_State *L);
int cumr_lua_base_trim(lua_State *L);
void cumr_lua_adopt(cumr_bridge *bridge, lua_State *L, int resource, int index); /* pushes it */

/* sources.c, pools.c and virtual.c: the built-in classes' init, and their own methods and fields.
 */
extern const luaL_Reg cumr_lua_source_functions[], cumr_lua_pool_functions[],
    cumr_lua_virtual_functions[];
void cumr_lua_add_own_fields(cumr_bridge *bridge, lua_State *L, int index, const cumr_resource *mr);

/* adaptors.c, and a file for each of the others. */
extern const luaL_Reg cumr_lua_adaptor_functions[], cumr_lua_quota_functions[],
    cumr_lua_stats_functions[], cumr_lua_faults_functions[], cumr_lua_trace_functions[];

/* tags.c */
extern const luaL_Reg cumr_lua_tag_functions[];
const char *cumr_lua_optional_tag(lua_State *L, int index);

/* attributes.c */
void cumr_lua_open_attributes(cumr_bridge *bridge, lua_State *L, int sentinel);
void cumr_lua_add_attributes(cumr_bridge *bridge, lua_State *L, int index);

/* overrides.c */
extern const cumr_hook_functions cumr_lua_hook_functions;

/* A close has the resource's table at hand, so it can push the call of the override itself, which
 * saves finding all that again from the core. */
typedef struct cumr_prepared {
    lua_State *L;
    const cumr_block *block; /* NULL if nothing was prepared */
    bool is_overridden;
    uint64_t stream_id;
} cumr_prepared;

/* For the Buffer at index 1, whose resource's table is on top. It may raise. */
cumr_prepared cumr_lua_prepare_release(cumr_bridge *bridge, lua_State *L,
                                       const cumr_lua_buffer *self);

void cumr_binding_run_task(cumr_task *task, cumr_bridge *bridge);

/* anchor.c: keeps what the Buffer at index needs alive until buffer ends, and brings its resource's
 * overrides up to date. The value lives in the links of the resource at holder, or with 0 in the
 * registry. buffer is NULL for the Buffer's own. */
void cumr_lua_anchor(cumr_bridge *bridge, lua_State *L, int index, int holder, cumr_buffer *buffer);

/* Only the second half of that, for a Buffer that C is about to hold. */
void cumr_lua_introduce(cumr_bridge *bridge, lua_State *L, int index);

/* request.c. This is a call of allocate or on_exhausted from C; it records those from Lua. */
typedef struct cumr_request {
    cumr_order order;
    size_t nesting;
} cumr_request;

extern const luaL_Reg cumr_lua_request_functions[];
void cumr_lua_open_requests(cumr_bridge *bridge, lua_State *L, int sentinel);

/* What a class stores in place of an override. The second replaces one, on top, by its override. */
int cumr_lua_call_wrapped(lua_State *L);
void cumr_lua_unwrap(lua_State *L);

/* Neither allocates. The second gives a new buffer the stream of the request that it is made in. */
bool cumr_lua_is_in_override(const cumr_bridge *bridge, lua_State *L);
void cumr_lua_follow_request(cumr_bridge *bridge, lua_State *L, cumr_buffer *buffer);

/* origins.c. The three functions neither raise nor allocate in Lua. */
extern const luaL_Reg cumr_lua_origin_functions[];
void cumr_lua_describe_stack(lua_State *L, char *text, size_t size);
uint32_t cumr_origin_here(cumr_origins *origins, lua_State *L);
void cumr_origin_mark(const cumr_buffer *buffer, uint32_t origin); /* unless its block has one */

/* sim.c */
extern const luaL_Reg cumr_lua_sim_functions[];

/* Generated from lua/cumr/. */
typedef struct {
    const char *name;
    const unsigned char *text;
    size_t size;
} cumr_lua_source;

extern const cumr_lua_source cumr_lua_sources[];

#endif
