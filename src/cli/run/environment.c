/* The job's terms as environment variables. Within another job, what is not given is inherited, and
 * a limit can only fall. */
#include "adaptors/trace_file.h"
#include "cli/run/run.h"
#include "core/group/roster.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/file.h>

/* Beside libcumr, in an installed tree as in a build. */
#define LIBRARY_FOLDER "cumr-run"

__attribute__((format(printf, 2, 3))) static cumr_status set(const char *name, const char *format,
                                                             ...) {
    char *value;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&value, format, arguments);
    va_end(arguments);
    if (length < 0) return CUMR_NO_HOST_MEMORY();
    int failed = setenv(name, value, 1);
    free(value);
    return failed ? CUMR_NO_HOST_MEMORY() : CUMR_OK;
}

static cumr_status append(const char *name, const char *entry) {
    const char *list = getenv(name);
    if (!list || !*list) return set(name, "%s", entry);
    return strstr(list, entry) ? CUMR_OK : set(name, "%s:%s", list, entry);
}

static cumr_status lower(const char *name, size_t value, size_t none) {
    const char *outer = getenv(name);
    if (value == none || (outer && strtoull(outer, NULL, 10) < value)) return CUMR_OK;
    return set(name, "%zu", value);
}

static cumr_status find_folder(char folder[PATH_MAX]) {
    char path[PATH_MAX];
    Dl_info library;
    dladdr(cumr_version(), &library);
    int length = (int)(basename(library.dli_fname) - library.dli_fname);
    snprintf(path, sizeof path, "%.*s" LIBRARY_FOLDER, length, library.dli_fname);
    if (!realpath(path, folder))
        return CUMR_FAIL(CUMR_ERROR_IO, "cannot find %s: %s", path, strerror(errno));
    if (!strpbrk(folder, ":;$")) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                     "the loader cannot take a path with ':', ';' or '$' in it; install cumr "
                     "elsewhere than %s",
                     folder);
}

/* The loader goes on without a library that it cannot preload. A space ends an entry of LD_PRELOAD,
 * so a folder with one is searched instead. The entry comes last, where another preloaded library
 * finds it as the next. */
static cumr_status preload(const char *folder, const char *file) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, file);
    if (access(path, R_OK) != 0)
        return CUMR_FAIL(CUMR_ERROR_IO, "cannot read %s: %s", path, strerror(errno));
    const char *entry = strchr(folder, ' ') ? file : path;
    if (entry == file) {
        CUMR_TRY(append("LD_LIBRARY_PATH", folder));
        CUMR_TRY(set(RUN_LIBRARY_PATH, "%s", folder));
    }
    CUMR_TRY(append("LD_PRELOAD", entry));
    return append(RUN_PRELOAD, entry);
}

static cumr_status export_policy(const run_options *options) {
    char name[sizeof RUN_SETTING + 20];
    for (size_t i = 0; i <= options->setting_count; i++) {
        snprintf(name, sizeof name, RUN_SETTING "%zu", i);
        if (i == options->setting_count) unsetenv(name);
        else CUMR_TRY(set(name, "%s=%s", options->settings[i].name, options->settings[i].value));
    }
    return set(RUN_POLICY, "%s", options->policy);
}

/* A file that another job is still writing stays, and this job's processes take other names. */
static int make_way(const char *path) {
    struct stat file;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode) || cumr_trace_path_standard_fd(path) >= 0)
        return 0;
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0) return errno;
    int cause = 0;
    if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
        cause = file.st_size ? cumr_trace_path_move_aside(path) : unlink(path) ? errno : 0;
    close(fd);
    return cause;
}

static cumr_status export_trace(const char *pattern) {
    char folder[PATH_MAX] = "", *path;
    if (*pattern != '/' && !getcwd(folder, sizeof folder))
        return CUMR_FAIL(CUMR_ERROR_IO, "cannot find the current folder: %s", strerror(errno));
    CUMR_TRY(cumr_trace_path_expand(pattern, 0, &path));
    int cause = cumr_trace_path_why_unwritable(path);
    if (!cause && !strchr(pattern, '{')) cause = make_way(path);
    free(path);
    if (cause)
        return CUMR_FAIL(CUMR_ERROR_IO, "cannot write the trace %s: %s", pattern, strerror(cause));
    CUMR_TRY(set(RUN_TRACE_FOLDER, "%s%s", folder, *folder ? "/" : ""));
    return set(RUN_TRACE, "%s", pattern);
}

/* A misspelt name makes a new group, which would otherwise go unnoticed. */
static cumr_status export_group(const run_options *options) {
    const cumr_group_terms *terms = &options->group;
    const char *outer = getenv(RUN_GROUP);
    cumr_roster roster;
    if (outer && strcmp(outer, terms->name) != 0)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "cannot join group %s: this job is in group %.64s", terms->name, outer);
    CUMR_TRY(cumr_roster_open(&roster, terms->name, true));
    bool has_budget =
        cumr_budget_in_bytes(cumr_roster_budget(&roster, CUMR_ANY_DEVICE), 0) != CUMR_NO_LIMIT;
    for (int column = 0; column < CUMR_GROUP_DEVICES; column++)
        has_budget |= cumr_roster_budget(&roster, column) != 0;
    cumr_roster_close(&roster);
    if (!has_budget && !options->is_quiet)
        fprintf(stderr, "cumr: group %s has no budget; `cumr limit %s SIZE` sets one\n",
                terms->name, terms->name);
    CUMR_TRY(set(RUN_GROUP "_SHARE", "%zu", terms->share));
    CUMR_TRY(set(RUN_GROUP "_WAIT", "%.3f", (double)terms->wait / 1e9));
    CUMR_TRY(lower(RUN_LIMIT, terms->cap, CUMR_NO_LIMIT));
    return set(RUN_GROUP, "%s", terms->name);
}

/* The trace comes last, so that a failure leaves an older one where it was. */
cumr_status run_export_job(const run_options *options, bool is_simulated) {
    char folder[PATH_MAX];
    CUMR_TRY(find_folder(folder));
    CUMR_TRY(preload(folder, RUN_PRELOAD_FILE));
    if (is_simulated) CUMR_TRY(preload(folder, RUN_SIMULATOR_FILE));
    CUMR_TRY(append("ASAN_OPTIONS", RUN_SANITIZER_OPTION));
    CUMR_TRY(lower(RUN_LIMIT, options->limit, CUMR_NO_LIMIT));
    CUMR_TRY(lower(RUN_SHARE, options->share, RUN_WHOLE_DEVICE));
    if (getenv("CUMR_DIR") && !getenv(RUN_FOLDER))
        CUMR_TRY(set(RUN_FOLDER, "%s", getenv("CUMR_DIR")));
    if (*options->group.name) CUMR_TRY(export_group(options));
    if (options->wants_stacks) CUMR_TRY(set(RUN_STACKS, "1"));
    if (options->is_quiet) CUMR_TRY(set(RUN_QUIET, "1"));
    if (options->policy) CUMR_TRY(export_policy(options));
    return options->trace ? export_trace(options->trace) : CUMR_OK;
}
