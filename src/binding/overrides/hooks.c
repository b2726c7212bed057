/* The table by which the core reaches a script, and the hooks that need no file of their own. */
#include "adaptors/adaptor.h"
#include "binding/overrides/callback.h"

static bool reclaim(cumr_hooks *hooks) {
    cumr_bridge *bridge = ((cumr_lua_resource *)hooks)->bridge;
    if (!bridge->open_buffers && !bridge->first_task && cumr_thread_state.script != bridge)
        return false;
    if (cumr_bridge_enter(bridge) != CUMR_ENTERED) return false;
    /* Had the memory itself run out, its source would have collected in full already. */
    bool has_released = cumr_adaptor_is_quota(((cumr_lua_resource *)hooks)->mr)
                            ? cumr_collector_collect_sparingly(bridge, bridge->coroutine)
                            : cumr_collector_collect(bridge, bridge->coroutine);
    cumr_bridge_leave(bridge);
    return has_released;
}

static int call_trim(lua_State *L) {
    cumr_callback *call = lua_touserdata(L, CUMR_CALLBACK);
    if (!cumr_callback_push_method(call, L, CUMR_REF_TRIM, cumr_lua_base_trim)) return 0;
    lua_pushinteger(L, (lua_Integer)(call->size < CUMR_MAX_SIZE ? call->size : CUMR_MAX_SIZE));
    lua_call(L, 2, 0);
    return 0;
}

static cumr_status trim(cumr_hooks *hooks, size_t keep_bytes, bool is_unasked, bool *has_run) {
    cumr_lua_resource *resource = (cumr_lua_resource *)hooks;
    if (is_unasked ? !cumr_bridge_enter_if_idle(resource->bridge)
                   : cumr_bridge_enter(resource->bridge) != CUMR_ENTERED)
        return CUMR_OK;
    cumr_callback call = {.resource = resource, .size = keep_bytes};
    cumr_status status = cumr_callback_run(&call, "trim", call_trim, NULL);
    cumr_bridge_leave(resource->bridge);
    *has_run = call.is_overridden;
    return status;
}

static bool describe_caller(cumr_hooks *hooks, char *text, size_t size) {
    const cumr_bridge *bridge = ((cumr_lua_resource *)hooks)->bridge;
    if (cumr_thread_state.script != bridge &&
        !(cumr_bridge_is_inside(bridge) && bridge->stack.promise))
        return false;
    if (bridge->allocating) cumr_lua_describe_stack(bridge->allocating, text, size);
    return bridge->allocating && !bridge->stack.nesting;
}

static void unheld(cumr_hooks *hooks) {
    cumr_lua_resource *resource = (cumr_lua_resource *)hooks;
    cumr_bridge *bridge = resource->bridge;
    if (cumr_bridge_is_inside(bridge) && !bridge->first_task) {
        cumr_lua_make_weak(resource);
        return;
    }
    cumr_lua_queue_release(resource, NULL);
    /* A resource that a reload replaced has lost its last block, and should not wait for a call. */
    if (bridge->is_owned && !cumr_bridge_is_inside(bridge) &&
        cumr_bridge_enter(bridge) == CUMR_ENTERED)
        cumr_bridge_leave(bridge);
}

static void dispose(cumr_hooks *hooks) {
    CUMR_ASSERT(!((cumr_lua_resource *)hooks)->is_queued && !((cumr_lua_resource *)hooks)->uses);
    cumr_bridge_release(((cumr_lua_resource *)hooks)->bridge);
    free(hooks);
}

const cumr_hook_functions cumr_lua_hook_functions = {.allocate = cumr_hook_allocate,
                                                     .deallocate_raw = cumr_hook_deallocate_raw,
                                                     .deallocate = cumr_hook_deallocate,
                                                     .reclaim = reclaim,
                                                     .on_exhausted = cumr_hook_on_exhausted,
                                                     .trim = trim,
                                                     .route = cumr_hook_route,
                                                     .notify = cumr_hook_notify,
                                                     .describe_caller = describe_caller,
                                                     .signal = cumr_hook_signal,
                                                     .unheld = unheld,
                                                     .dispose = dispose};
