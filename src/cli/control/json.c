/* A survey as JSON. Programs rely on the keys: add to them, and never change one. */
#include "cli/control/survey.h"

#include "cli/base/json_writer.h"

#include <inttypes.h>

static void put_number_if(json_writer *self, const char *key, bool is_known, uint64_t value) {
    if (is_known) json_put_number(self, key, value);
    else json_put_null(self, key);
}

static void put_text_if_any(json_writer *self, const char *key, const char *text) {
    json_put_text(self, key, *text ? text : NULL);
}

static void put_uuid(json_writer *self, const char *uuid) {
    char text[CUMR_UUID_SIZE + 4];
    snprintf(text, sizeof text, "GPU-%s", uuid);
    json_put_text(self, "uuid", *uuid ? text : NULL);
}

static void put_group(json_writer *self, const survey_group *group) {
    bool is_known = !*group->error;
    json_open(self, NULL, '{');
    json_put_text(self, "name", group->name);
    put_uuid(self, group->uuid);
    put_number_if(self, "budget_bytes",
                  is_known && group->budget_share == 0 && group->budget != CUMR_NO_LIMIT,
                  group->budget);
    put_number_if(self, "held_bytes", is_known, group->held);
    put_number_if(self, "members", is_known, group->member_count);
    put_text_if_any(self, "error", group->error);
    json_close(self, '}');
}

static void put_process(json_writer *self, const survey_process *process) {
    const cumr_device_figures *figures = &process->figures;
    bool is_known = survey_has_answered(process);
    char id[17];
    snprintf(id, sizeof id, "%016" PRIx64, process->id);
    json_open(self, NULL, '{');
    json_put_text(self, "id", id);
    put_number_if(self, "pid", process->pid, (uint64_t)process->pid);
    put_number_if(self, "own_pid", process->own_pid, (uint64_t)process->own_pid);
    put_text_if_any(self, "name", process->name);
    put_text_if_any(self, "group", process->group);
    json_begin_member(self, "answered");
    fputs(is_known ? "true" : "false", self->file);
    put_number_if(self, "device", is_known, figures->ordinal);
    put_uuid(self, figures->uuid);
    put_number_if(self, "live_bytes", is_known, figures->live);
    put_number_if(self, "reserved_bytes", is_known || *process->group, figures->reserved);
    put_number_if(self, "peak_bytes", is_known, figures->peak);
    put_number_if(self, "sleeping_bytes", is_known, figures->sleeping);
    put_number_if(self, "limit_bytes", figures->limit != CUMR_NO_LIMIT, figures->limit);
    json_put_number(self, "share_bytes", process->share);
    put_number_if(self, "refusals", is_known, figures->refusals);
    json_open(self, "tags", '[');
    for (size_t i = 0; i < figures->tag_count; i++) {
        json_open(self, NULL, '{');
        json_put_text(self, "tag", figures->tags[i].name);
        json_put_number(self, "bytes", figures->tags[i].bytes);
        json_close(self, '}');
    }
    json_close(self, ']');
    json_close(self, '}');
}

void survey_write_json(FILE *file, const survey *self) {
    json_writer writer = {.file = file};
    json_open(&writer, NULL, '{');
    json_open(&writer, "groups", '[');
    for (size_t i = 0; i < self->group_count; i++) put_group(&writer, &self->groups[i]);
    json_close(&writer, ']');
    json_open(&writer, "processes", '[');
    for (size_t i = 0; i < self->process_count; i++) put_process(&writer, &self->processes[i]);
    json_close(&writer, ']');
    json_close(&writer, '}');
    fputc('\n', file);
}
