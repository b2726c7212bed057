/* cumr's libraries are unloaded while C still holds memory. For the module that is the step
 * "state", whose lua_close unloads it; for the plug-in it is "resource", which is its dlclose. */
#include "c/shutdown.h"

/* Every order of the other steps has the module too; see shutdown_order_test.c. */
TEST(memory_outlives_the_module_that_lua_close_unloads) {
    for (size_t source = 0; source < SOURCES; source++)
        for (size_t holder = 0; holder < HELD_BY_LUA; holder++)
            if (gate_is_simulated() || (source == FROM_POOL && holder == HELD_AS_VIEW))
                shutdown_add(STATE_MODULE, (source_kind)source, (holder_kind)holder,
                             "state resource stream buffer driver");
    shutdown_assert_cases_pass();
}

static void add_for_the_plugin(const char *words, source_kind source_on_gpu) {
    for (size_t source = 0; source < FROM_CUSTOM; source++)
        if (gate_is_simulated() || source == source_on_gpu)
            shutdown_add(STATE_PLUGIN, (source_kind)source, HELD_AS_POINTER, words);
    shutdown_assert_cases_pass();
}

TEST(a_dlclose_of_the_plugin_leaves_its_policy_serving_until_the_exit) {
    add_for_the_plugin("resource buffer stream driver", FROM_CACHE);
}

TEST(pointers_outlive_the_plugins_close_and_its_dlclose) {
    add_for_the_plugin("state resource stream buffer driver", FROM_VMM);
}

TEST(pointers_outlive_the_plugins_dlclose_and_the_driver) {
    add_for_the_plugin("resource driver stream buffer", FROM_POOL);
}

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_outlives_the_module_that_lua_close_unloads),
        cmocka_unit_test(a_dlclose_of_the_plugin_leaves_its_policy_serving_until_the_exit),
        cmocka_unit_test(pointers_outlive_the_plugins_close_and_its_dlclose),
        cmocka_unit_test(pointers_outlive_the_plugins_dlclose_and_the_driver)};
    return shutdown_main(count, arguments, NULL, 0, tests, COUNT_OF(tests));
}
