/* Sweeps of the Lua functions that take a policy's env. */
#include "c/sweep_lua.h"

/* clang-format off */
static const sweep rows[] = {
    MEMBER("keep", "local env = {} ", "return cumr.keep(env, 'counts', { runs = 1 })",
           "result.runs == 1 and cumr.keep(env, 'counts', {}) == result", LUA),
    MEMBER("settings_under", "local env = { settings = { ['limit.a'] = '1', b = '2' } } ",
           "return cumr.settings_under(env, 'limit.')", "result.a == '1' and not result.b", LUA),
};
/* clang-format on */

int main(int argc, char **argv) {
    const sweep_table table = {.rows = rows, .count = COUNT_OF(rows)};
    return sweep_main(&table, argc, argv);
}
