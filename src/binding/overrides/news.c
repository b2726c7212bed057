/* Calling a script with the news of its Watchers and Levels. One task fetches it from all of them,
 * so it waits for an override as the releases that are queued do, and keeps its turn among them. */
#include "adaptors/notifier.h"
#include "binding/overrides/callback.h"

static cumr_notifier *notifier_of(const cumr_lua_resource *resource) {
    return (cumr_notifier *)resource->mr;
}

/* The caller keeps the resource alive. News that comes during a delivery waits for the next. */
static void deliver(cumr_lua_resource *resource) {
    cumr_bridge *bridge = resource->bridge;
    cumr_notifier *notifier = notifier_of(resource);
    resource->has_missed_news = resource->is_delivering;
    if (resource->is_delivering && bridge->is_open) return;
    cumr_notifier_unpin(notifier);
    if (!bridge->is_open) {
        notifier->is_unheard = true;
        return;
    }
    resource->is_delivering = true;
    resource->deliver(resource);
    resource->is_delivering = false;
    if (!resource->has_missed_news) return;
    cumr_notifier_pin(notifier);
    cumr_bridge_post_news(bridge);
}

/* With a reference, which also keeps it in the list. Those that have asked are pinned. */
static cumr_lua_resource *first_due(cumr_lua_resource *at, bool is_any) {
    while (at && !((is_any || notifier_of(at)->is_pinned) && cumr_resource_try_ref(at->mr)))
        at = at->next_notifier;
    return at;
}

static void deliver_all(cumr_task *task, cumr_bridge *bridge) {
    (void)task;
    bridge->has_news = false;
    bool is_any = atomic_exchange(&bridge->wants_all_news, false);
    for (cumr_lua_resource *at = first_due(bridge->notifiers, is_any), *next; at; at = next) {
        deliver(at);
        next = first_due(at->next_notifier, is_any);
        cumr_resource_unref(at->mr);
    }
}

/* A state that is closing finalizes its files too, so what a script has to write is best delivered
 * now. Blocks that outlast the close are then told of one by one. */
static void hear_last_news(cumr_lua_resource *resource, lua_State *finalizing) {
    cumr_bridge *bridge = resource->bridge;
    notifier_of(resource)->is_eager = true;
    if (finalizing && !cumr_lua_is_in_override(bridge, finalizing)) {
        CUMR_KEEPING_ERROR(CUMR_LUA_CALL_CORE(bridge, finalizing, deliver(resource)));
        return;
    }
    cumr_notifier_pin(notifier_of(resource));
    cumr_bridge_post_news(bridge);
}

void cumr_lua_listen(cumr_lua_resource *resource, void (*deliver_news)(cumr_lua_resource *)) {
    cumr_bridge *bridge = resource->bridge;
    resource->deliver = deliver_news;
    resource->on_close = hear_last_news;
    resource->next_notifier = bridge->notifiers;
    if (!bridge->notifiers) bridge->news.run = deliver_all;
    bridge->notifiers = resource;
}

cumr_notice cumr_hook_notify(cumr_hooks *hooks, unsigned how) {
    cumr_bridge *bridge = ((cumr_lua_resource *)hooks)->bridge;
    if (!bridge->notifiers) return bridge->is_open ? CUMR_NOTICE_GIVEN : CUMR_NOTICE_UNHEARD;
    if (how & CUMR_NOTIFY_ALL) bridge->wants_all_news = true;
    if (!cumr_bridge_post_news(bridge)) return CUMR_NOTICE_UNHEARD;
    if (cumr_thread_state.script == bridge) return CUMR_NOTICE_QUEUED; /* it polls for itself */
    cumr_admission admission =
        how & CUMR_NOTIFY_WAITS ? cumr_bridge_enter(bridge) : cumr_bridge_enter_if_free(bridge);
    if (admission == CUMR_WRONG_THREAD && bridge->hooks.wake)
        bridge->hooks.wake(bridge->hooks.user, bridge->pending_bytes);
    if (admission != CUMR_ENTERED) return CUMR_NOTICE_GIVEN;
    cumr_notice notice = bridge->stack.nesting ? CUMR_NOTICE_QUEUED : CUMR_NOTICE_GIVEN;
    cumr_bridge_leave(bridge);
    return notice;
}
