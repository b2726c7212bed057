/* Sweeps of the functions in policy.h, and of C's calls through a policy's overrides. */
#include "c/sweep.h"

#include <stdio.h>

#define RECORDING "return recording(Probe, 'freed'):new(env.device)"

static const sweep_variant scripts[] = {
    {"no override", 0, "return Base:new(env.device, {})"},
    {"deallocate", 0, RECORDING},
    {"adopting", 0,
     "local inner = recording(Probe, 'in'):new(0)\n"
     "local mr = recording(cumr.Adaptor, 'out'):new(inner)\n"
     "function mr:allocate(size, stream) return self:adopt(inner:allocate(size, stream)) end\n"
     "return mr"},
    {"routing", 0,
     "local mr, other = Base:new(0), recording(Probe, 'other'):new(0)\n"
     "function mr:allocate(size, stream) return other:allocate(size, stream) end\n"
     "return mr"},
    {"slicing", 0,
     "local mr = cumr.Adaptor:new(Probe:new(0))\n"
     "function mr:allocate(size, stream)\n"
     "  local outer <close> = assert(self.upstream:allocate(size + 512, stream))\n"
     "  return self:adopt(outer:slice(256, size))\n"
     "end\n"
     "return mr"},
    {"keeping", 0,
     "local mr, kept = Probe:new(0), {}\n"
     "function mr:deallocate(ptr, size, stream) kept = { ptr, size, stream } end\n"
     "function mr:allocate(size, stream)\n"
     "  local ptr, capacity, last = table.unpack(kept)\n"
     "  if not ptr or capacity < size then return Probe.allocate(self, size, stream) end\n"
     "  kept = {}\n"
     "  stream:wait(last)\n"
     "  return cumr.Buffer.from_handle(ptr, size, { mr = self })\n"
     "end\n"
     "return mr"},
    {"on_exhausted", 0,
     "local mr, spare = Base:new(0, { max_size = '32MiB' }), Probe:new(0)\n"
     "mr.all = assert(mr:allocate(32 << 20))\n"
     "function mr:on_exhausted(size, stream) return assert(spare:allocate(size, stream)) end\n"
     "return mr"},
    {"host functions", 0,
     "local mr = Probe:new(0)\n"
     "function mr:allocate(size, stream)\n"
     "  assert(env.host.echo(size .. ' bytes') == env.host.unlocked(size .. ' bytes'))\n"
     "  return Probe.allocate(self, size, stream)\n"
     "end\n"
     "return mr"},
    {0}};

static CUstream stream;

static void before(void) {
    stream = host_stream_create();
}

static void after(void) {
    host_stream_destroy(stream);
}

static cumr_status echo(void *user, const cumr_value *arguments, size_t count, cumr_value *result) {
    (void)user, (void)count;
    *result = arguments[0];
    return CUMR_OK;
}

static void watch(lua_State *L, void *user) {
    (void)user;
    fault_watch(L);
}

static void define_globals_and_watch(lua_State *L, void *user) {
    policy_options().prepare(L, user);
    fault_watch(L);
}

static cumr_policy_options options_with(void (*prepare)(lua_State *, void *)) {
    static const cumr_setting setting = {"name", "value"};
    static const cumr_host_function functions[] = {
        {"echo", echo, NULL, 0}, {"unlocked", echo, NULL, CUMR_HOST_FUNCTION_UNLOCKED}};
    return (cumr_policy_options){.struct_size = sizeof(cumr_policy_options),
                                 .settings = &setting,
                                 .setting_count = 1,
                                 .host_functions = functions,
                                 .host_function_count = COUNT_OF(functions),
                                 .prepare = prepare};
}

static cumr_resource *resource_of(int device) {
    cumr_resource *mr;
    assert_ok(cumr_policy_resource(policy, device, &mr));
    return mr;
}

static cumr_resource *open_watched(const char *body) {
    cumr_policy_options options = options_with(define_globals_and_watch);
    options.setting_count = 0;
    assert_ok(cumr_policy_load(script(body), &options, &policy));
    return resource_of(0);
}

static void assert_serves_and_release(cumr_resource *mr) {
    assert_serves(mr);
    cumr_resource_release(mr);
}

