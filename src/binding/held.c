/* The slots for the C references that Lua's objects own. */
#include "binding/binding.h"

#include <stdlib.h>

CUMR_SLOW_PATH static void grow(cumr_bridge *bridge, lua_State *L) {
    uint32_t old = bridge->held_capacity, capacity = old + old / 2 + 64;
    cumr_held *held = capacity > old ? realloc(bridge->held, capacity * sizeof *held) : NULL;
    if (!held) cumr_lua_error(L, CUMR_NO_HOST_MEMORY_TEXT);
    for (uint32_t slot = old; slot < capacity; slot++)
        held[slot] = (cumr_held){.next_free = slot + 1 < capacity ? slot + 1 : 0};
    bridge->held = held;
    bridge->held_capacity = capacity;
    bridge->first_free = old;
}

uint32_t cumr_held_take_slot(cumr_bridge *bridge, lua_State *L, cumr_held_kind kind) {
    if (!bridge->first_free) grow(bridge, L);
    uint32_t slot = bridge->first_free;
    bridge->first_free = bridge->held[slot].next_free;
    bridge->held[slot].kind = kind;
    bridge->held[slot].origin =
        CUMR_UNLIKELY(bridge->origins) ? cumr_origin_here(bridge->origins, L) : 0;
    return slot;
}

void cumr_held_free_slot(cumr_bridge *bridge, uint32_t *slot) {
    if (!*slot) return;
    bridge->held[*slot] = (cumr_held){.next_free = bridge->first_free};
    bridge->first_free = *slot;
    *slot = 0;
}
