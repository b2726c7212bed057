/* cumr.IPCSocket: just enough of Unix sockets for a script to pass descriptors, as Lua has none. */
#include "resources/ipc/socket.h"
#include "binding/types/types.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { RETRY_MILLISECONDS = 10, STEP_MILLISECONDS = 100 };

typedef struct {
    int fd;
    bool is_listener;
    struct stat file; /* that a listener made */
    struct sockaddr_un address;
} endpoint;

static endpoint *check_self(cumr_bridge *bridge, lua_State *L) {
    return cumr_lua_object_at(bridge, L, 1, CUMR_SOCKET_TYPE, NULL);
}

int cumr_lua_check_socket(cumr_bridge *bridge, lua_State *L, int index) {
    if (lua_type(L, index) == LUA_TNUMBER) {
        size_t fd = cumr_lua_check_count(L, index, "socket");
        return fd < INT_MAX ? (int)fd : INT_MAX;
    }
    if (!cumr_lua_test(bridge, L, index, CUMR_SOCKET_TYPE))
        cumr_lua_type_error(L, index, "socket", "a cumr.IPCSocket or a file descriptor");
    const endpoint *self = cumr_lua_object_at(bridge, L, index, CUMR_SOCKET_TYPE, "socket");
    if (self->is_listener) cumr_lua_error(L, "socket is listening; use what its accept returns");
    return self->fd;
}

int cumr_lua_check_timeout(lua_State *L, int index) {
    if (lua_isnoneornil(L, index)) return -1;
    if (lua_type(L, index) != LUA_TNUMBER)
        cumr_lua_type_error(L, index, "timeout", "a number of seconds");
    lua_Number milliseconds = lua_tonumber(L, index) * 1000;
    if (isnan(milliseconds) || milliseconds < 0) cumr_lua_error(L, "timeout must be 0 or more");
    return milliseconds < INT_MAX ? (int)milliseconds : -1;
}

static int do_nothing(lua_State *L) {
    (void)L;
    return 0;
}

/* An interpreter answers Ctrl-C by setting a hook, which needs a call to run in. So long waits go
 * in steps, with this between them. It may raise, or close any socket. */
static void let_hooks_run(lua_State *L) {
    lua_pushcfunction(L, do_nothing);
    lua_call(L, 0, 0);
}

/* Returns 0 for input, EAGAIN if there is time for another step, or another value for errno. */
static int wait_a_step(int fd, int64_t deadline) {
    int64_t end = cumr_deadline_after(STEP_MILLISECONDS);
    int cause = cumr_socket_wait(fd, POLLIN, end < deadline ? end : deadline);
    return cause == ETIMEDOUT && end < deadline ? EAGAIN : cause;
}

int cumr_lua_await_input(cumr_bridge *bridge, lua_State *L, int index, int timeout) {
    int64_t deadline = cumr_deadline_after(timeout);
    cumr_lua_check(bridge, L, cumr_socket_check(cumr_lua_check_socket(bridge, L, index)));
    while (wait_a_step(cumr_lua_check_socket(bridge, L, index), deadline) == EAGAIN)
        let_hooks_run(L);
    int64_t left = deadline - cumr_deadline_after(0);
    return timeout < 0 ? timeout : left > 0 ? (int)left : 0;
}

static void release(void *object) {
    endpoint *self = object;
    struct stat now;
    if (self->is_listener && lstat(self->address.sun_path, &now) == 0 &&
        now.st_ino == self->file.st_ino && now.st_dev == self->file.st_dev)
        unlink(self->address.sun_path);
    if (self->fd >= 0) close(self->fd);
    free(self);
}

/* Pushes an IPCSocket that has no file descriptor yet. */
static endpoint *new_endpoint(cumr_bridge *bridge, lua_State *L) {
    const cumr_lua_owner *result = cumr_lua_new_owned(bridge, L, CUMR_SOCKET_TYPE);
    endpoint *self = calloc(1, sizeof *self);
    if (!self) cumr_lua_error(L, CUMR_NO_HOST_MEMORY_TEXT);
    self->fd = -1;
    cumr_lua_fill_owned(bridge, result, self);
    return self;
}

static endpoint *new_endpoint_at_path(cumr_bridge *bridge, lua_State *L) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *path = cumr_lua_check_text(L, 1, "path");
    if (!*path || strlen(path) >= sizeof address.sun_path)
        cumr_lua_error(L, "a socket's path has 1 to %d bytes, not %d",
                       (int)sizeof address.sun_path - 1, (int)strlen(path));
    memcpy(address.sun_path, path, strlen(path) + 1);
    endpoint *self = new_endpoint(bridge, L);
    self->address = address;
    return self;
}

