#include "cli/base/text.h"
#include "cli/base/words.h"
#include "cli/check/check.h"
#include "core/base/background.h"
#include "core/base/tag.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

enum { NO_FAULT = 0, NOT_CHECKED = 1, FAULT = 2, USUAL_SEEDS = 20 };

static const char usage[] =
    "usage: cumr check POLICY [options]\n"
    "Runs seeded workloads through a policy on the simulator, and checks each block that it "
    "gives.\n"
    "They hold streams back, capture graphs, reload the script, fill the device and shut down.\n"
    "\n"
    "  --seed N              the first seed (default: 1); given alone, the only one\n"
    "  --runs N              how many seeds to try (default: 20)\n"
    "  --setting NAME=VALUE  for the policy's env.settings; may be repeated\n"
    "  --tag NAME            a tag for the requests, in place of a few made-up ones; may be "
    "repeated\n"
    "  --device-memory SIZE  the size of the simulated device (default: 1GiB)\n"
    "  -h, --help            print this text\n"
    "\n"
    "Exit code: 0 if no fault was found, 2 if one was, 1 if the policy could not be checked.\n";

typedef struct {
    check_run run;
    uint64_t runs;
    bool has_policy, has_seed, wants_help;
} checking;

static cumr_status parse_count(const char *name, const char *text, uint64_t least,
                               uint64_t *count) {
    char *end;
    errno = 0;
    *count = strtoull(text, &end, 10);
    if (!errno && !*end && *text >= '0' && *text <= '9' && *count >= least) return CUMR_OK;
    return MISUSE("%s \"%.64s\" is not a whole number from %" PRIu64, name, text, least);
}

static cumr_status take_option(checking *self, int option, const char *value) {
    check_run *run = &self->run;
    if (run->setting_count == CHECK_MOST_WORDS || run->tag_count == CHECK_MOST_WORDS)
        return MISUSE("there must be fewer than %d settings, and tags", CHECK_MOST_WORDS);
    switch (option) {
    case WORDS_OPERAND:
        if (self->has_policy) return MISUSE("'%s' would be a second policy", value);
        self->has_policy = true;
        run->policy = strcmp(value, PLAIN_CACHE) == 0 ? NULL : value;
        break;
    case 'e': self->has_seed = true; return parse_count("--seed", value, 0, &run->seed);
    case 'r': return parse_count("--runs", value, 1, &self->runs);
    case 's': return words_split_setting(value, &run->settings[run->setting_count++]);
    case 't': run->tags[run->tag_count++] = value; return cumr_tag_check(value);
    case 'm': return words_parse_device_memory(value, &run->device_memory);
    case 'h': self->wants_help = true; break;
    }
    return CUMR_OK;
}

static cumr_status parse(checking *self, char **words) {
    static const struct option names[] = {{"seed", required_argument, NULL, 'e'},
                                          {"runs", required_argument, NULL, 'r'},
                                          {"setting", required_argument, NULL, 's'},
                                          {"tag", required_argument, NULL, 't'},
                                          {"device-memory", required_argument, NULL, 'm'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    static const char *const made_up[] = {"", "a", "a/x", "b"};
    word_reader reader = words_begin(words, "-:h", names);
    do {
        CUMR_TRY(words_next(&reader));
        CUMR_TRY(take_option(self, reader.option, reader.value));
    } while (reader.option != WORDS_END);
    while (words[optind]) CUMR_TRY(take_option(self, WORDS_OPERAND, words[optind++]));
    if (!self->runs) self->runs = self->has_seed ? 1 : USUAL_SEEDS;
    if (!self->run.tag_count) {
        memcpy((void *)self->run.tags, (const void *)made_up, sizeof made_up);
        self->run.tag_count = sizeof made_up / sizeof *made_up;
    }
    if (!self->has_policy && !self->wants_help) return MISUSE("no policy is named");
    return self->run.setting_count && !self->run.policy ? MISUSE("--setting needs a script")
                                                        : CUMR_OK;
}

static int complain(void) {
    write_escaped(stderr, FOR_TERMINAL, "cumr check: %s\n", cumr_last_error());
    return NOT_CHECKED;
}

static int check(checking *self) {
    check_run *run = &self->run;
    const char *name = run->policy ? run->policy : PLAIN_CACHE;
    struct check_result *result = run->result = rehearsal_share(sizeof *result);
    if (!result) return complain();
    for (uint64_t i = 0; i < self->runs; i++, run->seed++) {
        if (rehearse("the process", true, check_workload, run) == CUMR_OK) continue;
        if (!result->has_loaded) return complain();
        write_escaped(stdout, FOR_TERMINAL, "%s: fault at step %s, %s: %s\n", name,
                      format_count(result->step).text, result->doing, cumr_last_error());
        printf("The same command with --seed %" PRIu64 " repeats it.\n", run->seed);
        return FAULT;
    }
    if (!result->served) {
        cumr_set_error(CUMR_ERROR_REFUSED,
                       "it refused every request; give the --tag or --setting that it needs");
        return complain();
    }
    write_escaped(stdout, FOR_TERMINAL,
                  "%s: no fault in %s run%s, with %s requests served, %s refused, %s captures and "
                  "%s reloads\n",
                  name, format_count(self->runs).text, plural(self->runs),
                  format_count(result->served).text, format_count(result->refused).text,
                  format_count(result->captures).text, format_count(result->reloads).text);
    return NO_FAULT;
}

int check_main(char **words) {
    static checking self = {.run = {.seed = 1, .device_memory = 1 << 30}};
    cumr_is_rehearsal = true;
    if (parse(&self, words) == CUMR_OK)
        return self.wants_help ? fputs(usage, stdout) < 0 : check(&self);
    complain();
    fputs(usage, stderr);
    return NOT_CHECKED;
}
