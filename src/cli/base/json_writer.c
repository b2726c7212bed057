#include "cli/base/json_writer.h"

#include "cli/base/text.h"

#include <inttypes.h>

void json_begin_member(json_writer *self, const char *key) {
    fprintf(self->file, "%s\n%*s", self->has_member ? "," : "", 2 * self->depth, "");
    if (key) fprintf(self->file, "\"%s\": ", key);
    self->has_member = true;
}

void json_open(json_writer *self, const char *key, char bracket) {
    if (self->depth) json_begin_member(self, key);
    fputc(bracket, self->file);
    self->depth++;
    self->has_member = false;
}

void json_close(json_writer *self, char bracket) {
    self->depth--;
    if (self->has_member) fprintf(self->file, "\n%*s", 2 * self->depth, "");
    fputc(bracket, self->file);
    self->has_member = true;
}

void json_put_null(json_writer *self, const char *key) {
    json_begin_member(self, key);
    fputs("null", self->file);
}

void json_put_number(json_writer *self, const char *key, uint64_t value) {
    json_begin_member(self, key);
    fprintf(self->file, "%" PRIu64, value);
}

void json_put_text(json_writer *self, const char *key, const char *text) {
    json_begin_member(self, key);
    if (text) write_escaped(self->file, FOR_JSON, "\"%s\"", text);
    else fputs("null", self->file);
}