/* Returns the IPCSocket on top, or closes it and returns the failure. */
static int finish(cumr_bridge *bridge, lua_State *L, const char *action, int cause) {
    if (!cause) return 1;
    endpoint *self = cumr_lua_take_owned(bridge, lua_touserdata(L, -1));
    char text[sizeof self->address.sun_path + 32];
    snprintf(text, sizeof text, "%s %s", action, self->address.sun_path);
    release(self);
    return cumr_lua_outcome(bridge, L, cumr_socket_failure(text, cause));
}

/* These return 0 or a value for errno. */
static int connect_once(const struct sockaddr_un *address, int type, int *fd) {
    *fd = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (*fd >= 0 && connect(*fd, (const struct sockaddr *)address, sizeof *address) == 0) return 0;
    int cause = errno;
    if (*fd >= 0) close(*fd);
    *fd = -1;
    return cause;
}

/* Asking with the wrong type of socket does not disturb a listener that is still there. */
static void remove_if_abandoned(const struct sockaddr_un *address) {
    struct stat file;
    int fd;
    if (lstat(address->sun_path, &file) != 0 || !S_ISSOCK(file.st_mode)) return;
    if (connect_once(address, SOCK_SEQPACKET, &fd) == ECONNREFUSED) unlink(address->sun_path);
    if (fd >= 0) close(fd);
}

/* Nobody can connect before the listen, by when the file is the user's alone. */
static int begin_listening(endpoint *self) {
    const char *path = self->address.sun_path;
    remove_if_abandoned(&self->address);
    self->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (self->fd < 0 || bind(self->fd, (struct sockaddr *)&self->address, sizeof self->address) ||
        lstat(path, &self->file))
        return errno;
    self->is_listener = true;
    return chmod(path, S_IRUSR | S_IWUSR) || listen(self->fd, SOMAXCONN) ? errno : 0;
}

static int socket_listen(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    return finish(bridge, L, "listen at", begin_listening(new_endpoint_at_path(bridge, L)));
}

static int socket_connect(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    int timeout = lua_isnoneornil(L, 2) ? 0 : cumr_lua_check_timeout(L, 2), cause;
    int64_t deadline = cumr_deadline_after(timeout);
    endpoint *self = new_endpoint_at_path(bridge, L);
    for (;;) {
        cause = connect_once(&self->address, SOCK_STREAM, &self->fd);
        if (!timeout || (cause != ENOENT && cause != ECONNREFUSED && cause != EAGAIN)) break;
        cause = ETIMEDOUT;
        if (cumr_deadline_after(0) >= deadline) break;
        poll(NULL, 0, RETRY_MILLISECONDS);
        let_hooks_run(L);
    }
    return finish(bridge, L, "connect to", cause);
}

static int socket_accept(lua_State *L) {
    cumr_bridge *bridge = cumr_lua_bridge(L);
    if (!check_self(bridge, L)->is_listener)
        cumr_lua_error(L, "only a socket from listen can accept");
    int64_t deadline = cumr_deadline_after(cumr_lua_check_timeout(L, 2));
    endpoint *accepted = new_endpoint(bridge, L);
    int cause = 0;
    accepted->address = check_self(bridge, L)->address;
    while ((!cause || cause == EAGAIN) && accepted->fd < 0) {
        let_hooks_run(L);
        int listener = check_self(bridge, L)->fd;
        accepted->fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (accepted->fd >= 0 || errno == EINTR || errno == ECONNABORTED) cause = 0;
        else cause = errno == EAGAIN ? wait_a_step(listener, deadline) : errno;
    }
    return finish(bridge, L, "accept at", cause);
}

static void push_fd(cumr_bridge *bridge, lua_State *L) {
    lua_pushinteger(L, check_self(bridge, L)->fd);
}

static const luaL_Reg methods[] = {{"listen", socket_listen},
                                   {"connect", socket_connect},
                                   {"accept", socket_accept},
                                   {NULL, NULL}};
static const cumr_property properties[] = {
    {"fd", push_fd}, {"is_closed", cumr_lua_push_is_closed}, {NULL, NULL}};

const cumr_lua_type cumr_lua_socket_type = {"cumr.IPCSocket", "the socket", CUMR_SOCKET_TYPE, NULL,
                                            methods,          properties,   release};
