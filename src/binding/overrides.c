/* The core's hooks: they run a script's allocate, deallocate, on_exhausted and trim for C. */
#include "binding/binding.h"

#include "adaptors/adaptor.h"
#include "core/release.h"

#include <stdlib.h>
#include <string.h>

enum { CALL = 1, SELF, FIRST_RESULT };

typedef struct {
    cumr_binding *binding;
    const cumr_order *order;
    size_t size;
    uintptr_t ptr;
    int attempt;
    cumr_block *claimed; /* until its release has begun */
    cumr_release release;

    bool is_overridden;
    bool retry;
    cumr_request *request;
    cumr_buffer *buffer;
    cumr_status refusal;
    cumr_stream *lent;
    cumr_loan loan;
} callback;

/* Pushes the resource's table, then the method and the table again as its self. */
static bool push_method(lua_State *L, callback *call, cumr_ref name, lua_CFunction base) {
    if (!cumr_lua_push_table(call->binding, L)) return false;
    cumr_bridge_push(call->binding->bridge, L, name);
    bool is_nil = lua_gettable(L, SELF) == LUA_TNIL;
    lua_CFunction function = lua_tocfunction(L, -1);
    call->is_overridden = base ? function != base : !is_nil;
    if (function == cumr_lua_call_wrapped) cumr_lua_unwrap(L);
    lua_pushvalue(L, SELF);
    return call->is_overridden;
}

/* A host's handle is good while the callback lasts, and only so long. */
static const cumr_stream *push_stream(lua_State *L, callback *call) {
    cumr_stream *stream = cumr_lua_push_order(call->binding->bridge, L, call->order);
    if (!cumr_order_is_bare(call->order)) return stream;
    call->lent = cumr_stream_retain(stream);
    cumr_loan_begin(&call->loan, stream);
    return stream;
}

static cumr_status run(callback *call, const char *what, lua_CFunction function) {
    cumr_binding *binding = call->binding;
    cumr_bridge *bridge = binding->bridge;
    size_t stream_uses = bridge->stream_uses;
    binding->callbacks++;
    bridge->overrides_running++;
    cumr_status status = cumr_bridge_call(bridge, what, function, call);
    bridge->overrides_running--;
    binding->callbacks--;
    if (call->lent) {
        /* A Buffer that stays with the script may be released when the handle has lapsed. */
        if (bridge->stream_uses - stream_uses > (call->buffer != NULL))
            cumr_stream_mark(call->lent);
        cumr_loan_end(&call->loan);
        cumr_stream_release(call->lent);
    }
    if (CUMR_UNLIKELY(status != CUMR_OK) && call->buffer) {
        cumr_buffer_drop_after(call->buffer, status);
        call->buffer = NULL;
    }
    return status;
}

static cumr_status run_request(callback *call, const char *what, lua_CFunction function) {
    cumr_bridge *bridge = call->binding->bridge;
    const cumr_request *outer = bridge->request;
    cumr_request request = {*call->order, bridge->nesting + 1};
    bridge->request = call->request = &request;
    cumr_status status = run(call, what, function);
    bridge->request = outer;
    call->request = NULL;
    return status;
}

static void push_request_stream(lua_State *L, callback *call) {
    push_stream(L, call);
    if (call->lent) call->request->order = cumr_order_of_stream(call->lent);
}

static void take_result(lua_State *L, callback *call, int index) {
    cumr_bridge *bridge = call->binding->bridge;
    cumr_lua_anchor(bridge, L, index, SELF, NULL);
    cumr_lua_buffer_at(bridge, L, index,
                       call->attempt ? "the Buffer that on_exhausted returned"
                                     : "the Buffer that allocate returned");
    call->buffer = cumr_lua_take_buffer(bridge, L, index);
    cumr_buffer_note_served(call->buffer, call->order);
}

