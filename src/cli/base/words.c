#include "cli/base/words.h"

#include "core/base/status.h"

#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"

word_reader words_begin(char **words, const char *letters, const struct option *names) {
    word_reader self = {words, .letters = letters, .names = names};
    while (words[self.count]) self.count++;
    optind = 0; /* restarts getopt, which may have read the options before the subcommand */
    return self;
}

cumr_status words_next(word_reader *self) {
    int at = optind ? optind : 1;
    self->option = getopt_long(self->count, self->words, self->letters, self->names, NULL);
    self->value = optarg ? optarg : "";
    if (self->option == WORDS_END || self->option == WORDS_OPERAND) return CUMR_OK;
    const char *word = self->words[at];
    if (self->option == '?') return MISUSE("unrecognized option '%s'", word);
    /* getopt takes any word as a value, so "--report --json" would name a file. */
    bool took_an_option = optind > at + 1 && strncmp(self->value, "--", 2) == 0;
    if (self->option == ':' || took_an_option || (optarg && !*optarg))
        return MISUSE("'%.*s' needs a value", (int)strcspn(word, "="), word);
    return CUMR_OK;
}

static char *copy_trimmed(const char *start, const char *end) {
    while (start < end && strchr(BLANKS, *start)) start++;
    while (start < end && strchr(BLANKS, end[-1])) end--;
    return strndup(start, (size_t)(end - start));
}

cumr_status words_split_setting(const char *value, cumr_setting *setting) {
    const char *equals = strchr(value, '=');
    *setting = (cumr_setting){0};
    if (!equals || equals == value + strspn(value, BLANKS))
        return MISUSE("--setting is \"%.64s\"; write NAME=VALUE", value);
    *setting =
        (cumr_setting){copy_trimmed(value, equals), copy_trimmed(equals + 1, strchr(equals, '\0'))};
    return setting->name && setting->value ? CUMR_OK : CUMR_NO_HOST_MEMORY();
}

cumr_status words_parse_share(const char *what, const char *value, double *share) {
    char *end;
    double percent = strtod(value, &end);
    bool is_decimal = end <= value + strspn(value, " 0123456789.");
    end += strspn(end, " ");
    *share = percent / 100;
    if (!is_decimal || *end != '%' || end[1 + strspn(end + 1, BLANKS)] || percent < 0.01 ||
        percent > 100)
        return MISUSE("%s \"%.64s\" is not a share from 0.01%% to 100%%", what, value);
    return CUMR_OK;
}

cumr_status words_parse_device_memory(const char *value, size_t *size) {
    cumr_saved_error error;
    cumr_error_save(&error, cumr_parse_size(value, size));
    if (error.status != CUMR_OK) return MISUSE("--device-memory %s", error.text);
    if (*size > LARGEST_DEVICE)
        return MISUSE("--device-memory \"%.64s\" is more than the 16 TiB that can be simulated",
                      value);
    if (*size >= 2 << 20) return CUMR_OK;
    return MISUSE(
        "--device-memory \"%.64s\" is less than a page of 2 MiB; give a unit, as in 24GiB", value);
}
