/* Keeps a child in the job when it is started with an environment of its own. These run between
 * vfork and exec, so they take no memory but the stack's. */
#include "hosts/run/preload/preload.h"

#include "hosts/run/program.h"

#include <errno.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

typedef int (*exec_function)(const char *, char *const[], char *const[]);
typedef int (*fd_function)(int, char *const[], char *const[]);
typedef int (*at_function)(int, const char *, char *const[], char *const[], int);
typedef int (*spawn_function)(pid_t *, const char *, const posix_spawn_file_actions_t *,
                              const posix_spawnattr_t *, char *const[], char *const[]);

enum { EXECVE, EXECVPE, FEXECVE, EXECVEAT, SPAWN, SPAWNP, SYSTEM, POPEN, WAYS };
static const char *const symbols[WAYS] = {"execve",      "execvpe",      "fexecve", "execveat",
                                          "posix_spawn", "posix_spawnp", "system",  "popen"};
static _Atomic(preload_function) reals[WAYS];

__attribute__((constructor)) static void find_reals(void) {
    for (int way = 0; way < WAYS; way++) reals[way] = preload_next(symbols[way]);
}

typedef struct {
    int way;
    const char *path;
    char *const *words;
    pid_t *child; /* this and the next two are for a spawn */
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
    int fd, flags; /* for the forms that take a descriptor */
} launch;

static size_t count_of(char *const *list) {
    size_t count = 0;
    while (list && list[count]) count++;
    return count;
}

static size_t length_of(const char *text) {
    return text ? strlen(text) : 0;
}

/* A variable that is a list, and what the job needs in it. */
typedef struct {
    const char *name, *present, *needed;
} list;

enum { PRELOAD_LIST, LISTS = 3 };

/* An environment that has a job already is that of a `cumr run` within this one. */
static char *const *job_for(char *const given[], list lists[LISTS]) {
    char *const *job = run_variable(given, RUN_PRELOAD) ? given : preload_job();
    lists[PRELOAD_LIST] = (list){"LD_PRELOAD", .needed = run_variable(job, RUN_PRELOAD)};
    lists[1] = (list){"LD_LIBRARY_PATH", .needed = run_variable(job, RUN_LIBRARY_PATH)};
    lists[2] = (list){"ASAN_OPTIONS", .needed = RUN_SANITIZER_OPTION};
    for (int i = 0; i < LISTS; i++) lists[i].present = run_variable(given, lists[i].name);
    return job;
}

static size_t size_of(const list *self) {
    return strlen(self->name) + length_of(self->present) + length_of(self->needed) + sizeof "=:";
}

/* Writes the variable with what is needed, or without. False if it is that way already. */
static bool rewrite(const list *self, bool is_wanted, char *text) {
    const char *present = self->present ? self->present : "";
    const char *found = self->needed ? strstr(present, self->needed) : NULL;
    if (!self->needed || (found != NULL) == is_wanted) return false;
    char *end = stpcpy(stpcpy(text, self->name), "=");
    if (found)
        stpcpy(mempcpy(end, present, (size_t)(found - present)), found + strlen(self->needed));
    else stpcpy(stpcpy(stpcpy(end, present), *present ? ":" : ""), self->needed);
    return true;
}

/* variables has room for one more. */
static void put(char **variables, char *text) {
    while (*variables && strncmp(*variables, text, strcspn(text, "=") + 1) != 0) variables++;
    if (!*variables) variables[1] = NULL;
    *variables = text;
}

/* False if the child's loader would fail at the library. */
static bool can_preload(const launch *self) {
    char found[PATH_MAX];
    const char *path = self->path;
    if (!path || (self->way == EXECVEAT && *path != '/')) return true;
    if ((self->way == EXECVPE || self->way == SPAWNP) && run_program_find(self->path, found) == 0)
        path = found;
    run_obstacle obstacle = run_program_check(path);
    if (obstacle.kind >= RUN_FOREIGN && preload_job_has_limit())
        preload_say("cumr: %s %s, so the limit does not hold in it",
                    *obstacle.interpreter ? obstacle.interpreter : path, obstacle.cause);
    return obstacle.kind != RUN_FOREIGN;
}

static preload_function real(int way) {
    if (!reals[EXECVE]) find_reals();
    return reals[way];
}

static int call(const launch *self, char *const variables[]) {
    preload_function function = real(self->way);
    if (!function) return errno = ENOSYS, -1;
    if (self->way == FEXECVE) return ((fd_function)function)(self->fd, self->words, variables);
    if (self->way == EXECVEAT)
        return ((at_function)function)(self->fd, self->path, self->words, variables, self->flags);
    if (self->way < SPAWN) return ((exec_function)function)(self->path, self->words, variables);
    return ((spawn_function)function)(self->child, self->path, self->actions, self->attributes,
                                      self->words, variables);
}

static int start(launch self, char *const given[]) {
    list lists[LISTS];
    char *const *job = job_for(given, lists);
    size_t count = count_of(given), added = job == given ? 0 : count_of(job), room = 0;
    for (int i = 0; i < LISTS; i++) room += size_of(&lists[i]);
    char *variables[count + added + LISTS + 1], texts[room], *text = texts;
    for (size_t i = 0; i < count + added; i++) variables[i] = i < count ? given[i] : job[i - count];
    variables[count + added] = NULL;
    for (int i = 0; i < LISTS; text += size_of(&lists[i++]))
        if (rewrite(&lists[i], i != PRELOAD_LIST || can_preload(&self), text)) put(variables, text);
    return call(&self, variables);
}

/* For the two functions that take the process's own environment from inside the C library. It is
 * touched only if the program has changed it. */
static void restore_environment(void) {
    list lists[LISTS];
    char *const *job = job_for(environ, lists);
    for (bool is_lost = job != environ; is_lost && *job; job++) putenv(*job);
    for (int i = 0; i < LISTS; i++) {
        char text[size_of(&lists[i])];
        if (rewrite(&lists[i], true, text)) setenv(lists[i].name, strchr(text, '=') + 1, 1);
    }
}

int preload_system(const char *command) PRELOAD_SYMBOL("system");
int preload_system(const char *command) {
    restore_environment();
    return ((int (*)(const char *))real(SYSTEM))(command);
}

FILE *preload_popen(const char *command, const char *mode) PRELOAD_SYMBOL("popen");
FILE *preload_popen(const char *command, const char *mode) {
    restore_environment();
    return ((FILE * (*)(const char *, const char *)) real(POPEN))(command, mode);
}

int preload_fexecve(int fd, char *const words[], char *const given[]) PRELOAD_SYMBOL("fexecve");
int preload_fexecve(int fd, char *const words[], char *const given[]) {
    return start((launch){FEXECVE, .words = words, .fd = fd}, given);
}

int preload_execveat(int fd, const char *path, char *const words[], char *const given[], int flags)
    PRELOAD_SYMBOL("execveat");
int preload_execveat(int fd, const char *path, char *const words[], char *const given[],
                     int flags) {
    return start((launch){EXECVEAT, path, words, .fd = fd, .flags = flags}, given);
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
        return start((launch){kind, path, words, child, actions, .attributes = attributes},        \
                     given);                                                                       \
    }
SPAWN_AS(posix_spawn, SPAWN)
SPAWN_AS(posix_spawnp, SPAWNP)