static int call_allocate(lua_State *L) {
    callback *call = lua_touserdata(L, CALL);
    if (!push_method(L, call, CUMR_REF_ALLOCATE, cumr_lua_base_allocate)) return 0;
    lua_pushinteger(L, (lua_Integer)call->size);
    push_request_stream(L, call);
    cumr_saved_error *last_allocation = &call->binding->bridge->last_allocation;
    last_allocation->status = CUMR_OK;
    lua_call(L, 3, 3);
    if (cumr_lua_test(call->binding->bridge, L, FIRST_RESULT, CUMR_REF_BUFFER_TYPE)) {
        take_result(L, call, FIRST_RESULT);
        return 0;
    }
    if (lua_isnil(L, FIRST_RESULT) && lua_isnil(L, FIRST_RESULT + 1))
        call->refusal = cumr_error_restore(last_allocation);
    if (call->refusal != CUMR_OK) return 0;
    if (lua_toboolean(L, FIRST_RESULT) || lua_isnil(L, FIRST_RESULT + 1))
        cumr_lua_type_error(L, FIRST_RESULT, "what allocate returns",
                            "a cumr.Buffer, or nil and a message");
    const char *code = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "";
    const char *message = luaL_tolstring(L, FIRST_RESULT + 1, NULL);
    call->refusal = cumr_set_error(strcmp(code, "out_of_memory") == 0 ? CUMR_ERROR_OUT_OF_MEMORY
                                                                      : CUMR_ERROR_REFUSED,
                                   "%s", message);
    return 0;
}

static cumr_status allocate(cumr_hooks *hooks, size_t size, const cumr_order *order,
                            cumr_buffer **buffer) {
    cumr_binding *binding = (cumr_binding *)hooks;
    cumr_admission admission = cumr_bridge_enter(binding->bridge);
    if (CUMR_UNLIKELY(admission == CUMR_CLOSED || admission == CUMR_CLOSING))
        return CUMR_FAIL(CUMR_ERROR_STATE_CLOSED,
                         "this resource allocates through a Lua state that is closed");
    if (CUMR_UNLIKELY(admission == CUMR_WRONG_THREAD))
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "this resource allocates through a Lua state that belongs to another "
                         "thread; give it lock hooks with cumr_lua_set_hooks");
    callback call = {.binding = binding, .order = order, .size = size};
    cumr_status status = run_request(&call, "allocate", call_allocate);
    cumr_bridge_leave(binding->bridge);
    *buffer = call.buffer;
    return status != CUMR_OK ? status : call.refusal;
}

static void begin_release(callback *call) {
    if (call->claimed) cumr_release_begin(&call->release, call->binding->mr, call->claimed);
    call->claimed = NULL;
}

/* The block stays claimed while its order is read, so that no finalizer can end it. */
CUMR_WARM_PATH static int call_deallocate(lua_State *L) {
    callback *call = lua_touserdata(L, CALL);
    if (!push_method(L, call, CUMR_REF_DEALLOCATE, cumr_lua_base_deallocate)) return 0;
    lua_pushinteger(L, (lua_Integer)call->ptr);
    lua_pushinteger(L, (lua_Integer)call->size);
    uint64_t stream_id = cumr_stream_id(push_stream(L, call));
    begin_release(call);
    lua_call(L, 4, 0);
    if (cumr_release_has_block(&call->release))
        cumr_lua_keep_stream_usable(call->binding->bridge, L, stream_id);
    return 0;
}

cumr_prepared cumr_lua_prepare_release(cumr_bridge *bridge, lua_State *L,
                                       const cumr_lua_buffer *self) {
    cumr_prepared none = {0}, prepared = {.L = L};
    const cumr_binding *binding = cumr_lua_find_binding(bridge, L, lua_gettop(L));
    const cumr_buffer *buffer = cumr_held_object(bridge, self->slot);
    /* With a hand-made metatable the lookup can raise, and the block must be released even so. */
    if (!binding || buffer->resource != binding->mr || buffer->references != 1 ||
        binding->hooks.overrides == CUMR_OVERRIDES_ALL)
        return none;
    cumr_bridge_push(bridge, L, CUMR_REF_DEALLOCATE);
    lua_gettable(L, -2);
    lua_CFunction function = lua_tocfunction(L, -1);
    prepared.is_overridden = function != cumr_lua_base_deallocate;
    if (function == cumr_lua_call_wrapped) cumr_lua_unwrap(L);
    if (cumr_held_object(bridge, self->slot) != buffer) return none;
    if (prepared.is_overridden) {
        lua_pushvalue(L, -2);
        lua_pushinteger(L, (lua_Integer)buffer->ptr);
        lua_pushinteger(L, (lua_Integer)buffer->size);
        if (!buffer->order.stream || !cumr_lua_push_open_stream(bridge, L, buffer->order.stream))
            return none;
        prepared.stream_id = buffer->order.stream->id;
    }
    prepared.block = buffer->block;
    return prepared;
}

