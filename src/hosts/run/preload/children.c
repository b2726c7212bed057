/* Keeps a child in the job when it is started with an environment of its own. These run between
 * vfork and exec, so they take no memory but the stack's. */
#include "hosts/run/preload/preload.h"

#include <spawn.h>
#include <stdarg.h>
#include <sys/uio.h>

typedef int (*exec_function)(const char *, char *const[], char *const[]);
typedef int (*spawn_function)(pid_t *, const char *, const posix_spawn_file_actions_t *,
                              const posix_spawnattr_t *, char *const[], char *const[]);

enum { EXECVE, EXECVPE, SPAWN, SPAWNP, WAYS };
static const char *const symbols[WAYS] = {"execve", "execvpe", "posix_spawn", "posix_spawnp"};
static _Atomic(preload_function) reals[WAYS];

__attribute__((constructor)) static void find_reals(void) {
    for (int way = 0; way < WAYS; way++) reals[way] = preload_next(symbols[way]);
}

typedef struct {
    int way;
    const char *path;
    char *const *words;
    pid_t *child; /* this and the rest are for a spawn */
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
} launch;

static size_t count_of(char *const *list) {
    size_t count = 0;
    while (list && list[count]) count++;
    return count;
}

static size_t length_of(const char *text) {
    return text ? strlen(text) : 0;
}

/* One of the loader's variables, and what the job needs in it. */
typedef struct {
    const char *name, *present, *needed;
} loader_list;

static size_t size_of(loader_list list) {
    return strlen(list.name) + length_of(list.present) + length_of(list.needed) + sizeof "=:";
}

/* variables has room for one more. */
static void complete(loader_list list, char *text, char **variables) {
    if (!list.needed || (list.present && strstr(list.present, list.needed))) return;
    char *end = stpcpy(stpcpy(text, list.name), "=");
    size_t name_length = (size_t)(end - text);
    if (length_of(list.present)) end = stpcpy(stpcpy(end, list.present), ":");
    stpcpy(end, list.needed);
    while (*variables && strncmp(*variables, text, name_length) != 0) variables++;
    if (!*variables) variables[1] = NULL;
    *variables = text;
}

static void warn_if_privileged(const char *path) {
    char *privilege = preload_job_has_limit() ? (char *)run_privilege_of(path) : NULL;
    char before[] = "cumr: a child of this job ", after[] = ", so the limit does not hold in it\n";
    struct iovec parts[] = {
        {before, strlen(before)}, {privilege, length_of(privilege)}, {after, strlen(after)}};
    if (privilege && writev(STDERR_FILENO, parts, 3) < 0) return;
}

/* An environment that has a job already is that of a `cumr run` within this one. */
static int start(launch self, char *const given[]) {
    char *const *job = run_variable(given, RUN_PRELOAD) ? given : preload_job();
    size_t count = count_of(given), added = job == given ? 0 : count_of(job);
    loader_list preload = {"LD_PRELOAD", run_variable(given, "LD_PRELOAD"),
                           run_variable(job, RUN_PRELOAD)};
    loader_list path = {"LD_LIBRARY_PATH", run_variable(given, "LD_LIBRARY_PATH"),
                        run_variable(job, RUN_LIBRARY_PATH)};
    char *variables[count + added + 3], preload_text[size_of(preload)], path_text[size_of(path)];
    for (size_t i = 0; i < count + added; i++) variables[i] = i < count ? given[i] : job[i - count];
    variables[count + added] = NULL;
    complete(preload, preload_text, variables);
    complete(path, path_text, variables);
    if (self.path && strchr(self.path, '/')) warn_if_privileged(self.path);
    if (!reals[self.way]) find_reals();
    if (self.way < SPAWN) return ((exec_function)reals[self.way])(self.path, self.words, variables);
    return ((spawn_function)reals[self.way])(self.child, self.path, self.actions, self.attributes,
                                             self.words, variables);
}

/* For the forms whose words are arguments. The variables follow them, or are the process's. */
static int start_listed(launch self, const char *first, va_list rest, bool has_variables) {
    size_t count = 0;
    va_list counted;
    va_copy(counted, rest);
    for (const char *word = first; word; word = va_arg(counted, const char *)) count++;
    va_end(counted);
    char *words[count + 1];
    words[0] = (char *)first;
    for (size_t i = 1; i <= count; i++) words[i] = va_arg(rest, char *);
    self.words = words;
    return start(self, has_variables ? va_arg(rest, char *const *) : environ);
}

#define LISTED(name, kind, has_variables)                                                          \
    int preload_##name(const char *path, const char *first, ...) PRELOAD_SYMBOL(#name);            \
    int preload_##name(const char *path, const char *first, ...) {                                 \
        va_list rest;                                                                              \
        va_start(rest, first);                                                                     \
        int result = start_listed((launch){kind, .path = path}, first, rest, has_variables);       \
        va_end(rest);                                                                              \
        return result;                                                                             \
    }
LISTED(execl, EXECVE, false)
LISTED(execlp, EXECVPE, false)
LISTED(execle, EXECVE, true)

#define EXEC(name, kind, parameters, variables)                                                    \
    int preload_##name parameters PRELOAD_SYMBOL(#name);                                           \
    int preload_##name parameters {                                                                \
        return start((launch){kind, path, .words = words}, variables);                             \
    }
EXEC(execv, EXECVE, (const char *path, char *const words[]), environ)
EXEC(execvp, EXECVPE, (const char *path, char *const words[]), environ)
EXEC(execve, EXECVE, (const char *path, char *const words[], char *const given[]), given)
EXEC(execvpe, EXECVPE, (const char *path, char *const words[], char *const given[]), given)

#define SPAWN_PARAMETERS                                                                           \
    (pid_t * child, const char *path, const posix_spawn_file_actions_t *actions,                   \
     const posix_spawnattr_t *attributes, char *const words[], char *const given[])
#define SPAWN_AS(name, kind)                                                                       \
    int preload_##name SPAWN_PARAMETERS PRELOAD_SYMBOL(#name);                                     \
    int preload_##name SPAWN_PARAMETERS {                                                          \
        return start((launch){kind, path, words, child, actions, attributes}, given);              \
    }
SPAWN_AS(posix_spawn, SPAWN)
SPAWN_AS(posix_spawnp, SPAWNP)
