#include "adaptors/trace_file.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* As torchrun, Open MPI, MPICH and Slurm say it. */
static long find_rank(void) {
    static const char *const variables[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK",
                                            "SLURM_PROCID"};
    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        const char *value = getenv(variables[i]);
        if (value && *value && !value[strspn(value, "0123456789")]) return strtol(value, NULL, 10);
    }
    return 0;
}

static bool skip(const char **text, const char *field) {
    bool is_there = strncmp(*text, field, strlen(field)) == 0;
    if (is_there) *text += strlen(field);
    return is_there;
}

cumr_status cumr_trace_path_expand(const char *pattern, int device, char **path) {
    char text[PATH_MAX];
    size_t length = 0;
    *path = NULL;
    if (!pattern) return CUMR_OK;
    for (const char *at = pattern; *at && length < sizeof text;) {
        long number;
        if (*at != '{') {
            text[length++] = *at++;
            continue;
        }
        if (skip(&at, "{pid}")) number = getpid();
        else if (skip(&at, "{rank}")) number = find_rank();
        else if (skip(&at, "{device}")) number = device;
        else
            return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                             "the path \"%.200s\" has an unknown field; the fields are {pid}, "
                             "{rank} and {device}",
                             pattern);
        length += (size_t)snprintf(text + length, sizeof text - length, "%ld", number);
    }
    if (!length || length >= sizeof text)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the path is %s",
                         length ? "too long" : "empty");
    *path = calloc(1, length + 1);
    if (!*path) return CUMR_NO_HOST_MEMORY();
    memcpy(*path, text, length);
    return CUMR_OK;
}
