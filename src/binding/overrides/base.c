/* The methods that every resource inherits. Which memory they reach is the C side's business. */
#include "binding/objects/buffer.h"
#include "binding/objects/resource.h"
#include "binding/objects/stream.h"
#include "binding/overrides/callback.h"
#include "binding/overrides/overrides.h"
#include "binding/overrides/shortcut.h"
#include "binding/state/limits.h"
#include "core/allocation/allocate.h"
#include "core/allocation/handover.h"
#include "core/allocation/neighbours.h"
#include "core/allocation/pointers.h"
#include "core/allocation/raw_release.h"
#include "core/allocation/trim.h"
#include "core/lifetime/release.h"
#include "resources/pool/interface.h"

static int push_failure(const cumr_bridge *bridge, lua_State *L) {
    cumr_status status = bridge->last_allocation.status;
    lua_pushnil(L);
    lua_pushstring(L, bridge->last_allocation.text);
    lua_pushstring(L, cumr_status_name(status));
    return 3;
}

CUMR_SLOW_PATH int cumr_lua_fail_allocation(cumr_bridge *bridge, lua_State *L, cumr_status status) {
    bridge->last_allocation.status = CUMR_OK;
    if (status != CUMR_ERROR_OUT_OF_MEMORY && status != CUMR_ERROR_REFUSED)
        cumr_lua_raise(bridge, L, status);
    cumr_error_save(&bridge->last_allocation, status);
    if (bridge->limits) cumr_budget_charge_failure(&bridge->limits->budget);
    return push_failure(bridge, L);
}

CUMR_WARM_PATH CUMR_NOT_INLINE static int allocate_buffer(cumr_bridge *bridge, lua_State *L) {
    if (lua_gettop(L) != 3) lua_settop(L, 3);
    cumr_lua_buffer *result = cumr_lua_new_buffer(bridge, L);
    cumr_lua_resource *resource = cumr_lua_resource_at(bridge, L, 1, NULL);
    size_t size = cumr_lua_check_count(L, 2, "size");
    cumr_order order = cumr_order_default(resource->mr->context);
    cumr_lua_stream *stream = cumr_lua_use_stream(bridge, L, 3, &order);

    cumr_buffer *buffer;
    cumr_lua_caller caller = cumr_lua_begin(bridge, NULL);
    /* on_exhausted, or an upstream's override, may close the resource or the stream. One that is
     * closed already lives only as long as some callback, which may be another thread's. */
    if (CUMR_UNLIKELY(!resource->is_open && !resource->owes_reference)) {
        cumr_resource_ref(resource->mr);
        resource->owes_reference = true;
    }
    resource->uses++;
    bridge->allocating = L;
    cumr_wait wait = cumr_wait_begin();
    wait.is_nested = bridge->stack.nesting;
    cumr_status status;
    do status = cumr_allocate_buffer(resource->mr, size, &order, true, &buffer);
    while (CUMR_UNLIKELY(status != CUMR_OK) &&
           cumr_allocate_again(&wait, status, resource->mr, size, &order));
    if (status == CUMR_OK) cumr_lua_fill_buffer(bridge, result, buffer);
    cumr_lua_end_stream_use(bridge, stream);
    cumr_lua_end_resource_use(resource);
    cumr_lua_end(bridge, caller);

    bridge->last_allocation.status = CUMR_OK;
    if (status == CUMR_OK) {
        cumr_lua_return_buffer(L, 1);
        cumr_lua_poll_if_needed(bridge, L);
        return 1;
    }
    cumr_slot_free(bridge, &result->owner.slot);
    cumr_lua_poll_if_needed(bridge, L);
    return cumr_lua_fail_allocation(bridge, L, status);
}

int cumr_lua_base_allocate(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_as_it_is(L);
    int results = bridge && bridge->stack.promise ? cumr_shortcut_allocate(bridge, L) : 0;
    return results ? results : allocate_buffer(cumr_lua_begin_function(bridge, L), L);
}

