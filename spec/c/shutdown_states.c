/* The kinds of Lua state that a shutdown case can have. */
#include "c/shutdown.h"

#include <cumr/binding.h>
#include <cumr/plugin.h>
#include <cumr/policy.h>

#include <dlfcn.h>
#include <lauxlib.h>
#include <lualib.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SCRIPT SOURCE_DIR "/spec/fixtures/lua/shutdown_policy.lua"
#define MODULE BUILD_DIR "/cumr.so"
#define PLUGIN BUILD_DIR "/libcumr_plugin.so"

void (*state_host_call)(void);

static bool is_open;
static cumr_policy *owned;
static cumr_resource *door;
static const char *code_at_the_door;
static lua_State *host;
static pthread_mutex_t host_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

/* libcumr_lua's, unless the state has the module: that has a copy of its own. */
static struct {
    __typeof__(cumr_lua_check_resource) *check_resource;
    __typeof__(cumr_lua_check_buffer) *check_buffer;
    __typeof__(cumr_lua_push_stream) *push_stream;
    __typeof__(cumr_lua_push_class) *push_class;
} binding = {cumr_lua_check_resource, cumr_lua_check_buffer, cumr_lua_push_stream,
             cumr_lua_push_class};

static struct {
    void *library;
    __typeof__(cumr_plugin_alloc) *alloc;
    __typeof__(cumr_plugin_free) *free;
    __typeof__(cumr_plugin_close) *close;
} plugin;

static void expect_in_file(const void *function_pointer, const char *path) {
    void *address;
    Dl_info found;
    memcpy(&address, function_pointer, sizeof address);
    EXPECT(dladdr(address, &found) && strcmp(found.dli_fname, path) == 0);
}

static void look_up(void *function_pointer, void *library, const char *path, const char *name) {
    void *address = dlsym(library, name);
    memcpy(function_pointer, &address, sizeof address);
    expect_in_file(function_pointer, path);
}

static int hand_over(lua_State *L) {
    cumr_buffer *view = binding.check_buffer(L, 1);
    stage_add_block(HELD_AS_VIEW, cumr_buffer_ptr(view), view);
    return 0;
}

static int show(lua_State *L) {
    lua_getfield(L, 1, "ptr");
    stage_add_block(HELD_BY_LUA, (void *)(uintptr_t)luaL_checkinteger(L, -1), NULL);
    return 0;
}

static int call_host(lua_State *L) {
    (void)L;
    state_host_call();
    return 0;
}

/* With warnings on, since that is where a host's state reports what has no caller. */
static void define_globals(lua_State *L, void *user) {
    (void)user;
    lua_warning(L, "@on", 0);
    lua_register(L, "hand_over", hand_over);
    lua_register(L, "show", show);
    lua_register(L, "call_host", call_host);
    binding.push_class(L, "Custom", trace_create_custom, NULL);
    lua_setglobal(L, "Custom");
    if (!stage.lua_has_stream) return;
    binding.push_stream(L, stage.stream);
    lua_setglobal(L, "stream");
}

static int run_code_and_refuse(lua_State *L) {
    if (luaL_dostring(L, code_at_the_door)) return lua_error(L);
    lua_pushnil(L);
    lua_pushliteral(L, "the code has run");
    return 2;
}

/* A host gets into a policy's state only through an override. This one's resource has no device, so
 * it works after the driver's end too. */
static void prepare_policy(lua_State *L, void *user) {
    define_globals(L, user);
    if (luaL_dostring(L, "return require('cumr').MemoryResource:extend('Door'):new()"))
        lua_error(L);
    lua_pushcfunction(L, run_code_and_refuse);
    lua_setfield(L, -2, "allocate");
    door = cumr_lua_check_resource(L, -1);
}

static void open_policy(const char *source) {
    const cumr_setting setting = {"source", source};
    const cumr_policy_options options = {.struct_size = sizeof options,
                                         .settings = &setting,
                                         .setting_count = 1,
                                         .prepare = prepare_policy};
    EXPECT_OK(cumr_policy_load(SCRIPT, &options, &owned));
    EXPECT_OK(cumr_policy_resource(owned, 0, &stage.mr));
}

static void lock_host(void *user) {
    (void)user;
    EXPECT(pthread_mutex_lock(&host_lock) == 0);
}

static void unlock_host(void *user) {
    (void)user;
    EXPECT(pthread_mutex_unlock(&host_lock) == 0);
}

static void call_chunk(int loaded, int argument_count, int result_count) {
    if (loaded == LUA_OK && lua_pcall(host, argument_count, result_count, 0) == LUA_OK) return;
    expect_failed(lua_tostring(host, -1), __FILE__, __LINE__);
}

