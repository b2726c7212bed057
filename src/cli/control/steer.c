/* cumr trim, reload, sleep and wake: one request to a process, or to each member of a group. */
#include "cli/control/commands.h"
#include "cli/control/survey.h"

#include <cumr/tag.h>

#include <string.h>

#define EXIT_CODE_TEXT "\nExit code: 0 if every process has done it, and else 1.\n"

static const char trim_usage[] =
    "usage: cumr trim [options] PID | GROUP\n"
    "Has a running process, or each member of a group, give back its idle device memory.\n"
    "\n"
    "  --wait SECONDS  how long to wait for the answers (default: 10)\n"
    "  -h, --help      print this text\n" EXIT_CODE_TEXT;

static const char reload_usage[] =
    "usage: cumr reload [options] PID | GROUP\n"
    "Has a running process, or each member of a group, read its policy's file again and run it.\n"
    "If that fails, the old policy serves on.\n"
    "\n"
    "  --setting NAME=VALUE  change one of the policy's settings; may be repeated\n"
    "  --wait SECONDS        how long to wait for the answers (default: 10)\n"
    "  -h, --help            print this text\n" EXIT_CODE_TEXT;

#define SHIFT_OPTIONS_TEXT                                                                         \
    "Its policy must allow that, with let_sleep and from_outside. With no TAG, it is all that "    \
    "are\n"                                                                                        \
    "allowed.\n"                                                                                   \
    "\n"                                                                                           \
    "  --wait SECONDS  how long to wait for the answers (default: 120)\n"                          \
    "  -h, --help      print this text\n" EXIT_CODE_TEXT

static const char sleep_usage[] = "usage: cumr sleep [options] PID | GROUP [TAG]\n"
                                  "Has a running process, or each member of a group, move a tag's "
                                  "device memory to the host.\n" SHIFT_OPTIONS_TEXT;

static const char wake_usage[] = "usage: cumr wake [options] PID | GROUP [TAG]\n"
                                 "Has a running process, or each member of a group, bring a "
                                 "sleeping tag's memory back.\n" SHIFT_OPTIONS_TEXT;

typedef struct {
    const char *command;
    cumr_call_request request;
    size_t settings_size;
    char group[CUMR_GROUP_NAME_SIZE];
    int pid;
    int64_t wait;
    bool wants_help;
} steering;

static cumr_status add_setting(steering *self, const char *text) {
    cumr_setting setting;
    cumr_status status = words_split_setting(text, &setting);
    size_t room = sizeof self->request.text - 1 - self->settings_size;
    if (status == CUMR_OK && strlen(setting.name) + strlen(setting.value) + 2 > room)
        status = MISUSE("the settings are longer than %d bytes", CUMR_SETTINGS_SIZE - 1);
    if (status == CUMR_OK)
        self->settings_size += 1 + (size_t)snprintf(self->request.text + self->settings_size, room,
                                                    "%s%c%s", setting.name, '\0', setting.value);
    free((char *)setting.name);
    free((char *)setting.value);
    return status;
}

static bool is_shift(const steering *self) {
    return self->request.kind == CUMR_CALL_SLEEP || self->request.kind == CUMR_CALL_WAKE;
}

static cumr_status set_tag(steering *self, const char *text) {
    if (!*text) return MISUSE("the tag is empty; leave it out to mean all tags");
    CUMR_TRY(cumr_tag_set(text)); /* which checks it */
    snprintf(self->request.text, sizeof self->request.text, "%s", text);
    return CUMR_OK;
}

static cumr_status set_target(steering *self, const char *text) {
    size_t digits = strspn(text, "0123456789");
    if ((self->pid || *self->group) && is_shift(self) && !*self->request.text)
        return set_tag(self, text);
    if (self->pid || *self->group) return MISUSE("unexpected argument '%s'", text);
    if (!digits || text[digits]) return cumr_group_parse_name("the group", text, self->group);
    self->pid = digits < 10 ? (int)strtol(text, NULL, 10) : 0;
    return self->pid ? CUMR_OK : MISUSE("%.64s is not a process id", text);
}

