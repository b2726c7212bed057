/* Replacing a policy's script while its memory is in use. */
#include "c/script.h"

#define NAMED(name)                                                                                \
    "local mr = recording(Base, '" name "'):new(env.device, {})\n"                                 \
    "mr.name = '" name "'\n"                                                                       \
    "return mr"

static void reload(const char *body) {
    assert_ok(cumr_policy_reload(policy, script(body)));
}

TEST(blocks_go_back_to_the_script_that_made_them) {
    cumr_resource *mr = policy_open(NAMED("first"));
    cumr_buffer *buffer;
    void *first = allocate(mr, 256), *aligned;
    assert_ok(cumr_buffer_allocate(mr, 512, NULL, &buffer));
    reload(NAMED("second"));
    assert_ok(cumr_allocate_aligned(mr, 1, 4 * KIB, NULL, &aligned));
    reload(NAMED("third"));
    void *third = allocate(mr, 768);

    assert_true(is_usable(first, 256));
    assert_ok(cumr_deallocate(mr, aligned));
    assert_contains(take_notes(), "second");
    assert_ok(cumr_deallocate(mr, first));
    assert_ok(cumr_deallocate(mr, third));
    assert_ok(release_elsewhere(buffer));
    assert_notes("first 256; third 768; first 512");
    assert_fails(cumr_deallocate(mr, first), CUMR_ERROR_INVALID_ARGUMENT, "double free");
}

TEST(a_new_script_sees_the_previous_resource_and_can_wrap_it) {
    cumr_resource *mr = policy_open(NAMED("inner"));
    void *before = allocate(mr, 256);
    reload("note(env.previous.name)\n"
           "return recording(cumr.Adaptor, 'outer'):new(env.previous)");
    assert_notes("inner");
    assert_ok(cumr_deallocate(mr, allocate(mr, 512)));
    assert_ok(cumr_deallocate(mr, before));
    assert_notes("outer 512; inner 512; inner 256");
}

TEST(an_override_that_mentions_env_keeps_no_earlier_resource_alive) {
    const char *body = "local mr = Base:new(env.device, {})\n"
                       "function mr:describe() return env.settings end\n"
                       "return mr";
    policy_open(body);
    for (int i = 0; i < 3; i++) reload(body);
    assert_live(CUMR_LIVE_POOLS, 1);
}

TEST(a_new_script_can_return_the_previous_resource_with_other_overrides) {
    cumr_resource *mr = policy_open("return Base:new(env.device, {})");
    void *before = allocate(mr, 256);
    reload("env.previous.deallocate = recording(Base, 'added').deallocate\n"
           "return env.previous");
    assert_ok(cumr_deallocate(mr, allocate(mr, 512)));
    assert_ok(cumr_deallocate(mr, before));
    assert_notes("added 512; added 256");
    assert_live(CUMR_LIVE_POOLS, 1);
}

TEST(a_script_from_another_folder_requires_the_files_beside_it) {
    policy_open("return Base:new(env.device)");
    assert_ok(cumr_policy_reload(policy, SOURCE_DIR "/examples/counting.lua"));
    assert_ok(
        cumr_policy_reload(policy, script("note(type(package.searchpath('budget', package.path)))\n"
                                          "return env.previous")));
    assert_notes("string");
}

TEST(a_failed_reload_leaves_the_old_script_serving) {
    cumr_resource *mr = policy_open(NAMED("old"));
    assert_fails(cumr_policy_reload(policy, SOURCE_DIR "/absent.lua"), CUMR_ERROR_INVALID_ARGUMENT,
                 "absent.lua");
    assert_fails(cumr_policy_reload(policy, script("end")), CUMR_ERROR_SCRIPT, "policy.lua:1:");
    assert_fails(cumr_policy_reload(policy, script("return Base")), CUMR_ERROR_SCRIPT, "a class");
    assert_fails(cumr_policy_reload(policy, script("local mr = Base:new(env.device, {})\n"
                                                   "local scratch = mr:allocate(256)\n"
                                                   "error('halfway')")),
                 CUMR_ERROR_SCRIPT, "halfway");
    assert_live(CUMR_LIVE_POOLS, 1);
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
    assert_ok(allocate_elsewhere(mr, 256));
    reload("note(env.previous.name) return env.previous");
    assert_notes("old 256; old");
}

