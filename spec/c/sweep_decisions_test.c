/* Sweeps of C's calls through a policy's Router, Watcher and Levels. */
#include "c/sweep.h"

#include "core/base/thread.h"

enum { CHUNK = 512 };

#define CACHE "cumr.CachingMemoryResource:new(0)"

/* Each script's trim notes whether it believes any bytes to be live. */
#define ROUTER(target, live)                                                                       \
    "local cache = " CACHE "\n"                                                                    \
    "local mr, target = cumr.Router:new(cache), " target "\n"                                      \
    "function mr:route(request) return request:is_at_least(2) and request.tag and target end\n"    \
    "function mr:trim() note(" live " > 0) end\n"                                                  \
    "return mr"
#define WATCHER(upstream)                                                                          \
    "local mr, live = cumr.Watcher:new(" upstream "), 0\n"                                         \
    "local signs = { allocate = 1, free = -1, ['allocate failure'] = 0 }\n"                        \
    "function mr:on_events(events)\n"                                                              \
    "  for action, size in events do live = live + signs[action] * size end\n"                     \
    "end\n"                                                                                        \
    "function mr:trim() note(live ~= 0) end\n"                                                     \
    "return mr"
#define LEVELS(upstream, level)                                                                    \
    "local mr, side = cumr.Levels:new(" upstream "), false\n"                                      \
    "function mr:on_level(_, is_above) assert(side ~= is_above) side = is_above end\n"             \
    "mr:set_level('a level with a name too long for Lua to share it', " level ")\n"                \
    "function mr:trim() note(side) end\n"                                                          \
    "return mr"

static const sweep_variant scripts[] = {
    {"a route to a second cache", 0, ROUTER(CACHE, "target:usage().live_bytes")},
    {"a route to a Quota", 0, ROUTER("cumr.Quota:new(cache)", "target:usage().used_bytes")},
    {"a route to virtual memory", 0,
     ROUTER("cumr.VirtualMemoryResource:new(0)", "cumr.live().allocations")},
    {"a Watcher over a cache", 0, WATCHER(CACHE)},
    {"a Watcher over a pool", 0, WATCHER("Base:new(0, {})")},
    {"live bytes", 0, LEVELS(CACHE, "{ live = 1, tag = 'play' }")},
    {"reserved bytes", 0, LEVELS("cumr.VirtualMemoryResource:new(0)", "{ reserved = 1 }")},
    {0}};

static const sweep_variant stacks[] = {
    {"all three", 0,
     "local router, target = cumr.Router:new(" CACHE "), " CACHE "\n"
     "function router:route(request) return request.tag and target end\n"
     "local levels = cumr.Levels:new(router)\n"
     "function levels:on_level() router:forget() end\n"
     "levels:set_level('any', { live = 1 })\n" WATCHER("levels")},
    {0}};

static void define_globals_and_watch(lua_State *L, void *user) {
    policy_options().prepare(L, user);
    fault_watch(L);
}

/* The tag is so long that Lua has to copy it for each event. */
static cumr_resource *open_watched(const char *body) {
    cumr_policy_options options = policy_options();
    options.prepare = define_globals_and_watch;
    assert_ok(cumr_tag_set("play/with a tag that is too long for Lua to share it"));
    return policy_open_with_options(body, &options);
}

static void after(void) {
    assert_ok(cumr_tag_set(NULL));
}

static void assert_script_knows(cumr_resource *mr, bool has_live_bytes) {
    cumr_poll();
    assert_ok(cumr_resource_trim(mr, CUMR_NO_LIMIT));
    const char *notes = take_notes();
    assert_string_equal(notes, has_live_bytes ? "true" : "false");
}

static void the_script_keeps_track_of_a_pointer(void) {
    cumr_resource *mr = open_watched(playing.variant.text);
    for (int round = 0; round < 2; round++) {
        void *ptr = mr;
        if (!FAULTED(cumr_allocate(mr, KIB, NULL, &ptr))) assert_null(ptr);
        FAULTED_VOID(cumr_poll());
        assert_script_knows(mr, ptr != NULL);
        FAULTED(cumr_deallocate(mr, ptr));
        if (ptr) assert_invalid(cumr_deallocate(mr, ptr), "not out");
        assert_script_knows(mr, false);
    }
    assert_serves(mr);
}

