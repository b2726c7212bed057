/* A block's way through a script's deallocate: now, or from the queue when it is safe. */
#include "core/lifetime/release.h"
#include "binding/objects/buffer.h"
#include "binding/overrides/callback.h"
#include "binding/overrides/shortcut.h"
#include "core/allocation/raw_release.h"

typedef struct {
    cumr_callback call;
    cumr_block *claimed; /* until its release has begun */
    cumr_release release;
} release;

/* A close has the resource's table at hand, so it can push the call of the override itself, which
 * saves finding all that again from the core. */
typedef struct cumr_prepared {
    lua_State *L;            /* NULL if deallocate is not overridden */
    const cumr_block *block; /* NULL if nothing was prepared */
    uint64_t stream_id;
} cumr_prepared;

static void begin_release(release *self) {
    if (self->claimed) cumr_release_begin(&self->release, self->call.resource->mr, self->claimed);
    self->claimed = NULL;
}

/* The block stays claimed while its order is read, so that no finalizer can end it. */
CUMR_WARM_PATH static int call_deallocate(lua_State *L) {
    release *self = lua_touserdata(L, CUMR_CALLBACK);
    if (!cumr_callback_push_method(&self->call, L, CUMR_REF_DEALLOCATE, cumr_lua_base_deallocate))
        return 0;
    lua_pushinteger(L, (lua_Integer)self->claimed->ptr);
    lua_pushinteger(L, (lua_Integer)self->call.size);
    const cumr_stream *stream = cumr_callback_push_stream(&self->call, L);
    uint64_t stream_id = stream ? stream->id : 0;
    begin_release(self);
    lua_call(L, 4, 0);
    if (cumr_release_has_block(&self->release))
        cumr_lua_keep_stream_usable(self->call.resource->bridge, L, stream_id);
    return 0;
}

/* Inside the state. prepared is for this block, or NULL. */
static cumr_status release_now(cumr_lua_resource *resource, cumr_block *block,
                               const cumr_prepared *prepared) {
    cumr_bridge *bridge = resource->bridge;
    CUMR_ASSERT(cumr_block_state_of(block) == CUMR_BLOCK_CLAIMED);
    release self = {{resource, &block->order, .size = block->size}, .claimed = block};
    uintptr_t ptr = block->ptr;
    cumr_status status = CUMR_OK;
    if (!prepared) {
        status = cumr_callback_run(&self.call, "deallocate", call_deallocate, NULL);
    } else if (prepared->L) {
        self.call.is_overridden = true;
        begin_release(&self);
        status = cumr_callback_run(&self.call, "deallocate", NULL, prepared->L);
        if (status == CUMR_OK && cumr_release_has_block(&self.release))
            cumr_lua_keep_stream_usable(bridge, prepared->L, prepared->stream_id);
    }
    begin_release(&self);
    if (status == CUMR_OK && !self.call.is_overridden)
        status = cumr_release_kept(resource->mr, ptr, self.call.size, NULL);
    cumr_saved_error error;
    if (CUMR_UNLIKELY(status != CUMR_OK)) cumr_error_save(&error, status);
    cumr_release_end(&self.release, status != CUMR_OK);
    return status == CUMR_OK ? CUMR_OK : cumr_error_restore(&error);
}

static void run_task(cumr_task *task, cumr_bridge *bridge) {
    cumr_lua_resource *resource = CUMR_CONTAINER_OF(task, cumr_lua_resource, task);
    cumr_resource *mr = resource->mr;
    pthread_mutex_lock(&bridge->queue_lock);
    CUMR_ASSERT(resource->is_queued);
    cumr_block *next = resource->first_claimed;
    resource->first_claimed = NULL;
    resource->is_queued = false;
    pthread_mutex_unlock(&bridge->queue_lock);
    while (next) {
        cumr_block *block = next;
        next = block->next_claimed;
        CUMR_ASSERT(bridge->pending_bytes >= block->size);
        bridge->pending_bytes -= block->size;
        cumr_bridge_report(bridge, bridge->is_open ? release_now(resource, block, NULL)
                                                   : cumr_release_alone(mr, block));
        cumr_resource_unref(mr);
    }
    if (!resource->is_queued) cumr_lua_make_weak(resource);
    cumr_resource_unwatch(mr);
}

