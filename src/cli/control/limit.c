/* cumr limit: sets a group's budget, and asks for what is held beyond it. */
#include "cli/control/commands.h"

#include "core/base/lock.h"
#include "core/device/context.h"
#include "core/group/plea.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

enum { STILL_OVER = 2, UUID_LENGTH = 36 };

static const char usage[] =
    "usage: cumr limit [options] GROUP SIZE\n"
    "Sets a group's budget on each device, and makes the group if there is none. SIZE is a size\n"
    "such as 8GiB, a share of the device such as 50%, or none. If the members hold more, they are\n"
    "asked to give it back.\n"
    "\n"
    "  --device DEVICE  set it for one device, by its number or its UUID\n"
    "  --wait SECONDS   how long they have for that (default: 5)\n"
    "  -h, --help       print this text\n"
    "\n"
    "Exit code: 0 if the group is within the budget, 2 if the budget is set and the group is "
    "still\n"
    "over it, and 1 after an error.\n";

typedef struct {
    char name[CUMR_GROUP_NAME_SIZE], uuid[CUMR_UUID_SIZE];
    cumr_budget_word budget;
    size_t total; /* of that device, or 0 */
    int64_t wait;
    bool wants_help;
    cumr_roster roster;
    int column; /* that is being looked at */
} limit;

static cumr_status parse_budget(limit *self, const char *text) {
    size_t bytes = CUMR_NO_LIMIT;
    double share;
    if (strchr(text, '%')) {
        CUMR_TRY(words_parse_share("the budget", text, &share));
        self->budget = cumr_budget_of_share(share);
        return CUMR_OK;
    }
    if (strcasecmp(text, "none") != 0) CUMR_TRY(cumr_group_parse_size("the budget", text, &bytes));
    self->budget = cumr_budget_of_size(bytes);
    return CUMR_OK;
}

static cumr_status parse_device(limit *self, const char *text) {
    size_t digits = strspn(text, "0123456789");
    if (digits && digits < 4 && !text[digits]) {
        int device = (int)strtol(text, NULL, 10);
        CUMR_TRY(cumr_device_total_memory(device, &self->total));
        return cumr_device_uuid(device, self->uuid);
    }
    bool has_prefix = strncasecmp(text, "GPU-", 4) == 0 || strncasecmp(text, "MIG-", 4) == 0;
    const char *uuid = has_prefix ? text + 4 : text;
    if (strlen(uuid) != UUID_LENGTH || strspn(uuid, "0123456789abcdefABCDEF-") != UUID_LENGTH)
        return MISUSE(
            "--device is \"%.64s\"; write a number, or a whole UUID as nvidia-smi -L does", text);
    for (size_t i = 0; i < UUID_LENGTH; i++) self->uuid[i] = (char)tolower((unsigned char)uuid[i]);
    return CUMR_OK;
}

