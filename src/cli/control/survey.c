#include "cli/control/survey.h"

#include <stdlib.h>
#include <string.h>

#define COPY(to, from) snprintf(to, sizeof(to), "%s", from)

enum { PATIENCE_NANOSECONDS = 500 * 1000 * 1000 };

static cumr_status add_process(survey *self, const cumr_call *call,
                               const cumr_device_figures *figures) {
    survey_process *process = list_append(&self->processes, &self->process_count, sizeof *process);
    if (!process) return CUMR_NO_HOST_MEMORY();
    *process =
        (survey_process){call->id, call->pid, .state = call->state, .figures.limit = CUMR_NO_LIMIT};
    if (!figures) return CUMR_OK;
    process->own_pid = call->reply->pid;
    process->is_engine = call->reply->is_engine;
    process->figures = *figures;
    COPY(process->name, call->reply->name);
    COPY(process->group, call->reply->group);
    return CUMR_OK;
}

static cumr_status add_processes(survey *self, const callees *all) {
    for (const cumr_call *call = all->calls; call < all->calls + all->count; call++) {
        if (call->state == CUMR_CALL_OPEN || call->state == CUMR_CALL_FOREIGN)
            CUMR_TRY(add_process(self, call, NULL));
        for (size_t i = 0; call->state == CUMR_CALL_ANSWERED && i < call->reply->device_count; i++)
            CUMR_TRY(add_process(self, call, &call->reply->devices[i]));
    }
    return CUMR_OK;
}

static cumr_status note_member(survey *self, const survey_group *group,
                               const cumr_group_member *member) {
    cumr_call silent = {.state = CUMR_CALL_UNANSWERED, .id = member->id};
    survey_process *found = NULL;
    for (survey_process *at = self->processes; !found && at < self->processes + self->process_count;
         at++) {
        if (at->id != member->id) continue;
        if (!*at->figures.uuid || strcmp(at->figures.uuid, group->uuid) == 0) found = at;
        silent.pid = at->pid;
    }
    if (!found) {
        CUMR_TRY(add_process(self, &silent, NULL));
        found = &self->processes[self->process_count - 1];
    }
    found->share = member->share;
    if (survey_has_answered(found)) return CUMR_OK;
    found->own_pid = member->pid;
    found->figures.reserved = member->held;
    found->figures.total = group->total;
    COPY(found->figures.uuid, group->uuid);
    COPY(found->name, member->name);
    COPY(found->group, group->name);
    return CUMR_OK;
}

static survey_group *add_group(survey *self, const char *name) {
    survey_group *group = list_append(&self->groups, &self->group_count, sizeof *group);
    if (group) COPY(group->name, name);
    return group;
}

static cumr_status read_roster(survey *self, cumr_roster *roster) {
    static cumr_group_view view;
    size_t count_before = self->group_count;
    cumr_roster_reap(roster);
    for (int column = 0; column < CUMR_GROUP_DEVICES && cumr_roster_view(roster, column, &view);
         column++) {
        if (!view.count && !cumr_roster_budget(roster, column)) continue;
        survey_group *group = add_group(self, roster->name);
        if (!group) return CUMR_NO_HOST_MEMORY();
        COPY(group->uuid, view.uuid);
        group->total = view.total;
        group->budget = view.budget;
        group->budget_share =
            view.total ? 0 : cumr_budget_share(cumr_roster_budget(roster, column));
        group->held = view.held;
        for (size_t i = 0; i < view.count; i++) {
            group->member_count += !view.members[i].is_guest;
            CUMR_TRY(note_member(self, group, &view.members[i]));
        }
    }
    cumr_budget_word budget = cumr_roster_budget(roster, CUMR_ANY_DEVICE);
    if (self->group_count > count_before || cumr_budget_in_bytes(budget, 0) == CUMR_NO_LIMIT)
        return CUMR_OK;
    survey_group *group = add_group(self, roster->name);
    if (!group) return CUMR_NO_HOST_MEMORY();
    group->budget = cumr_budget_in_bytes(budget, 0);
    group->budget_share = cumr_budget_share(budget);
    return CUMR_OK;
}

static cumr_status read_group(const char *file_name, void *user) {
    char name[CUMR_GROUP_NAME_SIZE];
    cumr_roster roster;
    if (cumr_group_parse_name("", file_name, name) != CUMR_OK) return CUMR_OK;
    if (cumr_roster_open(&roster, name, false) == CUMR_OK) {
        cumr_status status = read_roster(user, &roster);
        cumr_roster_close(&roster);
        return status;
    }
    survey_group *group = add_group(user, name);
    if (group) COPY(group->error, cumr_last_error());
    return group ? CUMR_OK : CUMR_NO_HOST_MEMORY();
}

static bool is_within(const survey_process *inner, const survey_process *engine) {
    return engine->is_engine && !inner->is_engine && inner->pid == engine->pid &&
           inner->own_pid == engine->own_pid && strcmp(inner->name, engine->name) == 0 &&
           strcmp(inner->figures.uuid, engine->figures.uuid) == 0;
}

/* Under `cumr run` a program's own cumr answers too. To the engine, all that one has is live. */
static void absorb(survey_process *engine, const survey_process *inner) {
    cumr_device_figures *outer = &engine->figures;
    outer->live = cumr_less(outer->live, cumr_less(inner->figures.reserved, inner->figures.live));
    outer->limit = cumr_min(outer->limit, inner->figures.limit);
    outer->refusals += inner->figures.refusals;
    if (!*engine->group) {
        COPY(engine->group, inner->group);
        engine->share = inner->share;
    }
    if (outer->tag_count) return;
    outer->tag_count = inner->figures.tag_count;
    memcpy(outer->tags, inner->figures.tags, sizeof outer->tags);
}

static void merge_copies(survey *self) {
    survey_process *all = self->processes;
    for (size_t inner = self->process_count; inner-- > 0;) {
        size_t engine = 0;
        while (engine < self->process_count && !is_within(&all[inner], &all[engine])) engine++;
        if (engine == self->process_count) continue;
        absorb(&all[engine], &all[inner]);
        all[inner] = all[--self->process_count];
    }
}

static int by_name(const void *left, const void *right) {
    const survey_group *a = left, *b = right;
    int order = strcmp(a->name, b->name);
    return order ? order : strcmp(a->uuid, b->uuid);
}

static int by_group(const void *left, const void *right) {
    const survey_process *a = left, *b = right;
    int order = !*a->group != !*b->group ? !*a->group - !*b->group : strcmp(a->group, b->group);
    if (!order) order = strcmp(a->figures.uuid, b->figures.uuid);
    if (!order)
        order = (a->figures.reserved < b->figures.reserved) -
                (a->figures.reserved > b->figures.reserved);
    return order ? order : a->pid - b->pid;
}

cumr_status survey_take(survey *self) {
    static cumr_call_request request = {.kind = CUMR_CALL_FIGURES};
    callees all;
    *self = (survey){0};
    cumr_status status = callees_list(&all);
    if (status == CUMR_OK) {
        callees_ask(&all, 0, &request, PATIENCE_NANOSECONDS);
        status = add_processes(self, &all);
    }
    callees_free(&all);
    CUMR_TRY(status);
    CUMR_TRY(cumr_folder_visit(CUMR_GROUP_SUFFIX, read_group, self));
    merge_copies(self);
    if (self->groups) qsort(self->groups, self->group_count, sizeof *self->groups, by_name);
    if (self->processes)
        qsort(self->processes, self->process_count, sizeof *self->processes, by_group);
    return CUMR_OK;
}

void survey_free(survey *self) {
    free(self->groups);
    free(self->processes);
}
