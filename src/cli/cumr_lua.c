/* cumr-lua: runs a script as lua does, with cumr built in. */
#include "binding/state/bridge.h"
#include "cli/replay/command.h"
#include "core/base/status.h"
#include "core/device/backend.h"

#include <getopt.h>
#include <lualib.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PROGRAM "cumr-lua"
#define MISUSE(...) CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

static const char usage[] =
    "usage: " PROGRAM " [options] [script [args]]\n"
    "       " PROGRAM " replay LOG [options]\n"
    "Runs a Lua 5.4 script in which require \"cumr\" works, or replays an allocation log under\n"
    "policies: see " PROGRAM " replay --help.\n"
    "\n"
    "  -e CODE           run CODE before the script; may be repeated\n"
    "  -W                turn Lua's warnings on\n"
    "  --backend NAME    cuda, sim or auto (default: CUMR_BACKEND, or else auto)\n"
    "  -v, --version     print the version\n"
    "  -h, --help        print this text\n"
    "  --                stop reading options\n"
    "  -                 run standard input as the script\n";

typedef struct {
    int count;
    char **words;
    int script; /* its index, or count if there is none */
    const char *backend;
    const char **snippets;
    int snippet_count;
    bool replays, warns, wants_help, wants_version;
} command;

static lua_State *running;

static bool is(const char *word, const char *name) {
    return strcmp(word, name) == 0;
}

/* As in lua, the options end at the script's name, and the words after it are the script's. */
static cumr_status parse(command *self) {
    static const struct option names[] = {{"backend", required_argument, NULL, 'b'},
                                          {"help", no_argument, NULL, 'h'},
                                          {"version", no_argument, NULL, 'v'},
                                          {0}};
    for (int option = 0; option != -1; self->script = optind) {
        const char *word = self->words[optind];
        self->replays = word && is(word, "replay");
        switch (option = getopt_long(self->count, self->words, "+:e:hvW", names, NULL)) {
        case 'b': CUMR_TRY(cumr_backend_select(self->backend = optarg)); break;
        case 'e': self->snippets[self->snippet_count++] = optarg; break;
        case 'h': self->wants_help = true; break;
        case 'v': self->wants_version = true; break;
        case 'W': self->warns = true; break;
        case ':': return MISUSE("'%s' needs a value", word);
        case '?': return MISUSE("unrecognized option '%s'", word);
        }
    }
    if (self->replays && (self->snippet_count || self->warns || self->wants_version))
        return MISUSE("only --backend may come before replay; for a script, write ./replay");
    return CUMR_OK;
}

static void raise_interrupt(lua_State *L, lua_Debug *event) {
    (void)event;
    lua_sethook(L, NULL, 0, 0);
    luaL_error(L, "interrupted!");
}

/* lua_sethook is made to be called from a signal handler. A second signal ends the process. */
static void on_interrupt(int number) {
    signal(number, SIG_DFL);
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c) */
    lua_sethook(running, raise_interrupt, LUA_MASKCALL | LUA_MASKRET | LUA_MASKCOUNT, 1);
}

static int add_traceback(lua_State *L) {
    const char *message = lua_tostring(L, 1);
    if (!message && luaL_callmeta(L, 1, "__tostring") && lua_type(L, -1) == LUA_TSTRING) return 1;
    if (!message) message = lua_pushfstring(L, "(error object is a %s value)", luaL_typename(L, 1));
    luaL_traceback(L, L, message, 1);
    return 1;
}

/* From arg as it is now, which -e may have changed. */
static int push_arguments(lua_State *L) {
    if (lua_getglobal(L, "arg") != LUA_TTABLE) luaL_error(L, "'arg' is not a table");
    int table = lua_gettop(L), count = (int)luaL_len(L, table);
    luaL_checkstack(L, count, "too many arguments");
    for (int i = 1; i <= count; i++) lua_rawgeti(L, table, i);
    lua_remove(L, table);
    return count;
}

/* Calls a chunk that was loaded with that result, under the handler at index 2. */
static void call_chunk(lua_State *L, int loaded, bool takes_arguments) {
    if (loaded != LUA_OK) lua_error(L);
    int count = takes_arguments ? push_arguments(L) : 0;
    signal(SIGINT, on_interrupt);
    int result = lua_pcall(L, count, 0, 2);
    signal(SIGINT, SIG_DFL);
    if (result != LUA_OK) lua_error(L);
}

static int run(lua_State *L) {
    const command *self = lua_touserdata(L, 1);
    lua_pushcfunction(L, add_traceback);
    luaL_openlibs(L);
    luaL_requiref(L, "cumr", luaopen_cumr, 0);
    cumr_bridge_of(L)->prints_reports = true;
    if (self->warns) lua_warning(L, "@on", 0);

    bool has_script = self->script < self->count;
    lua_newtable(L);
    for (int i = 0; i < self->count; i++) {
        lua_pushstring(L, self->words[i]);
        lua_rawseti(L, -2, has_script ? i - self->script : i);
    }
    lua_setglobal(L, "arg");

    for (int i = 0; i < self->snippet_count; i++) {
        const char *code = self->snippets[i];
        call_chunk(L, luaL_loadbuffer(L, code, strlen(code), "=(command line)"), false);
    }
    if (has_script) {
        char **words = self->words + self->script;
        bool is_stdin = is(words[0], "-") && !is(words[-1], "--");
        call_chunk(L, luaL_loadfile(L, is_stdin ? NULL : words[0]), true);
    } else if (!self->snippet_count) {
        call_chunk(L, luaL_loadfile(L, NULL), false);
    }
    return 0;
}

static void announce_simulator(const char *reason) {
    fprintf(stderr, PROGRAM ": no usable GPU (%s); using the simulator\n", reason);
}

static int run_in_new_state(command *self) {
    running = luaL_newstate();
    if (!running) {
        fputs(PROGRAM ": not enough memory\n", stderr);
        return EXIT_FAILURE;
    }
    lua_pushcfunction(running, run);
    lua_pushlightuserdata(running, self);
    int result = lua_pcall(running, 1, 0, 0);
    if (result != LUA_OK) {
        const char *message = lua_tostring(running, -1);
        fflush(stdout);
        fprintf(stderr, PROGRAM ": %s\n", message ? message : "(error with no message)");
    }
    cumr_poll(); /* for Watchers, while the script's files are still open */
    lua_close(running);
    return result == LUA_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int execute(command *self) {
    if (parse(self) != CUMR_OK) {
        fprintf(stderr, PROGRAM ": %s\n%s", cumr_last_error(), usage);
        return EXIT_FAILURE;
    }
    bool has_code = self->script < self->count || self->snippet_count;
    if (self->wants_version) printf(PROGRAM " %s (" LUA_RELEASE ")\n", cumr_version());
    if (self->wants_help) fputs(usage, stdout);
    if (self->wants_help || (self->wants_version && !has_code)) return EXIT_SUCCESS;
    cumr_backend_prefer_auto(announce_simulator);
    if (self->replays) return replay_main(PROGRAM, self->words + self->script, self->backend);
    if (!has_code && isatty(STDIN_FILENO)) {
        fputs(usage, stderr);
        return EXIT_FAILURE;
    }
    return run_in_new_state(self);
}

int main(int argc, char **argv) {
    command self = {
        .count = argc, .words = argv, .snippets = calloc((size_t)argc + 1, sizeof(char *))};
    if (!self.snippets) return EXIT_FAILURE;
    int code = execute(&self);
    free(self.snippets);
    return code;
}