static cumr_status parse(limit *self, char **words) {
    static const struct option names[] = {{"device", required_argument, NULL, 'd'},
                                          {"wait", required_argument, NULL, 'w'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    word_reader reader = words_begin(words, "-:h", names);
    const char *operands[3] = {0}, *device = NULL;
    size_t count = 0;
    do {
        CUMR_TRY(words_next(&reader));
        if (reader.option == 'd') device = reader.value;
        if (reader.option == 'w') CUMR_TRY(cumr_parse_seconds("--wait", reader.value, &self->wait));
        if (reader.option == WORDS_OPERAND && count < 3) operands[count++] = reader.value;
        self->wants_help |= reader.option == 'h';
    } while (reader.option != WORDS_END);
    for (char **rest = words + optind; *rest && count < 3; rest++) operands[count++] = *rest;
    if (self->wants_help) return CUMR_OK;
    if (count < 2) return MISUSE("name a group and a size");
    if (count > 2)
        return MISUSE("unexpected argument '%s'; write a size as one word, such as 8GiB",
                      operands[2]);
    CUMR_TRY(cumr_group_parse_name("the group", operands[0], self->name));
    CUMR_TRY(parse_budget(self, operands[1]));
    return device ? parse_device(self, device) : CUMR_OK;
}

static cumr_status set_budget(limit *self) {
    static cumr_group_view view;
    int column = CUMR_ANY_DEVICE;
    if (*self->uuid) CUMR_TRY(cumr_roster_column(&self->roster, self->uuid, self->total, &column));
    cumr_roster_set_budget(&self->roster, column, self->budget);
    for (int each = 0; !*self->uuid && each < CUMR_GROUP_DEVICES; each++)
        cumr_roster_set_budget(&self->roster, each, 0);
    size_t bytes = cumr_budget_in_bytes(self->budget, 0);
    double share = cumr_budget_share(self->budget);
    printf("group %s has ", self->name);
    if (share > 0) printf("a budget of %g%% of", share * 100);
    else if (bytes == CUMR_NO_LIMIT) printf("no budget on");
    else printf("a budget of %s on", format_bytes(bytes).text);
    printf(" %s%s\n", *self->uuid ? "GPU-" : "each device", self->uuid);
    if (*self->uuid && cumr_roster_view(&self->roster, column, &view) && !view.total)
        puts("no member has used a device with that UUID yet");
    fflush(stdout);
    return CUMR_OK;
}

static size_t look(void *user, cumr_group_view *view) {
    limit *self = user;
    bool is_removed;
    view->count = view->held = view->shares = 0;
    if (cumr_roster_check(&self->roster, &is_removed) != CUMR_OK || is_removed) return 0;
    cumr_roster_reap(&self->roster);
    if (!cumr_roster_view(&self->roster, self->column, view)) return 0;
    if (*self->uuid && strcmp(self->uuid, view->uuid) != 0)
        view->count = view->held = view->shares = 0;
    return cumr_less(view->held, view->budget);
}

static void report(const cumr_group_view *view, size_t held_before) {
    char holders[CUMR_ERROR_SIZE];
    printf("GPU-%s: %s is held", view->uuid, format_bytes(view->held).text);
    if (view->held < held_before)
        printf(", and %s came back", format_bytes(held_before - view->held).text);
    putchar('\n');
    cumr_group_describe(view, holders, sizeof holders);
    if (view->held > view->budget)
        printf("  still %s over: %s\n", format_bytes(view->held - view->budget).text, holders);
    if (view->shares > view->budget)
        printf("  the members' shares add up to %s, which the budget cannot guarantee\n",
               format_bytes(view->shares).text);
}

/* The devices that are over divide the time among them. */
static bool bring_within(limit *self) {
    static cumr_group_view view;
    int64_t over = 0, deadline = cumr_now() + self->wait;
    bool is_within = true;
    for (self->column = 0; self->column < CUMR_GROUP_DEVICES; self->column++)
        over += look(self, &view) != 0;
    for (self->column = 0; self->column < CUMR_GROUP_DEVICES; self->column++) {
        bool is_over = look(self, &view);
        size_t held_before = view.held;
        if (is_over && over > 0)
            cumr_plead(look, self, cumr_now() + (deadline - cumr_now()) / over--, true);
        is_within &= !look(self, &view);
        if (view.count || held_before) report(&view, held_before);
    }
    return is_within;
}

int limit_main(char **words) {
    limit self = {.wait = CUMR_USUAL_TERMS.wait};
    if (parse(&self, words) != CUMR_OK) return control_complain("limit", usage);
    if (self.wants_help) return fputs(usage, stdout) < 0;
    if (cumr_roster_open(&self.roster, self.name, true) != CUMR_OK)
        return control_complain("limit", "");
    int code = set_budget(&self) != CUMR_OK ? control_complain("limit", "")
               : bring_within(&self)        ? EXIT_SUCCESS
                                            : STILL_OVER;
    if (code == EXIT_SUCCESS && !*self.uuid && self.budget == cumr_budget_of_size(CUMR_NO_LIMIT))
        cumr_roster_remove_if_empty(&self.roster);
    cumr_roster_close(&self.roster);
    return code;
}
