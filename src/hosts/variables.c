/* A policy's options, from the environment variables of a host that cannot pass any. */
#include "hosts/variables.h"
#include "core/base/status.h"

#include "policy/compile.h"

#include <stdlib.h>
#include <string.h>

/* The pairs point into text. */
typedef struct {
    char *text;
    cumr_setting *pairs;
    size_t count;
} pair_list;

static bool ignores_settings;

void cumr_variables_ignore_settings(void) {
    ignores_settings = true;
}

static char *trim(char *text) {
    text += strspn(text, " \t");
    for (size_t length = strlen(text); length && strchr(" \t\r\n", text[length - 1]); length--)
        text[length - 1] = '\0';
    return text;
}

/* The caller frees the list, also after a failure. It has room for spare pairs more. */
static cumr_status read_pairs(const char *variable, size_t spare, pair_list *list) {
    const char *value =
        ignores_settings && strcmp(variable, "CUMR_SETTINGS") == 0 ? NULL : getenv(variable);
    char *rest = list->text = strdup(value ? value : "");
    list->pairs = rest ? calloc(strlen(rest) + 1 + spare, sizeof *list->pairs) : NULL;
    if (!list->pairs) return CUMR_NO_HOST_MEMORY();
    for (char *item = strsep(&rest, ","); item; item = strsep(&rest, ",")) {
        item = trim(item);
        if (!*item) continue;
        char *equals = strchr(item, '=');
        if (!equals || equals == item)
            return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                             "%s has \"%.64s\"; write name=value,name=value", variable, item);
        *equals = '\0';
        list->pairs[list->count++] = (cumr_setting){trim(item), trim(equals + 1)};
    }
    return CUMR_OK;
}

static void free_pairs(pair_list *list) {
    free(list->pairs);
    free(list->text);
}

static size_t *find_limit(cumr_policy_options *options, const char *name) {
    if (strcmp(name, "max_load_instructions") == 0) return &options->max_load_instructions;
    if (strcmp(name, "max_callback_instructions") == 0) return &options->max_callback_instructions;
    if (strcmp(name, "max_heap_bytes") == 0) return &options->max_heap_bytes;
    return strcmp(name, "max_nesting") == 0 ? &options->max_nesting : NULL;
}

static cumr_status set_limit(cumr_policy_options *options, const cumr_setting *pair) {
    size_t *limit = find_limit(options, pair->name);
    if (!limit)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "CUMR_LIMITS has the unknown limit \"%.64s\"; the limits are "
                         "max_load_instructions, max_callback_instructions, max_heap_bytes, "
                         "max_nesting",
                         pair->name);
    *limit = CUMR_NO_LIMIT;
    if (strcmp(pair->value, "none") == 0 ||
        (cumr_parse_size(pair->value, limit) == CUMR_OK && *limit))
        return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "CUMR_LIMITS has %s=%.64s; write a whole number above 0, or none", pair->name,
                     pair->value);
}

cumr_status cumr_policy_load_from_variables(const char *path, const cumr_setting *given,
                                            size_t given_count, const int *devices,
                                            size_t device_count, cumr_policy **policy) {
    *policy = NULL;
    pair_list settings = {0}, limits = {0};
    cumr_status status = read_pairs("CUMR_SETTINGS", given_count, &settings);
    for (size_t i = 0; i < given_count && status == CUMR_OK; i++)
        if (given[i].value) settings.pairs[settings.count++] = given[i];
    if (status == CUMR_OK) status = read_pairs("CUMR_LIMITS", 0, &limits);
    cumr_policy_options options = {.struct_size = sizeof options,
                                   .devices = devices,
                                   .device_count = device_count,
                                   .settings = settings.pairs,
                                   .setting_count = settings.count};
    for (size_t i = 0; i < limits.count && status == CUMR_OK; i++)
        status = set_limit(&options, &limits.pairs[i]);
    if (status == CUMR_OK && path) status = cumr_policy_compile(path, &options, policy);
    else if (status == CUMR_OK && settings.count)
        status = CUMR_FAIL(
            CUMR_ERROR_INVALID_ARGUMENT,
            "there is no script to read the setting \"%.64s\"%s; give a path or set CUMR_POLICY",
            settings.pairs[0].name, settings.count > given_count ? " of CUMR_SETTINGS" : "");
    free_pairs(&settings);
    free_pairs(&limits);
    return status;
}
