/* Calling on_timer and on_pressure, for which no call of the program's is the cause.
 *
 * cumr's thread enters a policy's state itself. It never takes the lock of a host's state, which
 * the host may destroy once its own calls have returned. There the task waits for the next call. */
#include "binding/overrides/callback.h"
#include "binding/values/arguments.h"
#include "core/lifetime/timer.h"

typedef struct {
    cumr_callback call;
    cumr_ref method;
} delivery;

static int call_method(lua_State *L) {
    delivery *self = lua_touserdata(L, CUMR_CALLBACK);
    if (!cumr_callback_push_method(&self->call, L, self->method, NULL)) return 0;
    if (self->call.size) lua_pushinteger(L, (lua_Integer)self->call.size);
    lua_call(L, self->call.size ? 2 : 1, 0);
    return 0;
}

/* A timer that keeps failing says so once. */
static void deliver_timer(cumr_lua_resource *resource) {
    delivery self = {{.resource = resource}, CUMR_REF_ON_TIMER};
    cumr_status status = cumr_callback_run(&self.call, "on_timer", call_method, NULL);
    if (!resource->has_timer_failed) cumr_lua_report_news(status);
    resource->has_timer_failed = status != CUMR_OK;
}

static void deliver_pressure(cumr_lua_resource *resource, size_t bytes) {
    delivery self = {{.resource = resource, .size = bytes}, CUMR_REF_ON_PRESSURE};
    cumr_lua_report_news(cumr_callback_run(&self.call, "on_pressure", call_method, NULL));
    resource->has_heard_pressure = self.call.is_overridden;
    /* It may only have dropped its Buffers. */
    if (self.call.is_overridden)
        cumr_collector_collect(resource->bridge, resource->bridge->coroutine);
}

static void deliver(cumr_task *task, cumr_bridge *bridge) {
    cumr_lua_resource *resource = CUMR_CONTAINER_OF(task, cumr_lua_resource, signals.task);
    cumr_resource *mr = resource->mr;
    pthread_mutex_lock(&bridge->queue_lock);
    cumr_lua_signals due = resource->signals;
    resource->signals = (cumr_lua_signals){0};
    pthread_mutex_unlock(&bridge->queue_lock);
    if (bridge->is_open && resource->is_open) {
        cumr_resource_ref(mr);
        if (due.is_timer_due && resource->has_timer) deliver_timer(resource);
        if (resource->is_open && due.pressure.bytes && cumr_now() < due.pressure.deadline)
            deliver_pressure(resource, due.pressure.bytes);
        cumr_resource_unref(mr);
    }
    cumr_resource_unwatch(mr);
}

static void post(cumr_lua_resource *resource, const cumr_signal *signal) {
    cumr_bridge *bridge = resource->bridge;
    cumr_lua_signals *due = &resource->signals;
    pthread_mutex_lock(&bridge->queue_lock);
    if (bridge->is_open && !due->task.run) {
        cumr_resource_watch(resource->mr);
        due->task.run = deliver;
        cumr_bridge_append(bridge, &due->task);
    }
    if (signal->bytes) due->pressure = *signal;
    else due->is_timer_due = true;
    pthread_mutex_unlock(&bridge->queue_lock);
}

bool cumr_hook_signal(cumr_hooks *hooks, const cumr_signal *signal) {
    cumr_lua_resource *resource = (cumr_lua_resource *)hooks;
    cumr_bridge *bridge = resource->bridge;
    if (!bridge->is_owned) post(resource, signal);
    if (!bridge->is_owned || cumr_bridge_enter(bridge) != CUMR_ENTERED) return false;
    resource->has_heard_pressure = false;
    post(resource, signal);
    cumr_bridge_drain(bridge);
    bool has_heard = resource->has_heard_pressure;
    cumr_bridge_leave(bridge);
    return has_heard;
}

int cumr_lua_set_timer(lua_State *L) {
    enum { SELF = 1, SECONDS, LONGEST = 1000 * 1000 * 1000 };
    cumr_bridge *bridge = cumr_lua_bridge(L);
    cumr_lua_resource_at(bridge, L, SELF, NULL);
    if (lua_isnone(L, SECONDS))
        cumr_lua_error(L, "set_timer needs seconds, or nil to end the timer");
    int is_number = true;
    lua_Number seconds = lua_isnil(L, SECONDS) ? 0 : lua_tonumberx(L, SECONDS, &is_number);
    if (!is_number) cumr_lua_type_error(L, SECONDS, "seconds", "a number");
    if (!lua_isnil(L, SECONDS) && !(seconds >= 0.001 && seconds <= LONGEST))
        cumr_lua_error(L, "seconds must be from 0.001 to %d, got %f", LONGEST, seconds);
    cumr_lua_resource *resource = cumr_lua_resource_at(bridge, L, SELF, NULL);
    if (!resource->is_open) cumr_lua_error(L, "the resource is closed");
    cumr_lua_check(bridge, L, cumr_timer_set(resource->mr, (int64_t)(seconds * 1e9)));
    resource->has_timer = seconds > 0;
    return 0;
}
