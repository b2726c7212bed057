#include "binding/overrides/promise.h"

#include "core/allocation/allocate.h"
#include "core/allocation/pointers.h"
#include "core/lifetime/release.h"
#include "core/stream/stream_tags.h"

/* It allocates nothing in Lua and raises nothing. After a failure the Buffer is closed. */
CUMR_SLOW_PATH static void keep(cumr_bridge *bridge) {
    cumr_promise *self = bridge->stack.promise;
    cumr_lua_resource *resource = self->call.resource;
    cumr_lua_buffer *object = self->buffer;
    lua_State *L = cumr_bridge_task_coroutine(bridge);
    cumr_buffer *buffer;
    bridge->keep_promise = NULL;
    self->buffer = NULL;
    if (!L ||
        cumr_pointer_to_buffer(resource->mr, &self->served, self->order, &buffer) != CUMR_OK) {
        cumr_slot_free(bridge, &object->owner.slot);
        return;
    }
    self->served.ptr = 0;
    cumr_lua_fill_buffer(bridge, object, buffer);
    cumr_bridge_push(bridge, L, CUMR_REF_PROMISE);
    cumr_bridge_push(bridge, L, CUMR_BUFFER_TYPE);
    lua_setmetatable(L, -2);
    cumr_lua_push_listed_table(resource, L);
    lua_setiuservalue(L, -2, CUMR_BUFFER_RESOURCE);
    lua_pushboolean(L, false);
    cumr_bridge_store(bridge, L, CUMR_REF_PROMISE);
    lua_pop(L, 1);
}

CUMR_SLOW_PATH cumr_status cumr_promise_end(cumr_promise *self) {
    cumr_status status = CUMR_OK;
    if (self->buffer) keep(self->call.resource->bridge);
    if (!self->served.ptr) return CUMR_OK;
    cumr_pointer_release(self->call.resource->mr, self->served.held, self->served.ptr, NULL,
                         &status);
    cumr_report_release(status);
    return CUMR_NO_HOST_MEMORY();
}

static bool is_callers_request(const cumr_promise *self, lua_State *L) {
    const cumr_request *asked = self->asked;
    return !self->served.ptr && self->nesting == self->call.resource->bridge->stack.nesting &&
           cumr_shortcut_is_for(&self->call, L, 3) &&
           cumr_shortcut_has_integer(L, 2, asked->size) && cumr_tag_for(self->order) == asked->tag;
}

CUMR_WARM_PATH int cumr_shortcut_allocate(cumr_bridge *bridge, lua_State *L) {
    cumr_promise *self = bridge->stack.promise;
    if (!is_callers_request(self, L)) return 0;
    cumr_collector_pace(bridge, L);
    cumr_lua_buffer *object = lua_newuserdatauv(L, sizeof *object, CUMR_BUFFER_OWNER);
    *object = (cumr_lua_buffer){{&bridge->refs[CUMR_BUFFER_TYPE], 0}, .size = self->asked->size};
    cumr_bridge_push(bridge, L, CUMR_CLOSED_BUFFER_TYPE);
    lua_setmetatable(L, -2);
    cumr_slot_take(bridge, L, &object->owner, CUMR_BUFFER_TYPE);

    cumr_request request = *self->asked;
    request.capture = cumr_shortcut_capture(&self->call);
    bridge->allocating = L;
    cumr_status status = cumr_allocate_base_pointer(self->call.resource->mr, &request);
    bridge->allocating = NULL;
    if (CUMR_UNLIKELY(status != CUMR_OK)) {
        cumr_slot_free(bridge, &object->owner.slot);
        return cumr_lua_fail_allocation(bridge, L, status);
    }
    bridge->last_allocation.status = CUMR_OK;
    self->served = request;
    self->buffer = object;
    bridge->keep_promise = keep;
    lua_pushvalue(L, -1);
    cumr_bridge_store(bridge, L, CUMR_REF_PROMISE); /* the script may drop it */
    return 1;
}