bool cumr_lua_queue_release(cumr_lua_resource *resource, cumr_block *block) {
    cumr_bridge *bridge = resource->bridge;
    pthread_mutex_lock(&bridge->queue_lock);
    bool is_open = bridge->is_open;
    if (is_open && block) {
        CUMR_ASSERT(!resource->first_claimed ||
                    (resource->is_queued && !resource->last_claimed->next_claimed));
        block->next_claimed = NULL;
        *(resource->first_claimed ? &resource->last_claimed->next_claimed
                                  : &resource->first_claimed) = block;
        resource->last_claimed = block;
        bridge->pending_bytes += block->size;
        cumr_resource_ref(resource->mr);
    }
    if (is_open && !resource->is_queued) {
        resource->is_queued = true;
        resource->task.run = run_task;
        cumr_resource_watch(resource->mr);
        cumr_bridge_append(bridge, &resource->task);
    }
    pthread_mutex_unlock(&bridge->queue_lock);
    return is_open;
}

CUMR_SLOW_PATH static cumr_status release_later(cumr_lua_resource *resource, cumr_block *block,
                                                bool wake) {
    const cumr_lua_hooks *host = &resource->bridge->hooks;
    cumr_order_outlive(&block->order);
    if (!cumr_lua_queue_release(resource, block)) return cumr_release_alone(resource->mr, block);
    if (wake && host->wake) host->wake(host->user, resource->bridge->pending_bytes);
    return CUMR_OK;
}

CUMR_WARM_PATH cumr_status cumr_hook_deallocate(cumr_hooks *hooks, cumr_block *block) {
    cumr_lua_resource *resource = (cumr_lua_resource *)hooks;
    cumr_bridge *bridge = resource->bridge;
    const cumr_prepared *prepared = cumr_thread_state.script == bridge ? bridge->prepared : NULL;
    if (prepared && prepared->block == block) { /* so this thread is inside the state already */
        bridge->prepared = NULL;
        bool needs_script = prepared->L || block->kind != CUMR_BLOCK_NATIVE;
        return needs_script ? release_now(resource, block, prepared)
                            : cumr_release_alone(resource->mr, block);
    }
    cumr_admission admission = cumr_bridge_enter(bridge);
    if (admission == CUMR_CLOSED) return cumr_release_alone(resource->mr, block);
    if (admission != CUMR_ENTERED) return release_later(resource, block, true);
    cumr_status status =
        CUMR_UNLIKELY(bridge->finalizing) && cumr_lua_is_in_override(bridge, bridge->finalizing)
            ? release_later(resource, block, false)
            : release_now(resource, block, NULL);
    cumr_bridge_leave(bridge);
    return status;
}

/* Whatever else this thread may be releasing has been settled, so a loose one is the call's. */
CUMR_WARM_PATH bool cumr_shortcut_deallocate(cumr_bridge *bridge, lua_State *L) {
    cumr_raw_release *loose = cumr_thread_state.raw_release;
    const cumr_shortcut_call *call = bridge->stack.releasing;
    return loose && loose->release.mr == call->resource->mr && !cumr_is_forked &&
           cumr_shortcut_is_for(call, L, 4) &&
           cumr_shortcut_has_integer(L, 2, loose->release.ptr) &&
           cumr_shortcut_has_integer(L, 3, loose->size) &&
           cumr_raw_release_free(loose, cumr_shortcut_capture(call));
}

