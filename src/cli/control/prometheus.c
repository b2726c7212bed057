/* A survey in Prometheus's text format. Dashboards rely on the names: never change one. */
#include "cli/control/survey.h"

#include "cli/base/text.h"

#include <inttypes.h>
#include <unistd.h>

#define UNKNOWN UINT64_MAX /* which is CUMR_NO_LIMIT too */

typedef struct {
    const char *name, *type, *help;
} metric;

enum { BUDGET, HELD, MEMBERS, READABLE, GROUP_METRICS };
static const metric of_groups[GROUP_METRICS] = {
    {"cumr_group_budget_bytes", "gauge", "The most that the group may hold of the device."},
    {"cumr_group_held_bytes", "gauge", "What the group's members hold of the device."},
    {"cumr_group_members", "gauge", "The members that use the device."},
    {"cumr_group_readable", "gauge", "0 if the group's state file cannot be used, and else 1."}};

enum { LIVE, RESERVED, PEAK, SLEEPING, LIMIT, SHARE, REFUSALS, ANSWERED, PROCESS_METRICS };
static const metric of_processes[PROCESS_METRICS] = {
    {"cumr_process_live_bytes", "gauge", "The memory that is allocated."},
    {"cumr_process_reserved_bytes", "gauge", "The physical memory that is held, live or idle."},
    {"cumr_process_peak_reserved_bytes", "gauge", "The most physical memory that was held."},
    {"cumr_process_sleeping_bytes", "gauge", "The memory that has left the device for a sleep."},
    {"cumr_process_limit_bytes", "gauge", "The process's own limit."},
    {"cumr_process_share_bytes", "gauge", "The share that its group guarantees it."},
    {"cumr_process_refusals_total", "counter", "The requests that failed for lack of room."},
    {"cumr_process_answered", "gauge", "0 if the process is stopped or busy, and else 1."}};

static const metric of_tags = {"cumr_tag_live_bytes", "gauge",
                               "The live memory of one of a process's largest tags."};

static void describe(FILE *file, const metric *self) {
    fprintf(file, "# HELP %s %s\n# TYPE %s %s\n", self->name, self->help, self->name, self->type);
}

/* The user keeps the series apart where one collector reads several users' files. */
static void begin_sample(FILE *file, const metric *self, const char *group, const char *uuid) {
    fprintf(file, "%s{uid=\"%u\"", self->name, geteuid());
    write_escaped(file, FOR_LABEL, ",group=\"%s\",uuid=\"%s%s\"", group, *uuid ? "GPU-" : "", uuid);
}

static void begin_process(FILE *file, const metric *self, const survey_process *process) {
    begin_sample(file, self, process->group, process->figures.uuid);
    write_escaped(file, FOR_LABEL, ",process=\"%s\"", process->name);
    fprintf(file, ",pid=\"%d\",id=\"%016" PRIx64 "\"",
            process->pid ? process->pid : process->own_pid, process->id);
}

static uint64_t group_value(const survey_group *group, int which) {
    const uint64_t values[] = {[BUDGET] = group->budget_share > 0 ? UNKNOWN : group->budget,
                               [HELD] = group->held,
                               [MEMBERS] = group->member_count,
                               [READABLE] = !*group->error};
    return *group->error && which != READABLE ? UNKNOWN : values[which];
}

static uint64_t process_value(const survey_process *process, int which) {
    const cumr_device_figures *figures = &process->figures;
    const uint64_t values[] = {
        [LIVE] = figures->live,         [RESERVED] = figures->reserved,
        [PEAK] = figures->peak,         [SLEEPING] = figures->sleeping,
        [LIMIT] = figures->limit,       [SHARE] = process->share ? process->share : UNKNOWN,
        [REFUSALS] = figures->refusals, [ANSWERED] = survey_has_answered(process)};
    bool is_known = survey_has_answered(process) || which == ANSWERED ||
                    (*process->group && (which == RESERVED || which == SHARE));
    return is_known ? values[which] : UNKNOWN;
}

void survey_write_metrics(FILE *file, const survey *self) {
    const survey_process *end = self->processes + self->process_count;
    for (int which = 0; which < GROUP_METRICS; which++) {
        describe(file, &of_groups[which]);
        for (const survey_group *at = self->groups; at < self->groups + self->group_count; at++) {
            if (group_value(at, which) == UNKNOWN) continue;
            begin_sample(file, &of_groups[which], at->name, at->uuid);
            fprintf(file, "} %" PRIu64 "\n", group_value(at, which));
        }
    }
    for (int which = 0; which < PROCESS_METRICS; which++) {
        describe(file, &of_processes[which]);
        for (const survey_process *at = self->processes; at < end; at++) {
            if (process_value(at, which) == UNKNOWN) continue;
            begin_process(file, &of_processes[which], at);
            fprintf(file, "} %" PRIu64 "\n", process_value(at, which));
        }
    }
    describe(file, &of_tags);
    for (const survey_process *at = self->processes; at < end; at++) {
        for (size_t i = 0; i < at->figures.tag_count; i++) {
            begin_process(file, &of_tags, at);
            write_escaped(file, FOR_LABEL, ",tag=\"%s\"", at->figures.tags[i].name);
            fprintf(file, "} %" PRIu64 "\n", at->figures.tags[i].bytes);
        }
    }
}