static void the_script_keeps_track_of_a_buffer(void) {
    cumr_resource *mr = open_watched(playing.variant.text);
    cumr_buffer *buffer = (void *)&buffer;
    if (!FAULTED(cumr_buffer_allocate(mr, KIB, NULL, &buffer))) assert_null(buffer);
    assert_script_knows(mr, buffer != NULL);
    FAULTED(cumr_buffer_release(buffer));
    assert_script_knows(mr, false);
    assert_serves(mr);
}

static void a_block_outlasts_a_reload_and_the_close(void) {
    cumr_resource *mr = open_watched(playing.variant.text);
    void *old = allocate(mr, KIB);
    const char *path = script("return env.previous");
    FAULTED(cumr_policy_reload(policy, path));
    void *new = allocate(mr, KIB);
    FAULTED(cumr_deallocate(mr, old));
    FAULTED_VOID(cumr_policy_close(policy));
    policy = NULL;
    assert_true(is_usable(new, KIB));
    assert_ok(cumr_deallocate(mr, new));
}

static uint16_t own_slot;

/* The test's thread can then no longer call the script, and its events wait together. */
static cumr_status take_state_away(void *L) {
    cumr_lua_poll(L);
    return CUMR_OK;
}

/* The variant says which of the calls under the fault finds the thread's buffer full. Other sweeps
 * play in the shared slot, whose buffer is what this one falls back on. The first block is at an
 * address that the Watcher has not met, and the second at one that it has. */
static void no_event_is_lost_or_out_of_order_where_a_buffer_is_full(void) {
    lua_State *L = host_open();
    cumr_resource *mr = host_resource(
        L, "local mr = cumr.Watcher:new(" CACHE ")\n"
           "function mr:on_events(events)\n"
           "  for action, size in events do\n"
           "    if size > 1 and action ~= 'allocate failure' then note(action, size) end\n"
           "  end\n"
           "end\n"
           "return mr");
    void *first, *second;
    assert_ok(on_fresh_thread(take_state_away, L));
    cumr_this_thread()->slot = own_slot;
    for (size_t i = playing.variant.number; i < CHUNK / 2; i++)
        assert_ok(cumr_deallocate(mr, allocate(mr, 1)));
    bool has_first = FAULTED(cumr_allocate(mr, 2 * MIB, NULL, &first));
    bool has_second = FAULTED(cumr_allocate(mr, 2, NULL, &second));
    FAULTED(cumr_deallocate(mr, first));
    FAULTED(cumr_deallocate(mr, second));
    cumr_lua_poll(L);
    if (has_first && has_second) assert_notes("allocate 2097152; allocate 2; free 2097152; free 2");
    else if (has_first) assert_notes("allocate 2097152; free 2097152");
    else assert_notes(has_second ? "allocate 2; free 2" : "");
}

static const sweep_variant calls[] = {{"an allocation", 0, NULL}, {"a release", 1, NULL}, {0}};

static const sweep rows[] = {
    SWEEP(the_script_keeps_track_of_a_pointer, DRIVER | HOST, .over = scripts),
    SWEEP(the_script_keeps_track_of_a_buffer, DRIVER | HOST, .over = scripts),
    SWEEP(a_block_outlasts_a_reload_and_the_close, HEAPS, .flags = MAY_LEAK, .over = stacks),
    SWEEP(no_event_is_lost_or_out_of_order_where_a_buffer_is_full, HOST, .over = calls),
};

int main(int argc, char **argv) {
    const sweep_table table = {rows, COUNT_OF(rows), VIA_SCRIPT, NULL, after};
    own_slot = cumr_this_thread()->slot;
    return sweep_main(&table, argc, argv);
}
