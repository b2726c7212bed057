/* One look at this user's groups and processes. */
#pragma once

#include "core/group/call.h"

#include <stdio.h>

/* A group on one device. One that has no members has one entry with no UUID, for its budget. */
typedef struct {
    char name[CUMR_GROUP_NAME_SIZE], uuid[CUMR_UUID_SIZE];
    size_t total, budget, held, member_count;
    double budget_share;         /* in place of a budget, where no device is known */
    char error[CUMR_ERROR_SIZE]; /* why its state cannot be read, or empty */
} survey_group;

/* A process on one device. Of one that has not answered, only its group knows anything. */
typedef struct {
    uint64_t id;
    int pid;     /* as this process sees it; 0 for one in another namespace */
    int own_pid; /* as it sees itself, or 0 */
    cumr_call_state state;
    bool is_engine;
    char name[CUMR_PROCESS_NAME_SIZE], group[CUMR_GROUP_NAME_SIZE];
    size_t share;
    cumr_device_figures figures;
} survey_process;

/* Both are sorted by group and device, with no group last. */
typedef struct {
    survey_group *groups;
    survey_process *processes;
    size_t group_count, process_count;
} survey;

/* It is to be freed after a failure too. */
cumr_status survey_take(survey *self);
void survey_free(survey *self);

static inline bool survey_has_answered(const survey_process *process) {
    return process->state == CUMR_CALL_ANSWERED;
}

void survey_write_table(FILE *file, const survey *self);
void survey_write_json(FILE *file, const survey *self);
void survey_write_metrics(FILE *file, const survey *self);

/* callees.c. Calls that have only an id until they are asked. */
typedef struct {
    cumr_call *calls;
    size_t count;
} callees;

cumr_status callees_list(callees *self); /* every process that listens */

/* With a pid, the calls to all other processes end up unused. */
void callees_ask(callees *self, int pid, cumr_call_request *request, int64_t patience);
void callees_free(callees *self);

/* Makes room for one more item of a list, zeroed, and gives that or NULL. */
void *list_append(void *list_address, size_t *count, size_t item_size);
