/* Turns shutdown cases into words and back, and runs each in a process of its own. */
#include "c/shutdown.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define PLAY "--play"

enum { CASE_SIZE = 160, MOST_AT_ONCE = 8, MOST_SHOWN = 5, MOST_TIMEOUTS = 3 };

static const char *const state_names[STATES] = {"policy", "host", "locked", "module", "plugin"};
const char *const shutdown_source_names[SOURCES] = {"pool", "vmm", "cache", "custom"};
const char *const shutdown_cover_names[COVERS] = {"", "router", "watcher", "levels"};
static const char *const holder_names[HOLDERS] = {"pointer", "handle", "view", "lua", "crowd"};

static const char *program;
static const shutdown_step *own_steps;
static size_t own_step_count;

static char (*cases)[CASE_SIZE];
static size_t case_count;
static cover_kind next_cover;

static size_t index_of(const char *word, const char *const *names, size_t count) {
    size_t index = 0;
    while (index < count && !(word && strcmp(word, names[index]) == 0)) index++;
    return index;
}

static const shutdown_step *find_step(const char *name, const shutdown_step *steps, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(name, steps[i].name) == 0) return &steps[i];
    return NULL;
}

static bool parse(const char *text, shutdown_case *parsed) {
    char words[CASE_SIZE], *rest = words;
    unsigned effects = 0;
    snprintf(words, sizeof words, "%s", text);
    parsed->state = (state_kind)index_of(strsep(&rest, " "), state_names, STATES);
    char *stack = strsep(&rest, " ");
    parsed->source = (source_kind)index_of(strsep(&stack, "+"), shutdown_source_names, SOURCES);
    parsed->cover = (cover_kind)index_of(stack ? stack : "", shutdown_cover_names, COVERS);
    parsed->holder = (holder_kind)index_of(strsep(&rest, " "), holder_names, HOLDERS);
    for (parsed->step_count = 0; rest; parsed->step_count++) {
        const char *name = strsep(&rest, " ");
        const shutdown_step *step = find_step(name, own_steps, own_step_count);
        if (!step) step = find_step(name, shutdown_common_steps, COUNT_OF(shutdown_common_steps));
        if (!step || parsed->step_count == MOST_STEPS) return false;
        parsed->steps[parsed->step_count] = step;
        effects |= step->effects;
    }
    return parsed->state < STATES && parsed->source < SOURCES && parsed->cover < COVERS &&
           parsed->holder < HOLDERS && (effects & ENDS_DRIVER);
}

static char *new_case(void) {
    void *grown = realloc(cases, (case_count + 1) * sizeof *cases);
    EXPECT(grown);
    cases = grown;
    return memset(cases[case_count++], 0, CASE_SIZE);
}

void shutdown_cover(cover_kind cover) {
    next_cover = cover;
}

void shutdown_add(state_kind state, source_kind source, holder_kind holder, const char *steps) {
    snprintf(new_case(), CASE_SIZE, "%s %s%s%s %s %s", state_names[state],
             shutdown_source_names[source], next_cover ? "+" : "", shutdown_cover_names[next_cover],
             holder_names[holder], steps);
}

void shutdown_add_mixes(const char *steps, size_t count) {
    static size_t turn;
    for (; count; count--, turn++) {
        size_t state = turn % 4, source = (turn + turn / 4) % 4;
        size_t holder = (turn + turn / 4 * 2 + turn / 16) % 4;
        shutdown_add((state_kind)state, (source_kind)source, (holder_kind)holder, steps);
    }
}

typedef struct {
    pid_t id; /* 0 while the place is free */
    const char *text;
    shutdown_case which;
    FILE *trace, *errors;
} child;

typedef struct {
    size_t passes, failures, timeouts;
} tally;

/* Appending keeps the lines of several threads whole. */
static FILE *redirect(posix_spawn_file_actions_t *actions, int descriptor) {
    FILE *file = tmpfile();
    EXPECT(file && fcntl(fileno(file), F_SETFL, O_APPEND) == 0);
    EXPECT(posix_spawn_file_actions_adddup2(actions, fileno(file), descriptor) == 0);
    return file;
}

