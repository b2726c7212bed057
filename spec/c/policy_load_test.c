/* Loading a policy: its file, its options and its devices. */
#include "c/script.h"

#include <stdlib.h>
#include <string.h>

static cumr_status load_failure(const char *path, const cumr_policy_options *options) {
    cumr_policy *loaded = (cumr_policy *)&loaded;
    cumr_status status = cumr_policy_load(path, options, &loaded);
    assert_null(loaded);
    assert_live(CUMR_LIVE_POOLS, 0);
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
    return status;
}

TEST(a_script_loads_with_default_options) {
    cumr_resource *mr;
    assert_ok(cumr_policy_load(write_file("plain.lua", *state), NULL, &policy));
    assert_ok(cumr_policy_resource(policy, 0, &mr));
    assert_int_equal(cumr_resource_device(mr), 0);
    assert_true(cumr_resource_is_device_accessible(mr));
    assert_false(cumr_resource_is_host_accessible(mr));
    assert_ok(allocate_elsewhere(mr, KIB));
    cumr_resource_release(mr);
}

#define PLAIN(newline)                                                                             \
    "local env = ..." newline "return "                                                            \
    "require('cumr').DeviceMemoryResource:new(env.device)" newline

TEST(a_script_requires_the_files_beside_it) {
    write_file("neighbour.lua", "return 'next door'");
    policy_open("note((require 'neighbour')) return Base:new(env.device)");
    assert_notes("next door");
}

TEST(a_file_that_cannot_be_read_is_an_invalid_argument) {
    assert_fails(load_failure(SOURCE_DIR "/absent.lua", NULL), CUMR_ERROR_INVALID_ARGUMENT,
                 "absent.lua: No such file");
    assert_fails(load_failure(SOURCE_DIR, NULL), CUMR_ERROR_INVALID_ARGUMENT, "Is a directory");
    assert_fails(load_failure(NULL, NULL), CUMR_ERROR_INVALID_ARGUMENT, "path");
    assert_fails(cumr_policy_load("policy.lua", NULL, NULL), CUMR_ERROR_INVALID_ARGUMENT, "policy");
}

TEST(a_bad_script_fails_with_its_cause_and_leaves_nothing) {
    static const char *const cases[][2] = {
        {"\nreturn return", "policy.lua:2:"},
        {"held = Base:new(env.device, {}):allocate(256)\nerror('no luck')",
         "policy.lua:2: no luck"},
        {"error(setmetatable({}, { __tostring = function() return 'an object' end }))",
         "an object"},
        {"error(setmetatable({}, { __tostring = function() error({}) end }))", "policy.lua"},
        {"coroutine.yield()", "yield"},
        {"Base:new(env.device, {})", "must be a resource, got nil"},
        {"return 42", "must be a resource, got number"},
        {"return { allocate = print }", "must be a resource, got table"},
        {"return Base:new(env.device, {}):allocate(256)", "must be a resource, got cumr.Buffer"},
        {"return Base:extend('Mine')", "Mine is a class"},
        {"return cumr.MemoryResource:extend('Mine')", "Mine is a class"},
        {"local mr <close> = Base:new(env.device, {}) return mr", "is closed"},
        {"return setmetatable({}, { __index = Base })", "init must call"},
    };
    cumr_policy_options options = policy_options();
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(load_failure(script(cases[i][0]), &options), CUMR_ERROR_SCRIPT, cases[i][1]);
    assert_fails(load_failure(write_file("compiled.lua", LUA_SIGNATURE "T"), NULL),
                 CUMR_ERROR_SCRIPT, "binary chunk");
}

