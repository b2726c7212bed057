/* The command line of replay. */
#include "cli/base/words.h"
#include "cli/replay/replay.h"
#include "core/base/status.h"

#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "Replays an allocation log under each policy, prints its peak memory, and explains a failure.\n"
    "LOG is a trace or a PyTorch snapshot, as it is or packed with gzip or xz; - is standard "
    "input.\n"
    "\n"
    "  --policy FILE         a policy script, or cache (the default); may be repeated\n"
    "  --setting NAME=VALUE  for every policy's env.settings; may be repeated\n"
    "  --device-memory SIZE  simulate a device of that size, such as 24GiB\n"
    "  --smallest            find the smallest device on which the log replays\n"
    "  --device N            the device of a snapshot that has several\n"
    "  --backend NAME        cuda, sim or auto (default: CUMR_BACKEND, or else auto)\n"
    "  --json                print JSON\n"
    "  --report FILE.html    also write a page with charts\n"
    "  -h, --help            print this text\n"
    "  --                    stop reading options\n"
    "\n"
    "Exit code: 0 if every request was served, 2 if one failed, 1 if there are no figures.\n";

void options_write_usage(FILE *file, const char *program) {
    fprintf(file, "usage: %s replay LOG [options]\n%s", program, usage);
}

static cumr_status add_setting(replay_options *self, const char *value) {
    if (self->setting_count == MOST_SETTINGS)
        return MISUSE("there can be at most %d settings", MOST_SETTINGS);
    return words_split_setting(value, &self->settings[self->setting_count++]);
}

static cumr_status set_log(replay_options *self, const char *word) {
    if (self->log.path)
        return MISUSE("'%s' would be a second log; a policy needs --policy before it", word);
    self->log.path = word;
    return CUMR_OK;
}

static cumr_status read_words(replay_options *self, char **words) {
    static const struct option names[] = {{"policy", required_argument, NULL, 'p'},
                                          {"setting", required_argument, NULL, 's'},
                                          {"device-memory", required_argument, NULL, 'm'},
                                          {"smallest", no_argument, NULL, 'S'},
                                          {"device", required_argument, NULL, 'd'},
                                          {"backend", required_argument, NULL, 'b'},
                                          {"report", required_argument, NULL, 'r'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    word_reader reader = words_begin(words, "-:h", names);
    do {
        CUMR_TRY(words_next(&reader));
        const char *value = reader.value;
        switch (reader.option) {
        case WORDS_OPERAND: CUMR_TRY(set_log(self, value)); break;
        case 'p':
            self->policies[self->policy_count++] = strcmp(value, PLAIN_CACHE) == 0 ? NULL : value;
            break;
        case 's': CUMR_TRY(add_setting(self, value)); break;
        case 'm': CUMR_TRY(words_parse_device_memory(value, &self->device_memory)); break;
        case 'S': self->wants_smallest = true; break;
        case 'd': CUMR_TRY(log_parse_device(value, &self->log.device)); break;
        case 'b': CUMR_TRY(cumr_backend_select(self->backend = value)); break;
        case 'r': self->report = value; break;
        case 'j': self->wants_json = true; break;
        case 'h': self->wants_help = true; break;
        }
    } while (reader.option != WORDS_END);
    while (words[optind]) CUMR_TRY(set_log(self, words[optind++])); /* those after "--" */
    return CUMR_OK;
}

static cumr_status select_simulator(const replay_options *self) {
    const char *backend = self->backend ? self->backend : getenv("CUMR_BACKEND");
    if (!backend || strcmp(backend, "cuda") != 0) return cumr_backend_select("sim");
    return MISUSE("%s needs the simulator, but %s is cuda; use --backend sim",
                  self->device_memory ? "--device-memory" : "--smallest",
                  self->backend ? "--backend" : "CUMR_BACKEND");
}

cumr_status options_parse(replay_options *self, char **words, const char *backend) {
    size_t count = 1;
    while (words[count]) count++;
    *self = (replay_options){.log.device = ANY_DEVICE,
                             .backend = backend,
                             .policies = calloc(count, sizeof *self->policies),
                             .settings = calloc(count, sizeof *self->settings)};
    if (!self->policies || !self->settings) return CUMR_NO_HOST_MEMORY();
    CUMR_TRY(read_words(self, words));
    if (self->wants_help) return CUMR_OK;
    if (!self->log.path) return MISUSE("no log is named");
    if (self->setting_count && !self->policy_count) return MISUSE("--setting needs a --policy");
    if (!self->policy_count) self->policy_count = 1;
    self->log.wants_times = self->report;
    return self->device_memory || self->wants_smallest ? select_simulator(self) : CUMR_OK;
}

void options_free(replay_options *self) {
    for (size_t i = 0; i < self->setting_count; i++) {
        free((char *)self->settings[i].name);
        free((char *)self->settings[i].value);
    }
    free(self->settings);
    free((void *)self->policies);
}

const char *options_policy_name(const replay_options *self, size_t policy) {
    return self->policies[policy] ? self->policies[policy] : PLAIN_CACHE;
}