static void start(child *self, const char *text) {
    char *arguments[] = {(char *)program, PLAY, (char *)text, NULL};
    posix_spawn_file_actions_t actions;
    self->text = text;
    if (!parse(text, &self->which)) {
        fprintf(stderr, "\"%s\" is no case; see spec/c/shutdown.h\n", text);
        _exit(2);
    }
    posix_spawn_file_actions_init(&actions);
    self->trace = redirect(&actions, STDOUT_FILENO);
    self->errors = redirect(&actions, STDERR_FILENO);
    EXPECT(posix_spawn(&self->id, "/proc/self/exe", &actions, NULL, arguments, environ) == 0);
    posix_spawn_file_actions_destroy(&actions);
}

static char *read_and_close(FILE *file) {
    EXPECT(fseek(file, 0, SEEK_END) == 0);
    long size = ftell(file);
    char *text = size < 0 ? NULL : calloc((size_t)size + 1, 1);
    rewind(file);
    EXPECT(text && fread(text, 1, (size_t)size, file) == (size_t)size);
    fclose(file);
    return text;
}

static void show_lines(const char *label, char *text) {
    for (const char *line; (line = strsep(&text, "\n"));)
        if (*line) printf("#   %s: %s\n", label, line);
}

static void finish(child *self, int status, tally *results) {
    char *lines = read_and_close(self->trace), *errors = read_and_close(self->errors);
    bool has_timed_out = WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM;
    const char *fault = has_timed_out         ? "it ran out of time"
                        : WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                        : WEXITSTATUS(status) ? "its exit code is not 0"
                        : *errors             ? "it wrote to stderr"
                                              : shutdown_judge(&self->which, lines);
    self->id = 0;
    results->timeouts += has_timed_out;
    if (fault) printf("# %s: %s\n", self->text, fault);
    else results->passes++;
    if (fault && results->failures++ < MOST_SHOWN) {
        printf("#   to run it alone: CUMR_BACKEND=%s %s %s\n", gate_is_simulated() ? "sim" : "cuda",
               program, self->text);
        if (WIFEXITED(status)) printf("#   exit code: %d\n", WEXITSTATUS(status));
        show_lines("trace", lines);
        show_lines("stderr", errors);
    }
    fflush(stdout);
    free(lines);
    free(errors);
}

static size_t how_many_at_once(void) {
    cpu_set_t cores;
    int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    return count < MOST_AT_ONCE ? (size_t)count : MOST_AT_ONCE;
}

/* A child sets an alarm for itself, so every wait ends. After a few of those, no more are begun. */
static bool run_cases(void) {
    child children[MOST_AT_ONCE] = {0};
    tally results = {0};
    size_t places = how_many_at_once(), started = 0;
    for (;;) {
        for (size_t i = 0; i < places && results.timeouts < MOST_TIMEOUTS; i++)
            if (!children[i].id && started < case_count) start(&children[i], cases[started++]);
        if (results.passes + results.failures == started) break;
        int status;
        pid_t id = wait(&status);
        EXPECT(id > 0);
        for (size_t i = 0; i < places; i++)
            if (children[i].id == id) finish(&children[i], status, &results);
    }
    bool have_all_passed = case_count && results.passes == case_count;
    printf("# %zu of %zu cases passed\n", results.passes, case_count);
    free(cases);
    cases = NULL;
    case_count = 0;
    next_cover = UNDER_NOTHING;
    return have_all_passed;
}

void shutdown_assert_cases_pass(void) {
    assert_true(run_cases());
}

int shutdown_main(int count, char **arguments, const shutdown_step *steps, size_t step_count,
                  const struct CMUnitTest *tests, size_t test_count) {
    program = arguments[0];
    own_steps = steps;
    own_step_count = step_count;
    if (count < 2) return _cmocka_run_group_tests("tests", tests, test_count, NULL, NULL);
    if (count == 3 && strcmp(arguments[1], PLAY) == 0) {
        static shutdown_case which;
        EXPECT(parse(arguments[2], &which));
        shutdown_play(&which);
        return EXIT_SUCCESS;
    }
    char *text = new_case();
    for (int i = 1; i < count; i++) {
        size_t length = strlen(text);
        snprintf(text + length, CASE_SIZE - length, "%s%s", length ? " " : "", arguments[i]);
    }
    return run_cases() ? EXIT_SUCCESS : EXIT_FAILURE;
}