TEST(bad_options_are_refused_by_name) {
    const struct {
        cumr_policy_options options;
        const char *cause;
    } cases[] = {
        {{.device_count = 1}, "devices"},
        {{.devices = (int[]){-1}, .device_count = 1}, "device -1 does not exist"},
        {{.devices = (int[]){0, 15}, .device_count = 2}, "device 15 does not exist"},
        {{.devices = (int[]){1000}, .device_count = 1}, "device 1000 does not exist"},
        {{.setting_count = 1}, "settings"},
        {{.settings = &(cumr_setting){NULL, "1"}, .setting_count = 1}, "name"},
        {{.settings = &(cumr_setting){"limit", NULL}, .setting_count = 1}, "value"},
        {{.host_function_count = 1}, "host_functions"},
        {{.host_functions = &(cumr_host_function){.name = "evict"}, .host_function_count = 1},
         "callback"},
    };
    const char *path = script("return require('cumr').DeviceMemoryResource:new(env.device, {})");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cumr_policy_options options = cases[i].options;
        options.struct_size = sizeof options;
        assert_fails(load_failure(path, &options), CUMR_ERROR_INVALID_ARGUMENT, cases[i].cause);
    }
    assert_fails(load_failure(path, &(cumr_policy_options){0}), CUMR_ERROR_INVALID_ARGUMENT,
                 "struct_size");
}

TEST(settings_are_copied_and_every_run_gets_them_unchanged) {
    static const char body[] =
        "note(env.settings.limit, #env.settings.empty, env.settings.absent)\n"
        "env.settings.limit = 'changed'\n"
        "return Base:new(env.device)";
    char limit[] = "1 GiB";
    cumr_policy_options options = policy_options();
    options.settings = (cumr_setting[]){{"limit", limit}, {"empty", ""}};
    options.setting_count = 2;
    assert_ok(cumr_policy_load(script(body), &options, &policy));
    memset(limit, 0, sizeof limit);
    assert_ok(cumr_policy_reload(policy, script(body)));
    assert_notes("1 GiB 0 nil; 1 GiB 0 nil");
}

static void count_and_define(lua_State *L, void *calls) {
    ++*(int *)calls;
    if (luaL_dostring(L, "Pool = require('cumr').DeviceMemoryResource")) lua_error(L);
}

static void refuse_to_prepare(lua_State *L, void *user) {
    (void)user;
    luaL_error(L, "not prepared");
}

TEST(prepare_runs_once_before_the_script_with_cumr_open) {
    int calls = 0;
    cumr_policy_options options = {
        .struct_size = sizeof options, .prepare = count_and_define, .prepare_user = &calls};
    assert_ok(cumr_policy_load(script("return Pool:new(env.device)"), &options, &policy));
    assert_ok(cumr_policy_reload(policy, script("return Pool:new(env.device)")));
    assert_int_equal(calls, 1);
}

TEST(an_error_in_prepare_fails_the_load) {
    cumr_policy_options options = {.struct_size = sizeof options, .prepare = refuse_to_prepare};
    assert_fails(load_failure(script("error('the script ran')"), &options), CUMR_ERROR_SCRIPT,
                 "not prepared");
}

TEST(a_missing_device_or_argument_is_refused) {
    cumr_resource *mr = policy_open("return Base:new(env.device)"), *other = mr;
    assert_fails(cumr_policy_resource(policy, 15, &other), CUMR_ERROR_INVALID_ARGUMENT,
                 "device 15 does not exist");
    assert_null(other);
    assert_fails(cumr_policy_resource(policy, -1, &other), CUMR_ERROR_INVALID_ARGUMENT, "-1");
    assert_fails(cumr_policy_resource(NULL, 0, &other), CUMR_ERROR_INVALID_ARGUMENT, "policy");
    assert_fails(cumr_policy_resource(policy, 0, NULL), CUMR_ERROR_INVALID_ARGUMENT, "mr");
    assert_fails(cumr_policy_reload(NULL, "policy.lua"), CUMR_ERROR_INVALID_ARGUMENT, "policy");
    assert_fails(cumr_policy_reload(policy, NULL), CUMR_ERROR_INVALID_ARGUMENT, "path");
    assert_ok(allocate_elsewhere(mr, KIB));
}