static void loading_is_all_or_nothing(void) {
    static char path[4 * KIB];
    if (!*path)
        snprintf(path, sizeof path, "%s",
                 write_file("load.lua", "assert((...).settings.name)\n"
                                        "return require('cumr').DeviceMemoryResource:new(0, {})"));
    cumr_policy_options options = options_with(watch);
    if (FAULTED(cumr_policy_load(path, &options, &policy))) {
        assert_serves_and_release(resource_of(0));
    } else {
        assert_null(policy);
        assert_live(CUMR_LIVE_POOLS, 0);
    }
}

static void a_device_that_could_not_be_served_can_be_asked_for_again(void) {
    configure_simulator(0, 2);
    cumr_resource *first = open_watched("return Base:new(env.device, {})"), *second = first;
    if (!FAULTED(cumr_policy_resource(policy, 1, &second))) assert_null(second);
    cumr_resource_release(second);
    assert_serves_and_release(first);
    assert_serves_and_release(resource_of(1));
}

static void sweep_reload(bool has_settings) {
    configure_simulator(0, 2);
    cumr_resource *both[] = {open_watched(RECORDING), resource_of(1)};
    void *old = allocate(both[0], 256);
    const char *path = script("assert(env.previous and (env.settings.name or true))\n"
                              "return cumr.keep(env, 'pool', Base, env.device, {})");
    const cumr_setting setting = {"name", "new"};
    bool is_reloaded = has_settings ? FAULTED(cumr_policy_reload_with(policy, path, &setting, 1))
                                    : FAULTED(cumr_policy_reload(policy, path));
    assert_ok(cumr_deallocate(both[0], old));
    assert_notes("freed 256");
    for (size_t i = 0; i < COUNT_OF(both); i++) {
        assert_serves_and_release(both[i]);
        assert_notes(is_reloaded ? "" : "freed 1024");
    }
    assert_ok(cumr_policy_reload(policy, path));
}

static void a_reload_switches_every_device_or_none(void) {
    sweep_reload(false);
}

static void so_does_one_with_settings(void) {
    sweep_reload(true);
}

static void closing_frees_what_the_script_held_and_leaves_what_c_holds(void) {
    cumr_resource *mr = open_watched("mr = recording(Probe, 'freed'):new(0)\n"
                                     "adaptor = recording(cumr.Adaptor, 'adapted'):new(mr)\n"
                                     "held = { mr:allocate(1), adaptor:allocate(2) }\n"
                                     "return mr");
    void *ptr = allocate(mr, KIB);
    FAULTED_VOID(cumr_policy_close(policy));
    policy = NULL;
    assert_true(is_usable(ptr, KIB));
    assert_ok(cumr_deallocate(mr, ptr));
    assert_serves_and_release(mr);
}

static void a_policy_serves_again_after_a_failed_pointer(void) {
    cumr_resource *mr = open_watched(playing.variant.text);
    for (int round = 0; round < 2; round++) {
        void *ptr = mr;
        if (!FAULTED(cumr_allocate(mr, KIB, stream, &ptr))) assert_null(ptr);
        FAULTED(cumr_deallocate(mr, ptr));
        if (ptr) assert_invalid(cumr_deallocate(mr, ptr), "not out");
    }
    assert_serves_and_release(mr);
}

static void a_policy_serves_again_after_a_failed_buffer(void) {
    cumr_resource *mr = open_watched(playing.variant.text);
    cumr_buffer *buffer = (void *)&buffer;
    if (!FAULTED(cumr_buffer_allocate(mr, KIB, NULL, &buffer))) assert_null(buffer);
    FAULTED(cumr_buffer_release_on(buffer, stream));
    assert_serves_and_release(mr);
}

static const sweep rows[] = {
    SWEEP(loading_is_all_or_nothing, ALL),
    SWEEP(a_device_that_could_not_be_served_can_be_asked_for_again, ALL),
    SWEEP(a_reload_switches_every_device_or_none, ALL),
    SWEEP(so_does_one_with_settings, ALL),
    SWEEP(closing_frees_what_the_script_held_and_leaves_what_c_holds, ALL),
    SWEEP(a_policy_serves_again_after_a_failed_pointer, DRIVER | HOST, .over = scripts),
    SWEEP(a_policy_serves_again_after_a_failed_buffer, DRIVER | HOST, .over = scripts),
};

int main(int argc, char **argv) {
    const sweep_table table = {rows, COUNT_OF(rows), VIA_SCRIPT, before, after};
    return sweep_main(&table, argc, argv);
}
