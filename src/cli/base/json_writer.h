/* Writing indented JSON. A key is NULL in an array. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct {
    FILE *file;
    int depth;
    bool has_member; /* in the innermost object or array */
} json_writer;

void json_open(json_writer *self, const char *key, char bracket);
void json_close(json_writer *self, char bracket);

void json_begin_member(json_writer *self, const char *key); /* the caller writes its value */
void json_put_null(json_writer *self, const char *key);
void json_put_number(json_writer *self, const char *key, uint64_t value);
void json_put_text(json_writer *self, const char *key, const char *text); /* NULL is null */
