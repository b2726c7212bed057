/* The tasks that wait for a state. */
#include "binding/state/tasks.h"

/* A release may cause a few more, but threads that keep freeing must not hold the state. */
enum { TASK_STACK = 6, EXTRA_TASKS = 4 };

void cumr_bridge_append(cumr_bridge *bridge, cumr_task *task) {
    CUMR_ASSERT(bridge->is_open && !bridge->first_task == !bridge->task_count);
    CUMR_ASSERT(!bridge->first_task || (bridge->last_task != task && !bridge->last_task->next));
    task->next = NULL;
    if (bridge->first_task) bridge->last_task->next = task;
    else bridge->first_task = task;
    bridge->last_task = task;
    bridge->task_count++;
}

bool cumr_bridge_is_inside(const cumr_bridge *bridge) {
    if (!bridge->is_open) return false;
    if (bridge->hooks.lock) return cumr_thread_state.script == bridge;
    return bridge->thread == cumr_this_thread()->serial;
}

void cumr_bridge_post(cumr_bridge *bridge, cumr_task *task) {
    /* A release that is queued may need what this task lets go, so it does not jump the queue. */
    bool waits = !cumr_bridge_is_inside(bridge) || bridge->first_task;
    if (waits) {
        pthread_mutex_lock(&bridge->queue_lock);
        waits = bridge->is_open;
        if (waits) cumr_bridge_append(bridge, task);
        pthread_mutex_unlock(&bridge->queue_lock);
    }
    if (!waits) task->run(task, bridge);
}

bool cumr_bridge_post_news(cumr_bridge *bridge) {
    pthread_mutex_lock(&bridge->queue_lock);
    bool is_open = bridge->is_open;
    if (is_open && bridge->notifiers && !atomic_exchange(&bridge->has_news, true))
        cumr_bridge_append(bridge, &bridge->news);
    pthread_mutex_unlock(&bridge->queue_lock);
    return is_open;
}

void cumr_bridge_deliver_news(cumr_bridge *bridge) {
    if (!bridge->notifiers || cumr_is_forked) return;
    bridge->wants_all_news = true;
    if (cumr_bridge_post_news(bridge)) cumr_bridge_drain(bridge);
}

lua_State *cumr_bridge_task_coroutine(const cumr_bridge *bridge) {
    CUMR_ASSERT(!bridge->is_open || lua_status(bridge->coroutine) == LUA_OK);
    return bridge->is_open && lua_checkstack(bridge->coroutine, TASK_STACK) ? bridge->coroutine
                                                                            : NULL;
}

CUMR_SLOW_PATH void cumr_bridge_drain(cumr_bridge *bridge) {
    if (cumr_is_forked) return;
    /* The tasks are no part of the call that happens to run them, and leave its error alone. */
    cumr_saved_error error;
    cumr_error_set_aside(&error);
    cumr_lua_caller caller = cumr_lua_begin(bridge, NULL);
    for (size_t left = bridge->task_count + EXTRA_TASKS; left && bridge->first_task; left--) {
        pthread_mutex_lock(&bridge->queue_lock);
        cumr_task *task = bridge->first_task;
        bridge->first_task = task->next;
        bridge->task_count--;
        CUMR_ASSERT(task->next ? bridge->task_count > 0 : task == bridge->last_task);
        pthread_mutex_unlock(&bridge->queue_lock);
        task->run(task, bridge);
    }
    cumr_lua_end(bridge, caller);
    cumr_error_restore(&error);
}