TEST(the_script_runs_once_for_each_device_at_the_load_or_on_demand) {
    skip_unless_simulated();
    configure_simulator(0, 3);
    cumr_policy_options options = policy_options();
    options.devices = (int[]){2, 1, 2};
    options.device_count = 3;
    assert_ok(cumr_policy_load(script("note('run', env.device.device_id, env.previous)\n"
                                      "return Base:new(env.device, {})"),
                               &options, &policy));
    assert_notes("run 1 nil; run 2 nil");
    script("error('the file is read only by a load or a reload')");
    for (int request = 0; request < 6; request++) {
        cumr_resource *mr;
        assert_ok(cumr_policy_resource(policy, request % 3, &mr));
        assert_int_equal(cumr_resource_device(mr), request % 3);
        assert_ok(allocate_elsewhere(mr, KIB));
        cumr_resource_release(mr);
    }
    assert_notes("run 0 nil");
    assert_live(CUMR_LIVE_POOLS, 3);
}

TEST(a_device_whose_run_fails_can_be_asked_for_again) {
    skip_unless_simulated();
    configure_simulator(0, 2);
    cumr_resource *mr;
    policy_open("runs = (runs or 0) + 1\n"
                "return Base:new(runs < 3 and 0 or env.device, {})");
    assert_fails(cumr_policy_resource(policy, 1, &mr), CUMR_ERROR_SCRIPT,
                 "a resource of device 0 for device 1");
    assert_live(CUMR_LIVE_POOLS, 1);
    assert_ok(cumr_policy_resource(policy, 1, &mr));
    assert_int_equal(cumr_resource_device(mr), 1);
    cumr_resource_release(mr);
}

TEST(a_policy_written_wholly_in_lua_needs_no_driver) {
    setenv("CUMR_BACKEND", "cuda", 1);
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    cumr_resource *mr = policy_open("local mr = cumr.MemoryResource:new()\n"
                                    "function mr:allocate(size, stream)\n"
                                    "  note(size, stream)\n"
                                    "  return cumr.Buffer.from_handle(4104, size, { mr = self })\n"
                                    "end\n"
                                    "function mr:deallocate(...) note(...) end\n"
                                    "return mr");
    assert_int_equal(cumr_resource_device(mr), CUMR_NO_DEVICE);
    assert_true(cumr_resource_is_host_accessible(mr));
    assert_ok(allocate_elsewhere(mr, 24));
    assert_notes("24 nil; 4104 24 nil");

    assert_int_not_equal(cumr_policy_reload(policy, script("return Base:new(env.device)")),
                         CUMR_OK);
    assert_contains(cumr_last_error(), "CUMR_BACKEND=sim");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        SCRIPTED_WITH(a_script_loads_with_default_options, "plain", PLAIN("\n")),
        SCRIPTED_WITH(a_script_loads_with_default_options, "CRLF", PLAIN("\r\n")),
        SCRIPTED_WITH(a_script_loads_with_default_options, "BOM", "\xEF\xBB\xBF" PLAIN("\n")),
        SCRIPTED_WITH(a_script_loads_with_default_options, "shebang",
                      "#!/usr/bin/env cumr-lua\n" PLAIN("\n")),
        SCRIPTED_WITH(a_script_loads_with_default_options, "all three",
                      "\xEF\xBB\xBF#!/usr/bin/env cumr-lua\r\n" PLAIN("\r\n")),
        SCRIPTED(a_script_requires_the_files_beside_it),
        SCRIPTED(a_file_that_cannot_be_read_is_an_invalid_argument),
        SCRIPTED(a_bad_script_fails_with_its_cause_and_leaves_nothing),
        SCRIPTED(bad_options_are_refused_by_name),
        SCRIPTED(settings_are_copied_and_every_run_gets_them_unchanged),
        SCRIPTED(prepare_runs_once_before_the_script_with_cumr_open),
        SCRIPTED(an_error_in_prepare_fails_the_load),
        SCRIPTED(a_missing_device_or_argument_is_refused),
        SCRIPTED(the_script_runs_once_for_each_device_at_the_load_or_on_demand),
        SCRIPTED(a_device_whose_run_fails_can_be_asked_for_again),
        ISOLATED(a_policy_written_wholly_in_lua_needs_no_driver),
    };
    return run_tests_or_one(tests, COUNT_OF(tests), argc > 1 ? argv[1] : NULL);
}
