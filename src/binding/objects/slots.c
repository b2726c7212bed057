/* The slots for the C references that Lua's objects own. */
#include "binding/objects/userdata.h"

CUMR_SLOW_PATH static void grow(cumr_bridge *bridge, lua_State *L) {
    uint32_t old = bridge->slot_count, capacity = old + old / 2 + 64;
    cumr_slot *slots = capacity > old ? realloc(bridge->slots, capacity * sizeof *slots) : NULL;
    if (!slots) cumr_lua_error(L, CUMR_NO_HOST_MEMORY_TEXT);
    for (uint32_t slot = old; slot < capacity; slot++)
        slots[slot] = (cumr_slot){.next_free = slot + 1 < capacity ? slot + 1 : 0};
    bridge->slots = slots;
    bridge->slot_count = capacity;
    bridge->first_free = old ? old : 1;
}

void *cumr_lua_new_owner(cumr_bridge *bridge, lua_State *L, cumr_ref type, size_t size,
                         int user_values) {
    if (CUMR_UNLIKELY(!bridge->slots)) grow(bridge, L); /* a finalizer would look at slot 0 */
    cumr_collector_pace(bridge, L);
    cumr_lua_owner *self = cumr_lua_new_object(bridge, L, type, size, user_values);
    cumr_slot_take(bridge, L, self, type);
    return self;
}

void cumr_slot_take(cumr_bridge *bridge, lua_State *L, cumr_lua_owner *self, cumr_ref type) {
    if (!bridge->first_free) grow(bridge, L);
    self->slot = bridge->first_free;
    cumr_slot *slot = &bridge->slots[self->slot];
    CUMR_ASSERT(self->slot < bridge->slot_count && !slot->object && !slot->type);
    bridge->first_free = slot->next_free;
    slot->type = type;
    slot->origin = CUMR_UNLIKELY(bridge->origins) ? cumr_origin_here(bridge->origins, L) : 0;
}

void cumr_slot_free(cumr_bridge *bridge, uint32_t *slot) {
    if (!*slot) return;
    CUMR_ASSERT(*slot < bridge->slot_count && bridge->slots[*slot].type);
    bridge->slots[*slot] = (cumr_slot){.next_free = bridge->first_free};
    bridge->first_free = *slot;
    *slot = 0;
}

void *cumr_lua_test_object(const cumr_bridge *bridge, lua_State *L, int index, cumr_ref type) {
    const cumr_lua_owner *self = cumr_lua_test(bridge, L, index, type);
    return self ? cumr_slot_object(bridge, self->slot) : NULL;
}

void *cumr_lua_object_at(const cumr_bridge *bridge, lua_State *L, int index, cumr_ref type,
                         const char *name) {
    const cumr_lua_owner *self = cumr_lua_check_type(bridge, L, index, type, name);
    void *object = cumr_slot_object(bridge, self->slot);
    if (!object) cumr_lua_error(L, "%s is closed", name ? name : bridge->types[type]->noun);
    return object;
}

void cumr_lua_push_is_closed(cumr_bridge *bridge, lua_State *L) {
    lua_pushboolean(L, !cumr_slot_object(bridge, ((cumr_lua_owner *)lua_touserdata(L, 1))->slot));
}