CUMR_WARM_PATH cumr_status cumr_hook_deallocate_raw(cumr_hooks *hooks, cumr_raw_release *raw) {
    cumr_lua_resource *resource = (cumr_lua_resource *)hooks;
    cumr_bridge *bridge = resource->bridge;
    cumr_admission admission = cumr_bridge_enter(bridge);
    if (CUMR_UNLIKELY(admission != CUMR_ENTERED)) {
        cumr_raw_release_settle();
        if (admission == CUMR_CLOSED) cumr_raw_release_free(raw, CUMR_CAPTURE_UNKNOWN);
        return CUMR_OK;
    }
    cumr_shortcut_call call;
    cumr_status status = CUMR_OK;
    lua_State *L = cumr_shortcut_begin(&call, resource, CUMR_OVERRIDES_DEALLOCATE, &raw->order);
    if (L) {
        lua_pushinteger(L, (lua_Integer)raw->release.ptr);
        lua_pushinteger(L, (lua_Integer)raw->size);
        lua_pushvalue(L, call.stream_place);
        bridge->stack.releasing = &call;
        cumr_raw_release_begin(raw);
        status = cumr_bridge_call_pushed(bridge, "deallocate", L, 4, 0);
        bridge->stack.releasing = NULL;
        if (CUMR_UNLIKELY(raw->state != CUMR_RAW_FREED))
            status = CUMR_CLEAN_UP(status, call.object->is_retained |=
                                           cumr_raw_release_end(raw, status != CUMR_OK));
        cumr_shortcut_end(&call, false);
    }
    cumr_bridge_leave(bridge);
    return status;
}

/* For a Buffer whose resource's table is on top. It may raise. */
static cumr_prepared prepare(cumr_bridge *bridge, lua_State *L, const cumr_lua_buffer *self) {
    cumr_prepared none = {0};
    int table = lua_gettop(L);
    const cumr_lua_resource *resource = cumr_lua_find_resource(bridge, L, table);
    const cumr_buffer *buffer = cumr_slot_object(bridge, self->owner.slot);
    /* With a hand-made metatable the lookup can raise, and the block must be released even so. */
    if (!resource || buffer->resource != resource->mr || buffer->references != 1 ||
        resource->hooks.overrides == (CUMR_OVERRIDES_ALL | CUMR_OVERRIDES_UNTRACKED))
        return none;
    bool is_expected = resource->hooks.overrides & CUMR_OVERRIDES_DEALLOCATE;
    if (is_expected) cumr_bridge_push(bridge, L, CUMR_REF_WEAK);
    bool is_overridden = cumr_callback_push_override(bridge, L, table, CUMR_REF_DEALLOCATE,
                                                     cumr_lua_base_deallocate);
    if (cumr_slot_object(bridge, self->owner.slot) != buffer) return none;
    if (!is_overridden) return (cumr_prepared){.block = buffer->block};
    lua_pushinteger(L, (lua_Integer)buffer->ptr);
    lua_pushinteger(L, (lua_Integer)buffer->size);
    const cumr_stream *stream = is_expected ? buffer->order.stream : NULL;
    if (!stream || cumr_lua_push_open_stream(bridge, L, table + 1, stream->id) != stream)
        return none;
    return (cumr_prepared){L, buffer->block, stream->id};
}

static int close_on(lua_State *L, bool takes_stream) {
    cumr_bridge *bridge = cumr_lua_bridge_if_open(L);
    if (!bridge) return 0;
    cumr_lua_poll_if_needed(bridge, L);
    const cumr_lua_buffer *self = cumr_lua_check_type(bridge, L, 1, CUMR_BUFFER_TYPE, NULL);
    cumr_buffer *buffer = cumr_slot_object(bridge, self->owner.slot);
    if (!buffer) return 0;
    cumr_order order;
    if (takes_stream && lua_gettop(L) > 1 && cumr_lua_optional_order(bridge, L, 2, &order))
        cumr_buffer_set_order(buffer, &order);
    if (self->has_owner) lua_getiuservalue(L, 1, CUMR_BUFFER_OWNER);
    lua_getiuservalue(L, 1, CUMR_BUFFER_RESOURCE); /* on the stack, they outlast the release */
    cumr_prepared prepared = prepare(bridge, L, self);
    buffer = cumr_lua_take_buffer(bridge, L, 1);
    cumr_bridge_push(bridge, L, CUMR_CLOSED_BUFFER_TYPE);
    lua_setmetatable(L, 1);

    cumr_lua_caller caller = cumr_lua_begin(bridge, NULL);
    bridge->prepared = &prepared;
    cumr_status status = cumr_buffer_drop(buffer, NULL, false);
    bridge->prepared = NULL;
    cumr_lua_finish(bridge, L, caller, status);
    return 0;
}

CUMR_WARM_PATH int cumr_lua_close_buffer(lua_State *L) {
    return close_on(L, true);
}

CUMR_WARM_PATH int cumr_lua_leave_buffer_scope(lua_State *L) {
    return close_on(L, false);
}