static cumr_status parse(steering *self, char **words) {
    static const struct option names[] = {{"setting", required_argument, NULL, 's'},
                                          {"wait", required_argument, NULL, 'w'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    word_reader reader =
        words_begin(words, "-:h", names + (self->request.kind != CUMR_CALL_RELOAD));
    do {
        CUMR_TRY(words_next(&reader));
        if (reader.option == 's') CUMR_TRY(add_setting(self, reader.value));
        if (reader.option == 'w') CUMR_TRY(cumr_parse_seconds("--wait", reader.value, &self->wait));
        if (reader.option == WORDS_OPERAND) CUMR_TRY(set_target(self, reader.value));
        self->wants_help |= reader.option == 'h';
    } while (reader.option != WORDS_END);
    for (char **rest = words + optind; *rest; rest++) CUMR_TRY(set_target(self, *rest));
    return self->pid || *self->group || self->wants_help ? CUMR_OK
                                                         : MISUSE("name a process id or a group");
}

static cumr_status add_member(callees *members, const cumr_group_member *member) {
    for (size_t i = 0; i < members->count; i++)
        if (members->calls[i].id == member->id) return CUMR_OK;
    cumr_call *call = list_append(&members->calls, &members->count, sizeof *call);
    if (call) call->id = member->id;
    return call ? CUMR_OK : CUMR_NO_HOST_MEMORY();
}

static cumr_status list_members(const char *group, callees *members) {
    static cumr_group_view view;
    cumr_roster roster;
    cumr_status status = CUMR_OK;
    CUMR_TRY(cumr_roster_open(&roster, group, false));
    cumr_roster_reap(&roster);
    for (int column = 0; column < CUMR_GROUP_DEVICES && cumr_roster_view(&roster, column, &view);
         column++)
        for (size_t i = 0; i < view.count && status == CUMR_OK; i++)
            status = add_member(members, &view.members[i]);
    cumr_roster_close(&roster);
    return status;
}

static void report_left(size_t bytes, const char *cause) {
    if (bytes) printf("  %s stays awake, since %s\n", format_bytes(bytes).text, cause);
}

static void report_shift(const steering *self, const cumr_call_reply *reply, const char *pid) {
    bool is_waking = self->request.kind == CUMR_CALL_WAKE;
    write_escaped(stdout, FOR_LINE, "%s[%s] %s %s%s\n", reply->name, pid,
                  is_waking ? "woke" : "put", format_bytes(reply->released).text,
                  is_waking ? "" : " to sleep");
    report_left(reply->left.in_use, "the program is using it");
    report_left(reply->left.exported, "it is shared with another process");
    report_left(reply->left.other_tags, "its pages also serve other tags");
}

/* False if it has not done what was asked. */
static bool report(const steering *self, const cumr_call *call) {
    const cumr_call_reply *reply = call->reply;
    char pid[16];
    if (call->state != CUMR_CALL_ANSWERED) {
        fprintf(stderr, "cumr %s: process %d %s\n", self->command, call->pid,
                call->state == CUMR_CALL_FOREIGN
                    ? "has another version of cumr"
                    : "has not answered; it is stopped, busy or ending");
        return false;
    }
    snprintf(pid, sizeof pid, "%d", call->pid ? call->pid : reply->pid);
    if (reply->status != CUMR_OK)
        write_escaped(stderr, FOR_TERMINAL, "cumr %s: process %s: %s\n", self->command, pid,
                      reply->error);
    else if (is_shift(self)) report_shift(self, reply, pid);
    else if (self->request.kind == CUMR_CALL_TRIM)
        write_escaped(stdout, FOR_LINE, "%s[%s] gave back %s\n", reply->name, pid,
                      format_bytes(reply->released).text);
    else
        write_escaped(stdout, FOR_LINE, "%s[%s] %s\n", reply->name, pid,
                      reply->policy_count ? "has reloaded its policy" : "has no policy script");
    return reply->status == CUMR_OK && !reply->left.bytes;
}

/* Under `cumr run` one process can have two of cumr, and it is enough that one allows a sleep. */
static bool has_willing_twin(const callees *asked, const cumr_call *call) {
    for (const cumr_call *at = asked->calls; at < asked->calls + asked->count; at++)
        if (at->state == CUMR_CALL_ANSWERED && call->state == CUMR_CALL_ANSWERED &&
            at->pid == call->pid && at->reply->pid == call->reply->pid && at->reply->is_willing &&
            !call->reply->is_willing)
            return true;
    return false;
}

static cumr_status ask(steering *self, callees *asked, bool *is_done) {
    size_t reached = 0, policies = 0;
    CUMR_TRY(self->pid ? callees_list(asked) : list_members(self->group, asked));
    callees_ask(asked, self->pid, &self->request, self->wait);
    for (const cumr_call *call = asked->calls; call < asked->calls + asked->count; call++) {
        if (call->state == CUMR_CALL_UNUSED || call->state == CUMR_CALL_GONE) continue;
        if (is_shift(self) && has_willing_twin(asked, call)) continue;
        *is_done &= report(self, call);
        reached++;
        policies += call->state == CUMR_CALL_ANSWERED && call->reply->policy_count;
    }
    if (!reached && self->pid)
        return MISUSE("process %d is not among this user's cumr processes; cumr top lists them",
                      self->pid);
    if (*is_done && !policies && self->request.kind == CUMR_CALL_RELOAD)
        return MISUSE("nothing was reloaded");
    if (!reached) printf("group %s has no members\n", self->group);
    return CUMR_OK;
}

static int steer(char **words, cumr_call_kind kind, const char *usage) {
    steering self = {*words, .request.kind = kind};
    self.wait = (is_shift(&self) ? 120 : 10) * SECOND;
    callees asked = {0};
    bool is_done = true;
    if (parse(&self, words) != CUMR_OK) return control_complain(*words, usage);
    if (self.wants_help) return fputs(usage, stdout) < 0;
    cumr_status status = ask(&self, &asked, &is_done);
    callees_free(&asked);
    return status == CUMR_OK ? !is_done : control_complain(*words, "");
}

int trim_main(char **words) {
    return steer(words, CUMR_CALL_TRIM, trim_usage);
}

int reload_main(char **words) {
    return steer(words, CUMR_CALL_RELOAD, reload_usage);
}

int sleep_main(char **words) {
    return steer(words, CUMR_CALL_SLEEP, sleep_usage);
}

int wake_main(char **words) {
    return steer(words, CUMR_CALL_WAKE, wake_usage);
}
