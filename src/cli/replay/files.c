/* The files that a replay names. They are checked first, since it may take long. */
#include "cli/replay/replay.h"
#include "core/base/status.h"

#include <errno.h>
#include <fcntl.h>
#include <lauxlib.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static cumr_status cannot(const char *what, const char *name) {
    return CUMR_FAIL(CUMR_ERROR_IO, "cannot %s %s: %s", what, name, strerror(errno));
}

bool files_is_pipe(const char *policy) {
    struct stat file;
    return policy && stat(policy, &file) == 0 && S_ISFIFO(file.st_mode);
}

/* It only compiles them: a run may have effects. A pipe is left for its one reading. */
cumr_status files_check_policies(const replay_options *options) {
    lua_State *L = luaL_newstate();
    if (!L) return CUMR_NO_HOST_MEMORY();
    cumr_status status = CUMR_OK;
    for (size_t i = 0; i < options->policy_count && status == CUMR_OK; i++) {
        const char *path = options->policies[i];
        if (files_is_pipe(path) && options->wants_smallest)
            status = CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                               "--smallest loads a policy many times, but %s is a pipe", path);
        if (!path || files_is_pipe(path)) continue;
        if (luaL_loadfilex(L, path, "t") != LUA_OK)
            status = CUMR_FAIL(CUMR_ERROR_SCRIPT, "%s", lua_tostring(L, -1));
        lua_pop(L, 1);
    }
    lua_close(L);
    return status;
}

static bool is_same_file(const struct stat *file, const char *path) {
    struct stat other;
    int result = strcmp(path, "-") == 0 ? fstat(STDIN_FILENO, &other) : stat(path, &other);
    return result == 0 && other.st_dev == file->st_dev && other.st_ino == file->st_ino;
}

/* Without touching it, so that an earlier report outlives a run that fails. */
cumr_status files_check_report(const replay_options *options) {
    const char *path = options->report;
    struct stat file;
    if (stat(path, &file) != 0) {
        char copy[PATH_MAX];
        snprintf(copy, sizeof copy, "%s", path);
        return errno == ENOENT && access(dirname(copy), W_OK) == 0 ? CUMR_OK
                                                                   : cannot("write", path);
    }
    bool is_input = is_same_file(&file, options->log.path);
    for (size_t i = 0; i < options->policy_count && !is_input; i++)
        is_input = options->policies[i] && is_same_file(&file, options->policies[i]);
    if (is_input)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the report would overwrite the input %s",
                         path);
    if (S_ISDIR(file.st_mode)) errno = EISDIR;
    else if (access(path, W_OK) == 0) return CUMR_OK;
    return cannot("write", path);
}
