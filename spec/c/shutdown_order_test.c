/* The Lua state, the resource, cumr's own stream, the buffers and the driver end in every order. */
#include "c/shutdown.h"

#include <stdio.h>
#include <stdlib.h>

enum { THINGS = COUNT_OF(shutdown_common_steps), ORDERS = 5 * 4 * 3 * 2, MIXES_ON_SIMULATOR = 8 };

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

/* A process is dear on a GPU. CUMR_SPEC_EVERY_MIX asks for the whole cross product. */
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

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(in_every_order_a_block_is_released_once_and_the_process_is_quiet)};
    return shutdown_main(count, arguments, NULL, 0, tests, COUNT_OF(tests));
}