static cumr_status call_prepared(callback *call, const cumr_prepared *prepared) {
    cumr_binding *binding = call->binding;
    cumr_bridge *bridge = binding->bridge;
    call->is_overridden = prepared->is_overridden;
    if (!prepared->is_overridden) return CUMR_OK;
    begin_release(call);
    binding->callbacks++;
    bridge->overrides_running++;
    cumr_status status = cumr_bridge_call_pushed(bridge, "deallocate", prepared->L, 4);
    bridge->overrides_running--;
    binding->callbacks--;
    if (status == CUMR_OK && cumr_release_has_block(&call->release))
        cumr_lua_keep_stream_usable(bridge, prepared->L, prepared->stream_id);
    return status;
}

/* Inside the state. */
static cumr_status release_now(cumr_binding *binding, cumr_block *block) {
    callback call = {.binding = binding,
                     .order = &block->order,
                     .size = block->size,
                     .ptr = block->ptr,
                     .claimed = block};
    const cumr_prepared *prepared = binding->bridge->prepared;
    binding->bridge->prepared = NULL;
    cumr_status status = prepared && prepared->block == block
                             ? call_prepared(&call, prepared)
                             : run(&call, "deallocate", call_deallocate);
    begin_release(&call);
    if (status == CUMR_OK && !call.is_overridden)
        status = cumr_release_kept(binding->mr, call.ptr, call.size, NULL);
    cumr_saved_error error;
    if (CUMR_UNLIKELY(status != CUMR_OK)) cumr_error_save(&error, status);
    cumr_release_end(&call.release, status != CUMR_OK);
    return status == CUMR_OK ? CUMR_OK : cumr_error_restore(&error);
}

void cumr_binding_run_task(cumr_task *task, cumr_bridge *bridge) {
    cumr_binding *binding = CUMR_CONTAINER_OF(task, cumr_binding, task);
    cumr_resource *mr = binding->mr;
    pthread_mutex_lock(&bridge->queue_lock);
    cumr_block *next = binding->first_claimed;
    binding->first_claimed = NULL;
    binding->is_queued = false;
    pthread_mutex_unlock(&bridge->queue_lock);
    while (next) {
        cumr_block *block = next;
        next = block->next_claimed;
        bridge->pending_bytes -= block->size;
        cumr_bridge_report(bridge, bridge->is_open ? release_now(binding, block)
                                                   : cumr_release_alone(mr, block));
        cumr_resource_unref(mr);
    }
    if (!binding->is_queued) cumr_lua_unpin(binding);
    cumr_resource_unwatch(mr);
}

/* Queues the binding's task, with a block for it or none. False if the state is gone. */
static bool queue(cumr_binding *binding, cumr_block *block) {
    cumr_bridge *bridge = binding->bridge;
    pthread_mutex_lock(&bridge->queue_lock);
    bool is_open = bridge->is_open;
    if (is_open && block) {
        block->next_claimed = NULL;
        *(binding->first_claimed ? &binding->last_claimed->next_claimed : &binding->first_claimed) =
            block;
        binding->last_claimed = block;
        bridge->pending_bytes += block->size;
        cumr_resource_ref(binding->mr);
    }
    if (is_open && !binding->is_queued) {
        binding->is_queued = true;
        cumr_resource_watch(binding->mr);
        cumr_bridge_append(bridge, &binding->task);
    }
    pthread_mutex_unlock(&bridge->queue_lock);
    return is_open;
}

CUMR_SLOW_PATH static cumr_status release_later(cumr_binding *binding, cumr_block *block,
                                                bool wake) {
    const cumr_lua_hooks *host = &binding->bridge->hooks;
    cumr_order_outlive(&block->order);
    if (!queue(binding, block)) return cumr_release_alone(binding->mr, block);
    if (wake && host->wake) host->wake(host->user, binding->bridge->pending_bytes);
    return CUMR_OK;
}

CUMR_WARM_PATH static cumr_status deallocate(cumr_hooks *hooks, cumr_block *block) {
    cumr_binding *binding = (cumr_binding *)hooks;
    cumr_bridge *bridge = binding->bridge;
    cumr_admission admission = cumr_bridge_enter(bridge);
    if (admission == CUMR_CLOSED) return cumr_release_alone(binding->mr, block);
    if (admission != CUMR_ENTERED) return release_later(binding, block, true);
    cumr_status status =
        CUMR_UNLIKELY(bridge->finalizing) && cumr_lua_is_in_override(bridge, bridge->finalizing)
            ? release_later(binding, block, false)
            : release_now(binding, block);
    cumr_bridge_leave(bridge);
    return status;
}

