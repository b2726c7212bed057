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

static cumr_status copy_all(int from, log_source *to, const char *name, const char *folder) {
    char bytes[INPUT_BUFFER_SIZE];
    for (ssize_t count; (count = read(from, bytes, sizeof bytes)) != 0; to->end += count) {
        if (count < 0) return cannot("read", name);
        for (ssize_t done = 0, written; done < count; done += written)
            if ((written = write(to->fd, bytes + done, (size_t)(count - done))) < 0)
                return cannot("keep a copy of the log in", folder);
    }
    return CUMR_OK;
}

/* Puts a nameless file in the place of a pipe, which only one policy could read. */
static cumr_status spool(log_source *source, const char *name) {
    const char *folder = getenv("TMPDIR");
    if (!folder || !*folder) folder = "/tmp";
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/cumr-replay-XXXXXX", folder);
    log_source copy = {.fd = mkostemp(path, O_CLOEXEC)};
    if (copy.fd < 0) return cannot("keep a copy of the log in", folder);
    unlink(path);
    cumr_status status = copy_all(source->fd, &copy, name, folder);
    close(source->fd);
    *source = copy;
    return status;
}

cumr_status files_open_log(const replay_options *options, log_source *source) {
    const char *name = options_log_name(options);
    int fd = strcmp(options->log, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                            : open(options->log, O_RDONLY | O_CLOEXEC);
    *source = (log_source){.fd = fd, .end = SOURCE_HAS_NO_END};
    struct stat file;
    if (fd < 0 || fstat(fd, &file) != 0) return cannot("open", name);
    if (!S_ISREG(file.st_mode)) return options->policy_count > 1 ? spool(source, name) : CUMR_OK;
    source->start = lseek(fd, 0, SEEK_CUR);
    source->end = file.st_size > source->start ? file.st_size : source->start;
    return CUMR_OK;
}

/* It only compiles them: a run may have effects. A pipe is left for its one reading. */
cumr_status files_check_policies(const replay_options *options) {
    lua_State *L = luaL_newstate();
    if (!L) return CUMR_NO_HOST_MEMORY();
    cumr_status status = CUMR_OK;
    for (size_t i = 0; i < options->policy_count && status == CUMR_OK; i++) {
        const char *path = options->policies[i];
        struct stat file;
        if (!path || (stat(path, &file) == 0 && S_ISFIFO(file.st_mode))) continue;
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
    bool is_input = is_same_file(&file, options->log);
    for (size_t i = 0; i < options->policy_count && !is_input; i++)
        is_input = options->policies[i] && is_same_file(&file, options->policies[i]);
    if (is_input)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the report would overwrite the input %s",
                         path);
    if (S_ISDIR(file.st_mode)) errno = EISDIR;
    else if (access(path, W_OK) == 0) return CUMR_OK;
    return cannot("write", path);
}
