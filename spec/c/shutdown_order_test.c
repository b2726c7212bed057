/* The Lua state, the resource, cumr's own stream, the buffers and the driver end in every order. */
#include "c/shutdown.h"

#include <stdio.h>
#include <stdlib.h>

enum { THINGS = COUNT_OF(shutdown_common_steps), ORDERS = 5 * 4 * 3 * 2 };
enum { MIXES_ON_SIMULATOR = IS_SANITIZED ? 2 : 8 };

/* The number's digits, in the factorial base, each choose one of the things that are left. */
static void write_order(size_t number, char *text, size_t size) {
    const char *left[THINGS];
    for (size_t i = 0; i < THINGS; i++) left[i] = shutdown_common_steps[i].name;
    for (size_t count = THINGS, length = 0; count; number /= count--) {
        const char **chosen = &left[number % count];
        length += (size_t)snprintf(text + length, size - length, length ? " %s" : "%s", *chosen);
        *chosen = left[count - 1];
    }
}

/* A process is dear on a GPU or under a sanitizer. CUMR_SPEC_EVERY_MIX asks for every mix. */
static size_t mixes_for_each_order(void) {
    if (getenv("CUMR_SPEC_EVERY_MIX")) return MIXES;
    return gate_is_simulated() ? MIXES_ON_SIMULATOR : 1;
}

TEST(in_every_order_a_block_is_released_once_and_the_process_is_quiet) {
    for (size_t number = 0; number < ORDERS; number++) {
        char order[64];
        write_order(number, order, sizeof order);
        shutdown_add_mixes(order, mixes_for_each_order());
    }
    shutdown_assert_cases_pass();
}

static bool is_left_out(size_t number, cover_kind cover) {
    size_t turn = number + number / 3;
    if (mixes_for_each_order() == MIXES) return false;
    if (!gate_is_simulated()) return turn % 9 != cover;
    return IS_SANITIZED && UNDER_ROUTER + turn % (COVERS - UNDER_ROUTER) != cover;
}

TEST(so_it_is_under_a_router_a_watcher_and_levels) {
    for (size_t number = 0; number < ORDERS; number++) {
        char order[64];
        write_order(number, order, sizeof order);
        for (cover_kind cover = UNDER_ROUTER; cover < COVERS; cover++) {
            if (is_left_out(number, cover)) continue;
            shutdown_cover(cover);
            shutdown_add_mixes(order, mixes_for_each_order() == MIXES ? MIXES : 1);
        }
    }
    shutdown_assert_cases_pass();
}

/* While the stage's blocks are live, so that the new one cannot have the address of any. */
static void serve_without_lua(void) {
    void *ptr;
    EXPECT_OK(cumr_allocate(stage.mr, KIB, stage.stream_handle, &ptr));
    EXPECT_OK(cumr_deallocate(stage.mr, ptr));
    if (stage.which->cover != UNDER_ROUTER) return;
    EXPECT_OK(cumr_tag_set("unknown"));
    EXPECT_FAILURE(cumr_allocate(stage.mr, KIB, stage.stream_handle, &ptr), CUMR_ERROR_STATE_CLOSED,
                   "closed");
    EXPECT_OK(cumr_tag_set(NULL));
}

static const shutdown_step steps[] = {{"serve", serve_without_lua, 0}};

TEST(they_serve_when_lua_is_gone_and_a_router_only_the_cases_that_it_knows) {
    for (cover_kind cover = UNDER_ROUTER; cover < COVERS; cover++) {
        shutdown_cover(cover);
        for (size_t turn = 0; turn < (gate_is_simulated() ? STATE_PLUGIN * SOURCES : 1); turn++)
            shutdown_add((state_kind)(turn % STATE_PLUGIN), (source_kind)(turn / STATE_PLUGIN),
                         (holder_kind)(turn % HELD_BY_LUA),
                         "state serve buffer resource stream driver");
    }
    shutdown_assert_cases_pass();
}

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(in_every_order_a_block_is_released_once_and_the_process_is_quiet),
        cmocka_unit_test(so_it_is_under_a_router_a_watcher_and_levels),
        cmocka_unit_test(they_serve_when_lua_is_gone_and_a_router_only_the_cases_that_it_knows)};
    return shutdown_main(count, arguments, steps, COUNT_OF(steps), tests, COUNT_OF(tests));
}
