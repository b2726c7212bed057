/* The module's userdata types, and the slots for the C objects that they own. */
#pragma once

#include "binding/state/tasks.h"
#include "binding/values/arguments.h"
#include "binding/values/tables.h"
#include "core/lifetime/buffer.h"

/* A property gets its object at index 1, and runs as that object's __index. */
typedef struct {
    const char *name;
    void (*push)(cumr_bridge *bridge, lua_State *L);
} cumr_property;

typedef struct cumr_lua_type {
    const char *name, *noun; /* "cumr.Graph", "the graph"; one with a noun is in the module */
    cumr_ref ref;
    const luaL_Reg *metamethods; /* NULL for one that is only closed and collected */
    const luaL_Reg *methods;
    const cumr_property *properties;
    void (*release)(void *object); /* of its C object; it may come back as an override */
} cumr_lua_type;

/* Makes a type's metatable, and pushes the table of its methods. */
void cumr_lua_define_type(cumr_bridge *bridge, lua_State *L, const cumr_lua_type *type);

/* Each userdata begins with this, which is quicker to check than its metatable: the address of its
 * type's entry in the bridge. */
typedef const int *cumr_lua_type_id;

static inline void *cumr_lua_test(const cumr_bridge *bridge, lua_State *L, int index,
                                  cumr_ref type) {
    void *self = lua_touserdata(L, index);
    cumr_lua_type_id id;
    if (!self || lua_rawlen(L, index) < sizeof id) return NULL;
    memcpy(&id, self, sizeof id);
    return id == &bridge->refs[type] ? self : NULL;
}

void *cumr_lua_check_type(const cumr_bridge *bridge, lua_State *L, int index, cumr_ref type,
                          const char *name);

/* Pushes a userdata of that type, zeroed after its id. */
static inline void *cumr_lua_new_object(const cumr_bridge *bridge, lua_State *L, cumr_ref type,
                                        size_t size, int user_values) {
    void *self = memset(lua_newuserdatauv(L, size, user_values), 0, size);
    *(cumr_lua_type_id *)self = &bridge->refs[type];
    cumr_bridge_push(bridge, L, type);
    lua_setmetatable(L, -2);
    return self;
}

/* A userdata's reference to a C object is kept in the bridge, because Lua may never call its __gc.
 */
typedef struct cumr_slot {
    void *object;
    union {
        uint32_t next_free;
        uint32_t origin;
    };
    cumr_ref type; /* 0 while it is free */
} cumr_slot;

/* How a userdata that has a slot begins. Slot 0 is never given out, and has no object. */
typedef struct {
    cumr_lua_type_id type;
    uint32_t slot;
} cumr_lua_owner;

static inline void *cumr_slot_object(const cumr_bridge *bridge, uint32_t slot) {
    CUMR_ASSERT(slot < bridge->slot_count);
    return bridge->slots[slot].object;
}

/* Pushes one that is closed. It has its slot before its object, so that nothing fails afterwards.
 */
void *cumr_lua_new_owner(cumr_bridge *bridge, lua_State *L, cumr_ref type, size_t size,
                         int user_values);
void cumr_slot_take(cumr_bridge *bridge, lua_State *L, cumr_lua_owner *self, cumr_ref type);
void cumr_slot_free(cumr_bridge *bridge, uint32_t *slot);

/* The C object of an open one. Where the first returns NULL, the second raises. */
void *cumr_lua_test_object(const cumr_bridge *bridge, lua_State *L, int index, cumr_ref type);
void *cumr_lua_object_at(const cumr_bridge *bridge, lua_State *L, int index, cumr_ref type,
                         const char *name);
void cumr_lua_push_is_closed(cumr_bridge *bridge, lua_State *L);

/* origins.c. None raises or allocates in Lua. */
void cumr_lua_describe_stack(lua_State *L, char *text, size_t size);
uint32_t cumr_origin_here(struct cumr_origins *origins, lua_State *L);
void cumr_origin_mark(const cumr_buffer *buffer, uint32_t origin); /* unless its block has one */
extern const luaL_Reg cumr_lua_origin_functions[];
