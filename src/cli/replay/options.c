/* The command line of cumr-lua replay. */
#include "cli/replay/replay.h"

#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"
#define MISUSE(...) CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, __VA_ARGS__)
#define PLAIN_CACHE "cache"

/* The cache reserves several times the device's size in addresses, of a process's 128 TiB. */
#define LARGEST_DEVICE ((size_t)16 << 40)

const char replay_usage[] =
    "usage: cumr-lua replay LOG [options]\n"
    "Replays an allocation log under each policy, and prints its peak memory and first failure.\n"
    "LOG is RMM's CSV, as it is or packed with gzip or xz; - is standard input.\n"
    "\n"
    "  --policy FILE         a policy script, or cache (the default); may be repeated\n"
    "  --setting NAME=VALUE  for every policy's env.settings; may be repeated\n"
    "  --device-memory SIZE  simulate a device of that size, such as 24GiB\n"
    "  --backend NAME        cuda, sim or auto (default: CUMR_BACKEND, or else auto)\n"
    "  --json                print JSON\n"
    "  --report FILE.html    also write a page with charts\n"
    "  -h, --help            print this text\n"
    "  --                    stop reading options\n"
    "\n"
    "Exit code: 0 if every request was served, 2 if one failed, 1 if there are no figures.\n";

static cumr_status add_policy(replay_options *self, const char *value) {
    self->policies[self->policy_count++] = strcmp(value, PLAIN_CACHE) == 0 ? NULL : value;
    return CUMR_OK;
}

static char *copy_trimmed(const char *start, const char *end) {
    while (start < end && strchr(BLANKS, *start)) start++;
    while (start < end && strchr(BLANKS, end[-1])) end--;
    return strndup(start, (size_t)(end - start));
}

static cumr_status add_setting(replay_options *self, const char *value) {
    const char *equals = strchr(value, '=');
    if (!equals || equals == value + strspn(value, BLANKS))
        return MISUSE("--setting is \"%.64s\"; write NAME=VALUE", value);
    if (self->setting_count == MOST_SETTINGS)
        return MISUSE("there can be at most %d settings", MOST_SETTINGS);
    cumr_setting *setting = &self->settings[self->setting_count++];
    *setting =
        (cumr_setting){copy_trimmed(value, equals), copy_trimmed(equals + 1, strchr(equals, '\0'))};
    return setting->name && setting->value ? CUMR_OK : CUMR_NO_HOST_MEMORY();
}

static cumr_status set_device_memory(replay_options *self, const char *value) {
    cumr_saved_error error;
    cumr_error_save(&error, cumr_parse_size(value, &self->device_memory));
    if (error.status != CUMR_OK) return MISUSE("--device-memory %s", error.text);
    if (self->device_memory > LARGEST_DEVICE)
        return MISUSE("--device-memory \"%.64s\" is more than the 16 TiB that can be simulated",
                      value);
    if (self->device_memory >= 2 << 20) return CUMR_OK;
    return MISUSE(
        "--device-memory \"%.64s\" is less than a page of 2 MiB; give a unit, as in 24GiB", value);
}

static cumr_status set_backend(replay_options *self, const char *value) {
    self->backend = value;
    return cumr_backend_select(value);
}

static cumr_status set_report(replay_options *self, const char *value) {
    self->report = value;
    return CUMR_OK;
}

/* Moves *words to the option's value, if that is the next word. */
static cumr_status read_option(replay_options *self, char ***words) {
    static const struct {
        const char *name;
        cumr_status (*apply)(replay_options *self, const char *value);
    } valued[] = {{"--policy", add_policy},
                  {"--setting", add_setting},
                  {"--device-memory", set_device_memory},
                  {"--backend", set_backend},
                  {"--report", set_report}};
    const char *word = **words;
    size_t length = strcspn(word, "=");
    for (size_t i = 0; i < sizeof valued / sizeof *valued; i++) {
        if (strncmp(word, valued[i].name, length) != 0 || valued[i].name[length]) continue;
        const char *value = word[length] ? word + length + 1 : *++*words;
        if (!value || !*value || (!word[length] && strncmp(value, "--", 2) == 0))
            return MISUSE("'%s' needs a value", valued[i].name);
        return valued[i].apply(self, value);
    }
    if (strcmp(word, "--json") == 0) self->wants_json = true;
    else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) self->wants_help = true;
    else return MISUSE("unrecognized option '%s'", word);
    return CUMR_OK;
}

static cumr_status select_simulator(const replay_options *self) {
    const char *backend = self->backend ? self->backend : getenv("CUMR_BACKEND");
    if (!backend || strcmp(backend, "cuda") != 0) return cumr_backend_select("sim");
    return MISUSE("--device-memory needs the simulator, but %s is cuda; use --backend sim",
                  self->backend ? "--backend" : "CUMR_BACKEND");
}

cumr_status options_parse(replay_options *self, char **words, const char *backend) {
    size_t room = 1;
    while (words[room - 1]) room++;
    *self = (replay_options){.backend = backend,
                             .policies = calloc(room, sizeof *self->policies),
                             .settings = calloc(room, sizeof *self->settings)};
    if (!self->policies || !self->settings) return CUMR_NO_HOST_MEMORY();
    for (bool takes_options = true; *words; words++) {
        const char *word = *words;
        if (takes_options && strcmp(word, "--") == 0) takes_options = false;
        else if (takes_options && word[0] == '-' && word[1]) CUMR_TRY(read_option(self, &words));
        else if (!self->log) self->log = word;
        else return MISUSE("'%s' would be a second log; a policy needs --policy before it", word);
    }
    if (self->wants_help) return CUMR_OK;
    if (!self->log) return MISUSE("no log is named; to run a script named replay, write ./replay");
    if (self->setting_count && !self->policy_count) return MISUSE("--setting needs a --policy");
    if (!self->policy_count) self->policy_count = 1;
    return self->device_memory ? select_simulator(self) : CUMR_OK;
}

void options_free(replay_options *self) {
    for (size_t i = 0; i < self->setting_count; i++) {
        free((char *)self->settings[i].name);
        free((char *)self->settings[i].value);
    }
    free(self->settings);
    free((void *)self->policies);
}

const char *options_log_name(const replay_options *self) {
    return strcmp(self->log, "-") == 0 ? "standard input" : self->log;
}

const char *options_policy_name(const replay_options *self, size_t policy) {
    return self->policies[policy] ? self->policies[policy] : PLAIN_CACHE;
}
