/* The command line of cumr run. */
#include "cli/base/words.h"
#include "cli/run/run.h"

const char run_usage[] =
    "usage: cumr run [options] [--] PROGRAM [ARGS]\n"
    "Runs a CUDA program unchanged, and counts its device memory. Its children inherit the "
    "options.\n"
    "\n"
    "  --limit SIZE          the most that each process may take of each device, such as 8GiB or "
    "50%\n"
    "  --group NAME          share that group's budget with other processes (default: CUMR_GROUP)\n"
    "  --share SIZE          what no other member of the group may take from each process\n"
    "  --wait SECONDS        how long a request waits for the other members (default: 5)\n"
    "  --policy FILE         serve cudaMalloc and cudaMallocAsync from a policy script, or from "
    "cache\n"
    "  --setting NAME=VALUE  for the policy's env.settings; may be repeated\n"
    "  --trace FILE          write a log for cumr replay; it may have {pid}, {rank} and {device}\n"
    "  --stacks              put each request's call stack into that log\n"
    "  --backend NAME        cuda, sim or auto (default: CUMR_BACKEND, or else cuda)\n"
    "  -q, --quiet           print no summary\n"
    "  -h, --help            print this text\n"
    "  --                    stop reading options\n"
    "\n"
    "Exit code: the program's; or 125 if it was not started, 126 if it cannot run, 127 if it is\n"
    "not found.\n";

static cumr_status set_share(run_options *self, const char *value) {
    double share;
    CUMR_TRY(words_parse_share("--limit", value, &share));
    self->share = (size_t)(share * RUN_WHOLE_DEVICE + 0.5);
    return CUMR_OK;
}

static cumr_status set_limit(run_options *self, const char *value) {
    cumr_saved_error error;
    self->limit = CUMR_NO_LIMIT;
    self->share = RUN_WHOLE_DEVICE;
    if (strchr(value, '%')) return set_share(self, value);
    cumr_error_save(&error, cumr_parse_size(value, &self->limit));
    if (error.status != CUMR_OK) return MISUSE("--limit %s", error.text);
    if (self->limit >= 2 << 20) return CUMR_OK;
    return MISUSE("--limit \"%.64s\" is less than a page of 2 MiB, so nothing would fit; give a "
                  "unit, as in 8GiB",
                  value);
}

static cumr_status add_setting(run_options *self, const char *value) {
    if (self->setting_count == RUN_MOST_SETTINGS)
        return MISUSE("there can be at most %d settings", RUN_MOST_SETTINGS);
    return words_split_setting(value, &self->settings[self->setting_count++]);
}

/* The options end at the program's name, and the words after it are the program's. */
cumr_status run_options_parse(run_options *self, char **words) {
    static const struct option names[] = {
        {"limit", required_argument, NULL, 'l'},   {"policy", required_argument, NULL, 'p'},
        {"setting", required_argument, NULL, 's'}, {"trace", required_argument, NULL, 't'},
        {"stacks", no_argument, NULL, 'k'},        {"backend", required_argument, NULL, 'b'},
        {"quiet", no_argument, NULL, 'q'},         {"group", required_argument, NULL, 'g'},
        {"share", required_argument, NULL, 'S'},   {"wait", required_argument, NULL, 'w'},
        {"help", no_argument, NULL, 'h'},          {0}};
    word_reader reader = words_begin(words, "+:hq", names);
    *self = (run_options){.limit = CUMR_NO_LIMIT, .share = RUN_WHOLE_DEVICE};
    bool needs_group = false;
    CUMR_TRY(cumr_group_read_own_variables(&self->group));
    do {
        CUMR_TRY(words_next(&reader));
        switch (reader.option) {
        case 'l': CUMR_TRY(set_limit(self, reader.value)); break;
        case 'p': self->policy = reader.value; break;
        case 's': CUMR_TRY(add_setting(self, reader.value)); break;
        case 't': self->trace = reader.value; break;
        case 'k': self->wants_stacks = true; break;
        case 'b': self->backend = reader.value; break;
        case 'g': CUMR_TRY(cumr_group_parse_name("--group", reader.value, self->group.name)); break;
        case 'S':
            CUMR_TRY(cumr_group_parse_size("--share", reader.value, &self->group.share));
            break;
        case 'w': CUMR_TRY(cumr_parse_seconds("--wait", reader.value, &self->group.wait)); break;
        case 'q': self->is_quiet = true; break;
        case 'h': self->wants_help = true; break;
        }
        needs_group |= reader.option == 'S' || reader.option == 'w';
    } while (reader.option != WORDS_END);
    self->program = words + optind;
    if (self->wants_help) return CUMR_OK;
    if (!*self->program) return MISUSE("no program is named");
    if (self->setting_count && (!self->policy || strcmp(self->policy, RUN_PLAIN_CACHE) == 0))
        return MISUSE("--setting needs a --policy that is a script");
    if (self->wants_stacks && !self->trace) return MISUSE("--stacks needs a --trace");
    if (needs_group && !*self->group.name) return MISUSE("--share and --wait need a --group");
    if (self->group.share > self->limit) return MISUSE("--share is more than --limit");
    return cumr_group_check_terms(&self->group);
}