static bool reclaim(cumr_hooks *hooks) {
    cumr_bridge *bridge = ((cumr_binding *)hooks)->bridge;
    if (!bridge->open_buffers && !bridge->first_task && cumr_thread_state.script != bridge)
        return false;
    if (cumr_bridge_enter(bridge) != CUMR_ENTERED) return false;
    /* Had the memory itself run out, its source would have collected in full already. */
    bool has_released = cumr_adaptor_is_quota(((cumr_binding *)hooks)->mr)
                            ? cumr_collector_collect_sparingly(bridge, bridge->lane)
                            : cumr_collector_collect(bridge, bridge->lane);
    cumr_bridge_leave(bridge);
    return has_released;
}

static int call_on_exhausted(lua_State *L) {
    callback *call = lua_touserdata(L, CALL);
    cumr_bridge *bridge = call->binding->bridge;
    if (!push_method(L, call, CUMR_REF_ON_EXHAUSTED, NULL)) return 0;
    lua_pushinteger(L, (lua_Integer)call->size);
    push_request_stream(L, call);
    lua_pushinteger(L, call->attempt);
    lua_call(L, 4, 1);
    if (cumr_lua_test(bridge, L, FIRST_RESULT, CUMR_REF_BUFFER_TYPE)) {
        cumr_lua_adopt(bridge, L, SELF, FIRST_RESULT);
        take_result(L, call, lua_gettop(L));
    } else if (lua_isnil(L, FIRST_RESULT) || lua_isboolean(L, FIRST_RESULT)) {
        call->retry = lua_toboolean(L, FIRST_RESULT);
    } else {
        cumr_lua_type_error(L, FIRST_RESULT, "what on_exhausted returns",
                            "true, a cumr.Buffer or nothing");
    }
    return 0;
}

static cumr_status on_exhausted(cumr_hooks *hooks, size_t size, const cumr_order *order,
                                int attempt, bool *retry, cumr_buffer **buffer) {
    cumr_binding *binding = (cumr_binding *)hooks;
    if (cumr_bridge_enter(binding->bridge) != CUMR_ENTERED) return CUMR_OK;
    callback call = {.binding = binding, .order = order, .size = size, .attempt = attempt};
    cumr_status status = run_request(&call, "on_exhausted", call_on_exhausted);
    cumr_bridge_leave(binding->bridge);
    *retry = call.retry;
    *buffer = call.buffer;
    return status;
}

static int call_trim(lua_State *L) {
    callback *call = lua_touserdata(L, CALL);
    if (!push_method(L, call, CUMR_REF_TRIM, cumr_lua_base_trim)) return 0;
    lua_pushinteger(L, (lua_Integer)(call->size < CUMR_MAX_SIZE ? call->size : CUMR_MAX_SIZE));
    lua_call(L, 2, 0);
    return 0;
}

static cumr_status trim(cumr_hooks *hooks, size_t keep_bytes, bool *has_run) {
    cumr_binding *binding = (cumr_binding *)hooks;
    if (cumr_bridge_enter(binding->bridge) != CUMR_ENTERED) return CUMR_OK;
    callback call = {.binding = binding, .size = keep_bytes};
    cumr_status status = run(&call, "trim", call_trim);
    cumr_bridge_leave(binding->bridge);
    *has_run = call.is_overridden;
    return status;
}

static bool describe_caller(cumr_hooks *hooks, char *text, size_t size) {
    const cumr_bridge *bridge = ((cumr_binding *)hooks)->bridge;
    if (bridge->allocating) cumr_lua_describe_stack(bridge->allocating, text, size);
    return bridge->allocating && !bridge->nesting;
}

static void unheld(cumr_hooks *hooks) {
    cumr_binding *binding = (cumr_binding *)hooks;
    cumr_bridge *bridge = binding->bridge;
    if (cumr_bridge_is_inside(bridge) && !bridge->first_task) {
        cumr_lua_unpin(binding);
        return;
    }
    queue(binding, NULL);
    /* A resource that a reload replaced has lost its last block, and should not wait for a call. */
    if (bridge->is_owned && !cumr_bridge_is_inside(bridge) &&
        cumr_bridge_enter(bridge) == CUMR_ENTERED)
        cumr_bridge_leave(bridge);
}

static void dispose(cumr_hooks *hooks) {
    cumr_bridge_release(((cumr_binding *)hooks)->bridge);
    free(hooks);
}

const cumr_hook_functions cumr_lua_hook_functions = {.allocate = allocate,
                                                     .deallocate = deallocate,
                                                     .reclaim = reclaim,
                                                     .on_exhausted = on_exhausted,
                                                     .trim = trim,
                                                     .describe_caller = describe_caller,
                                                     .unheld = unheld,
                                                     .dispose = dispose};
