/* The terms on which a process joins a group, as people write them. */
#pragma once

#include "core/base/status.h"

enum { CUMR_GROUP_NAME_SIZE = 64, CUMR_USUAL_WAIT_MS = 5000, CUMR_LONGEST_WAIT_MS = 86400 * 1000 };

typedef struct {
    char name[CUMR_GROUP_NAME_SIZE]; /* empty for no group */
    size_t share, cap;
    int64_t wait; /* in nanoseconds */
    bool is_of_job;
} cumr_group_terms;

#define CUMR_USUAL_TERMS                                                                           \
    ((cumr_group_terms){.cap = CUMR_NO_LIMIT, .wait = (int64_t)CUMR_USUAL_WAIT_MS * 1000000})

/* `cumr run` repeats each of these variables with CUMR_RUN_ for CUMR_, and that one wins. Its
 * engine sets the list that they are in, and then sees no others. */
extern char *const *cumr_job_variables;

/* The name is what follows the prefix. NULL stands for an empty value too. */
const char *cumr_group_variable(const char *name, bool is_of_job);

/* From CUMR_GROUP and the variables that go with it. The first reads a job's if there are any. */
cumr_status cumr_group_read_variables(cumr_group_terms *terms);
CUMR_INTERNAL cumr_status cumr_group_read_own_variables(cumr_group_terms *terms);

/* what names the text in an error. */
CUMR_INTERNAL cumr_status cumr_group_parse_name(const char *what, const char *text, char *name);
CUMR_INTERNAL cumr_status cumr_group_parse_size(const char *what, const char *text, size_t *size);
CUMR_INTERNAL cumr_status cumr_parse_seconds(const char *what, const char *text,
                                             int64_t *nanoseconds);

CUMR_INTERNAL cumr_status cumr_group_check_terms(const cumr_group_terms *terms);

/* Anything but printable ASCII becomes a question mark, for text that goes into an error. */
void cumr_copy_printable(char *to, size_t size, const char *from);