TEST(a_reload_takes_effect_on_all_devices_or_on_none) {
    skip_unless_simulated();
    configure_simulator(0, 3);
    cumr_resource *mr[3] = {policy_open(NAMED("old"))};
    assert_ok(cumr_policy_resource(policy, 1, &mr[1]));
    assert_fails(cumr_policy_reload(
                     policy, script("assert(env.device.device_id == 0, 'only 0')\n" NAMED("new"))),
                 CUMR_ERROR_SCRIPT, "only 0");
    assert_ok(cumr_policy_resource(policy, 2, &mr[2]));
    assert_live(CUMR_LIVE_POOLS, 3);
    for (size_t i = 0; i < 3; i++) assert_ok(allocate_elsewhere(mr[i], i + 1));
    assert_notes("old 1; old 2; old 3");

    reload("assert(env.previous.device == env.device)\n" NAMED("new"));
    for (size_t i = 0; i < 3; i++) assert_ok(allocate_elsewhere(mr[i], i + 1));
    assert_notes("new 1; new 2; new 3");
    cumr_resource_release(mr[1]);
    cumr_resource_release(mr[2]);
}

TEST(a_replaced_resource_with_no_blocks_ends_with_the_reload) {
    policy_open(NAMED("first"));
    for (int i = 0; i < 3; i++) {
        reload(NAMED("next"));
        assert_live(CUMR_LIVE_POOLS, 1);
    }
}

TEST(a_replaced_slab_ends_with_the_reload) {
    static const char slab[] =
        "local mr = cumr.Adaptor:new(Base:new(env.device, {}))\n"
        "local slab = assert(mr.upstream:allocate(65536))\n"
        "function mr:allocate(size) return self:adopt(slab:slice(0, size)) end\n"
        "function mr:deallocate() end\n"
        "return mr";
    assert_ok(allocate_elsewhere(policy_open(slab), KIB));
    reload("return Base:new(env.device)");
    assert_live(CUMR_LIVE_ALLOCATIONS, 0);
    assert_live(CUMR_LIVE_POOLS, 0);
}

TEST(a_replaced_resource_ends_with_its_last_block) {
    cumr_resource *mr = policy_open(NAMED("first"));
    void *ptr = allocate(mr, 256);
    reload(NAMED("second"));
    assert_live(CUMR_LIVE_POOLS, 2);
    assert_ok(cumr_deallocate(mr, ptr));
    assert_notes("first 256");
    assert_live(CUMR_LIVE_POOLS, 1);
}

static cumr_status reload_from(void *user, const cumr_value *arguments, size_t count,
                               cumr_value *result) {
    (void)user, (void)arguments, (void)count, (void)result;
    return cumr_policy_reload(policy, script(NAMED("new")));
}

static const cumr_host_function reloading = {"reload", reload_from, NULL, 0};

TEST(an_override_that_has_itself_replaced_finishes_its_call) {
    cumr_resource *mr = policy_open_with("local mr = recording(Base, 'old'):new(env.device, {})\n"
                                         "function mr:allocate(size, stream)\n"
                                         "  env.host.reload()\n"
                                         "  return Base.allocate(self, size, stream)\n"
                                         "end\n"
                                         "return mr",
                                         &reloading, 1);
    void *old = allocate(mr, 256);
    assert_ok(allocate_elsewhere(mr, 512));
    assert_ok(cumr_deallocate(mr, old));
    assert_notes("new 512; old 256");
}

TEST(a_reload_from_inside_a_reload_is_refused) {
    cumr_resource *mr = policy_open_with(NAMED("old"), &reloading, 1);
    assert_fails(cumr_policy_reload(policy, script("env.host.reload()")), CUMR_ERROR_SCRIPT,
                 "already running");
    assert_ok(allocate_elsewhere(mr, 256));
    assert_notes("old 256");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED(blocks_go_back_to_the_script_that_made_them),
        SCRIPTED(a_new_script_sees_the_previous_resource_and_can_wrap_it),
        SCRIPTED(an_override_that_mentions_env_keeps_no_earlier_resource_alive),
        SCRIPTED(a_new_script_can_return_the_previous_resource_with_other_overrides),
        SCRIPTED(a_script_from_another_folder_requires_the_files_beside_it),
        SCRIPTED(a_failed_reload_leaves_the_old_script_serving),
        SCRIPTED(a_reload_takes_effect_on_all_devices_or_on_none),
        SCRIPTED(a_replaced_resource_with_no_blocks_ends_with_the_reload),
        SCRIPTED(a_replaced_slab_ends_with_the_reload),
        SCRIPTED(a_replaced_resource_ends_with_its_last_block),
        SCRIPTED(an_override_that_has_itself_replaced_finishes_its_call),
        SCRIPTED(a_reload_from_inside_a_reload_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
