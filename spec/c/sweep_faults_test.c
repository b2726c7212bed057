/* The faults themselves: a sweep proves nothing if they strike in the wrong place, or nowhere. */
#include "c/faults.h"
#include "c/script.h"

#include <stdlib.h>

static int teardown(void **state) {
    fault_plan((fault){0});
    return script_teardown(state);
}

/* Bit i says that the ith of four slices failed. Each makes one allocation. */
static unsigned failed_slices(fault planned) {
    cumr_buffer *whole, *slice;
    unsigned failed = 0;
    assert_ok(cumr_buffer_from_handle(&failed, sizeof failed, NULL, NULL, NULL, &whole));
    fault_plan(planned);
    for (unsigned i = 0; i < 4; i++) {
        fault_arm();
        failed |= (unsigned)(cumr_buffer_slice(whole, 0, 1, &slice) != CUMR_OK) << i;
        fault_disarm();
        assert_ok(cumr_buffer_release(slice));
    }
    assert_ok(cumr_buffer_release(whole));
    return failed;
}

TEST(a_host_fault_strikes_the_nth_allocation_or_all_from_it) {
    assert_int_equal(failed_slices((fault){HOST, .n = 2}), 0x2);
    assert_int_equal(failed_slices((fault){HOST, .persists = true, .n = 2}), 0xE);
    assert_true(fault_has_struck());
    assert_int_equal(failed_slices((fault){HOST, .persists = true, .n = 5}), 0);
    assert_false(fault_has_struck());
}

TEST(a_host_fault_spares_the_simulator_and_the_test) {
    skip_unless_simulated();
    fault_plan((fault){HOST, .persists = true, .n = 1});
    fault_arm();
    host_stream_destroy(host_stream_create());
    void *volatile own = malloc(1);
    free(own);
    assert_false(fault_has_struck());
}

TEST(the_libraries_allocate_in_no_way_that_faults_miss) {
    assert_string_equal(fault_blind_spot() ? fault_blind_spot() : "", "");
}

static int make_table(lua_State *L) {
    lua_newtable(L);
    return 0;
}

static int outcome_of_making_a_table(lua_State *L) {
    lua_pushcfunction(L, make_table);
    fault_arm();
    int outcome = lua_pcall(L, 0, 0, 0);
    fault_disarm();
    return outcome;
}

TEST(a_fault_in_a_lua_heap_outlasts_the_emergency_collection_and_no_more) {
    lua_State *L = host_open();
    for (fault_kind kind = HOST; kind <= LUA; kind += LUA - HOST) {
        if (kind == LUA) fault_watch(L);
        fault_plan((fault){kind, .n = 1});
        assert_int_equal(outcome_of_making_a_table(L), LUA_ERRMEM);
        assert_int_equal(outcome_of_making_a_table(L), LUA_OK);
    }
    fault_plan((fault){HOST, .persists = true, .n = 1});
    assert_int_equal(outcome_of_making_a_table(L), LUA_OK);
}

#define FAULTY(test) cmocka_unit_test_setup_teardown(test, script_setup, teardown)

int main(void) {
    const struct CMUnitTest tests[] = {
        FAULTY(a_host_fault_strikes_the_nth_allocation_or_all_from_it),
        FAULTY(a_host_fault_spares_the_simulator_and_the_test),
        FAULTY(the_libraries_allocate_in_no_way_that_faults_miss),
        FAULTY(a_fault_in_a_lua_heap_outlasts_the_emergency_collection_and_no_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
