/* A survey for people. Foreign text comes last in its line, so that its width moves nothing. */
#include "cli/control/survey.h"

#include "cli/base/text.h"

#include <string.h>

enum { BAR_WIDTH = 20, TAGS_IN_A_LINE = 3 };

static size_t cells(uint64_t bytes, uint64_t whole) {
    if (!bytes) return 0;
    if (bytes >= whole) return BAR_WIDTH;
    return cumr_max(1, (size_t)((double)bytes / (double)whole * BAR_WIDTH + 0.5));
}

static void write_bar(FILE *file, uint64_t live, uint64_t reserved, uint64_t whole) {
    fputc('[', file);
    for (size_t i = 0; i < BAR_WIDTH; i++)
        fputc(i < cells(live, whole) ? '#' : i < cells(reserved, whole) ? '=' : '.', file);
    fputc(']', file);
}

static void write_heading(FILE *file) {
    fprintf(file, "%8s %3s %11s %11s %11s %11s %8s  %s\n", "PID", "DEV", "LIVE", "RESERVED", "PEAK",
            "LIMIT", "REFUSALS", "PROCESS");
}

/* One in another namespace shows the id that it has there. */
static short_text format_pid(const survey_process *process) {
    short_text pid = {"?"};
    if (process->pid) snprintf(pid.text, sizeof pid.text, "%d", process->pid);
    else if (process->own_pid) snprintf(pid.text, sizeof pid.text, "(%d)", process->own_pid);
    return pid;
}

static void write_silent(FILE *file, const survey_process *process) {
    fprintf(file, "%8s %3s %11s %11s %11s %11s %8s  ", format_pid(process).text, "-", "-",
            *process->group ? format_bytes(process->figures.reserved).text : "-", "-", "-", "-");
    write_escaped(file, FOR_LINE, "%s%s(%s)\n", process->name, *process->name ? " " : "",
                  process->state == CUMR_CALL_FOREIGN ? "another version of cumr" : "no answer");
}

static void write_process(FILE *file, const survey_process *process, size_t budget) {
    const cumr_device_figures *figures = &process->figures;
    fprintf(file, "%8s %3u %11s %11s %11s %11s %8s  ", format_pid(process).text, figures->ordinal,
            format_bytes(figures->live).text, format_bytes(figures->reserved).text,
            format_bytes(figures->peak).text,
            figures->limit == CUMR_NO_LIMIT ? "-" : format_bytes(figures->limit).text,
            format_count(figures->refusals).text);
    write_escaped(file, FOR_LINE, "%s\n             ", process->name);
    write_bar(file, figures->live, figures->reserved,
              cumr_min(cumr_min(figures->limit, budget), figures->total));
    if (process->share) fprintf(file, "  share %s", format_bytes(process->share).text);
    if (figures->sleeping) fprintf(file, "  asleep %s", format_bytes(figures->sleeping).text);
    for (size_t i = 0; i < figures->tag_count && i < TAGS_IN_A_LINE; i++)
        write_escaped(file, FOR_LINE, "%s%s %s", i ? ", " : "  ",
                      format_bytes(figures->tags[i].bytes).text, figures->tags[i].name);
    fputc('\n', file);
}

static void write_group(FILE *file, const survey_group *group) {
    write_escaped(file, FOR_LINE, "group %s%s%s\n", group->name, *group->uuid ? " on GPU-" : "",
                  group->uuid);
    if (*group->error) {
        write_escaped(file, FOR_LINE, "  %s\n", group->error);
        return;
    }
    fputs("  ", file);
    write_bar(file, group->held, group->held,
              cumr_min(group->budget, group->total ? group->total : SIZE_MAX));
    fprintf(file, "  %s", format_bytes(group->held).text);
    if (group->budget_share > 0) fprintf(file, " of %g%% of the device", group->budget_share * 100);
    else if (group->budget == CUMR_NO_LIMIT) fputs(", with no budget", file);
    else fprintf(file, " of %s", format_bytes(group->budget).text);
    if (group->held > group->budget)
        fprintf(file, ", %s over", format_bytes(group->held - group->budget).text);
    fprintf(file, "; %zu member%s\n", group->member_count, plural(group->member_count));
}

static bool is_in(const survey_process *process, const survey_group *group) {
    return strcmp(process->group, group->name) == 0 &&
           (*group->error || strcmp(process->figures.uuid, group->uuid) == 0);
}

static bool is_in_any(const survey_process *process, const survey *self) {
    for (size_t i = 0; i < self->group_count; i++)
        if (is_in(process, &self->groups[i])) return true;
    return false;
}

/* With no group, those that are in none. */
static void write_processes(FILE *file, const survey *self, const survey_group *group) {
    bool is_first = true;
    for (const survey_process *at = self->processes; at < self->processes + self->process_count;
         at++) {
        if (group ? !is_in(at, group) : is_in_any(at, self)) continue;
        if (is_first && !group)
            fputs(self->group_count ? "\nin no group\n" : "in no group\n", file);
        if (is_first) write_heading(file);
        is_first = false;
        if (!survey_has_answered(at)) write_silent(file, at);
        else write_process(file, at, group && !*group->error ? group->budget : CUMR_NO_LIMIT);
    }
}

void survey_write_table(FILE *file, const survey *self) {
    for (size_t i = 0; i < self->group_count; i++) {
        if (i) fputc('\n', file);
        write_group(file, &self->groups[i]);
        write_processes(file, self, &self->groups[i]);
    }
    write_processes(file, self, NULL);
    if (!self->group_count && !self->process_count)
        write_escaped(file, FOR_LINE, "no cumr process uses a device (looked in %s)\n",
                      cumr_folder());
}