/* Lua is left with the only handle on the module, so that lua_close unloads it. */
static void require_module(void) {
    EXPECT(!dlopen(MODULE, RTLD_NOW | RTLD_NOLOAD));
    int loaded = luaL_loadstring(host, "package.cpath = ... return require('cumr').live");
    lua_pushliteral(host, BUILD_DIR "/?.so");
    call_chunk(loaded, 1, 1);
    lua_CFunction live = lua_tocfunction(host, -1);
    expect_in_file(&live, MODULE);
    void *library = dlopen(MODULE, RTLD_NOW | RTLD_NOLOAD);
    EXPECT(library);
    look_up(&binding.check_resource, library, MODULE, "cumr_lua_check_resource");
    look_up(&binding.check_buffer, library, MODULE, "cumr_lua_check_buffer");
    look_up(&binding.push_stream, library, MODULE, "cumr_lua_push_stream");
    look_up(&binding.push_class, library, MODULE, "cumr_lua_push_class");
    EXPECT(dlclose(library) == 0);
}

static void open_host(const char *source) {
    const cumr_lua_hooks hooks = {
        .struct_size = sizeof hooks, .lock = lock_host, .unlock = unlock_host};
    lock_host(NULL);
    host = luaL_newstate();
    EXPECT(host);
    luaL_openlibs(host);
    if (stage.which->state == STATE_MODULE) require_module();
    else luaL_requiref(host, "cumr", luaopen_cumr, 0);
    if (stage.which->state == STATE_LOCKED) cumr_lua_set_hooks(host, &hooks);
    define_globals(host, NULL);
    int loaded = luaL_loadstring(
        host, "local path, source = ...\n"
              "return assert(loadfile(path)) { device = 0, settings = { source = source } }");
    lua_pushliteral(host, SCRIPT);
    lua_pushstring(host, source);
    call_chunk(loaded, 2, 1);
    stage.mr = binding.check_resource(host, -1);
    lua_settop(host, 0);
    unlock_host(NULL);
}

static void copy_file(const char *path, int destination) {
    char bytes[4096];
    FILE *file = fopen(path, "rb");
    EXPECT(file);
    for (size_t count; (count = fread(bytes, 1, sizeof bytes, file)) > 0;)
        EXPECT(write(destination, bytes, count) == (ssize_t)count);
    fclose(file);
}

/* A copy, because the program may be linked to the plug-in, which no dlclose would then unload. */
static void open_plugin(const char *source) {
    char path[] = BUILD_DIR "/plugin-XXXXXX", settings[64];
    int copy = mkstemp(path);
    EXPECT(copy >= 0);
    copy_file(PLUGIN, copy);
    close(copy);
    plugin.library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    unlink(path);
    if (!plugin.library) expect_failed(dlerror(), __FILE__, __LINE__);
    look_up(&plugin.alloc, plugin.library, path, "cumr_plugin_alloc");
    look_up(&plugin.free, plugin.library, path, "cumr_plugin_free");
    look_up(&plugin.close, plugin.library, path, "cumr_plugin_close");
    snprintf(settings, sizeof settings, "source=%s", source);
    setenv("CUMR_POLICY", SCRIPT, 1);
    setenv("CUMR_SETTINGS", settings, 1);
}

void *plugin_allocate(size_t size) {
    return plugin.alloc(size, 0, stage.stream_handle);
}

void plugin_free(void *ptr) {
    plugin.free(ptr, 0, 0, stage.stream_handle);
}

void plugin_unload(void) {
    EXPECT(dlclose(plugin.library) == 0);
}

void state_open(void) {
    char source[32];
    snprintf(source, sizeof source, "%s+%s", shutdown_source_names[stage.which->source],
             shutdown_cover_names[stage.which->cover]);
    if (stage.which->state == STATE_POLICY) open_policy(source);
    else if (stage.which->state == STATE_PLUGIN) open_plugin(source);
    else open_host(source);
    is_open = true;
}

bool state_is_open(void) {
    return is_open;
}

void state_run(const char *code) {
    if (owned) {
        void *ptr;
        code_at_the_door = code;
        EXPECT_FAILURE(cumr_allocate(door, 1, NULL, &ptr), CUMR_ERROR_REFUSED, "the code has run");
        return;
    }
    EXPECT(host);
    lock_host(NULL);
    call_chunk(luaL_loadstring(host, code), 0, 0);
    unlock_host(NULL);
}

void state_close_by(const char *code) {
    is_open = false;
    trace("closing");
    state_run(code);
}

void state_close(void) {
    is_open = false;
    trace("closing");
    if (stage.which->state == STATE_PLUGIN) plugin.close();
    cumr_resource_release(door);
    cumr_policy_close(owned);
    door = NULL;
    owned = NULL;
    if (!host) return;
    lock_host(NULL);
    lua_close(host);
    host = NULL;
    unlock_host(NULL);
}