/* It works on a closed resource too, whose blocks are still released through it. */
CUMR_WARM_PATH CUMR_NOT_INLINE static int deallocate_block(cumr_bridge *bridge, lua_State *L) {
    cumr_raw_release_settle();
    const cumr_lua_resource *resource = cumr_lua_any_resource_at(bridge, L, 1, NULL);
    cumr_resource *mr = resource->mr;
    uintptr_t ptr = cumr_lua_check_count(L, 2, "ptr");
    size_t size = cumr_lua_check_count(L, 3, "size");
    cumr_order order;
    bool has_order = cumr_lua_optional_order(bridge, L, 4, &order);
    bool needs_reference = !resource->callbacks || bridge->parked; /* else a caller keeps it */
    if (needs_reference && !cumr_resource_try_ref(mr)) cumr_lua_error(L, "the resource is closed");
    cumr_lua_caller caller = cumr_lua_begin(bridge, NULL);
    cumr_status status = cumr_release_kept(mr, ptr, size, has_order ? &order : NULL);
    /* A C caller's pointer has to be in the ledger for the error to say that it is in use. */
    if (CUMR_UNLIKELY(status == CUMR_ERROR_INVALID_ARGUMENT) && mr->reaches_headers &&
        cumr_pointer_enter(mr, ptr) == CUMR_OK)
        status = cumr_release_kept(mr, ptr, size, has_order ? &order : NULL);
    if (needs_reference) cumr_resource_unref(mr);
    cumr_lua_finish(bridge, L, caller, status);
    return 0;
}

int cumr_lua_base_deallocate(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_as_it_is(L);
    if (bridge && bridge->stack.releasing && cumr_shortcut_deallocate(bridge, L)) return 0;
    return deallocate_block(cumr_lua_begin_function(bridge, L), L);
}

void cumr_lua_adopt(cumr_bridge *bridge, lua_State *L, int table, int index) {
    cumr_resource *mr = cumr_lua_resource_at(bridge, L, table, NULL)->mr;
    if (cumr_lua_buffer_at(bridge, L, index, "buffer")->resource == mr) {
        lua_pushvalue(L, index);
        return;
    }
    cumr_lua_buffer *result = cumr_lua_new_buffer(bridge, L);
    cumr_lua_keep_alive(bridge, L, index, table, NULL);
    mr = cumr_lua_resource_at(bridge, L, table, NULL)->mr;
    cumr_buffer *inner = cumr_lua_buffer_at(bridge, L, index, "buffer"), *buffer;
    cumr_lua_check(bridge, L, cumr_buffer_adopt(mr, inner, &buffer));
    cumr_lua_take_buffer(bridge, L, index);
    if (buffer != inner) cumr_lua_inherit_stream(bridge, L, buffer);
    cumr_lua_fill_buffer(bridge, result, buffer);
    cumr_lua_return_buffer(L, table);
}

/* A failed allocation passes through, so that self:adopt(other:allocate(n)) needs no test. */
static int resource_adopt(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_resource_at(bridge, L, 1, NULL);
    if (lua_isnil(L, 2) && lua_type(L, 3) == LUA_TSTRING) return lua_gettop(L) - 1;
    if (lua_isnil(L, 2) && bridge->last_allocation.status != CUMR_OK)
        return push_failure(bridge, L);
    cumr_lua_adopt(bridge, L, 1, 2);
    return 1;
}

int cumr_lua_base_trim(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_resource *mr = cumr_lua_resource_at(bridge, L, 1, NULL)->mr;
    size_t keep_bytes = lua_isnoneornil(L, 2) ? 0 : cumr_lua_check_size(L, 2, "keep");
    cumr_resource_ref(mr);
    cumr_lua_caller caller = cumr_lua_begin(bridge, NULL);
    cumr_status status = cumr_resource_trim_itself(mr, keep_bytes);
    cumr_resource_unref(mr);
    cumr_lua_finish(bridge, L, caller, status);
    return 0;
}

static int resource_close(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    if (!bridge || cumr_lua_was_finalized(bridge, L, 1)) return 0;
    cumr_lua_poll_if_needed(bridge, L);
    cumr_lua_any_resource_at(bridge, L, 1, NULL);
    cumr_lua_set_raw_flag(L, 1, "is_closed", true);
    cumr_lua_resource *resource = cumr_lua_find_resource(bridge, L, 1);
    if (resource && cumr_pool_facts_of(resource->mr)) {
        lua_pushnil(L);
        cumr_lua_set_raw_field(L, 1, "handle");
        resource = cumr_lua_find_resource(bridge, L, 1);
    }
    if (resource) cumr_lua_close_resource(resource, NULL);
    cumr_lua_poll_if_needed(bridge, L);
    return 0;
}

const luaL_Reg cumr_lua_resource_methods[] = {{"allocate", cumr_lua_base_allocate},
                                              {"deallocate", cumr_lua_base_deallocate},
                                              {"adopt", resource_adopt},
                                              {"trim", cumr_lua_base_trim},
                                              {"set_timer", cumr_lua_set_timer},
                                              {"close", resource_close},
                                              {NULL, NULL}};
