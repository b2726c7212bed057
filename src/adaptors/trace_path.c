#include "adaptors/trace_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

static bool discards, spares_files;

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

/* Tools that go by the name would fail to unpack it. */
static cumr_status refuse_packed_name(const char *path) {
    static const char *const endings[] = {".gz", ".xz", ".bz2", ".zst", ".zip"};
    const char *ending = strrchr(path, '.');
    for (size_t i = 0; ending && i < sizeof endings / sizeof *endings; i++)
        if (strcasecmp(ending, endings[i]) == 0)
            return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                             "the path \"%.200s\" ends in %s, but a trace is plain text; pack it "
                             "afterwards",
                             path, ending);
    return CUMR_OK;
}

cumr_status cumr_trace_path_expand(const char *pattern, int device, char **path) {
    char text[PATH_MAX];
    size_t length = 0;
    *path = NULL;
    if (!pattern) return CUMR_OK;
    CUMR_TRY(refuse_packed_name(pattern));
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

/* Opened anew, as /dev/stderr is, that file would be written from its start. */
int cumr_trace_path_standard_fd(const char *path) {
    struct stat named, standard;
    if (stat(path, &named) != 0) return -1;
    for (int fd = STDERR_FILENO; fd >= STDOUT_FILENO; fd--)
        if (fstat(fd, &standard) == 0 && cumr_is_same_file(&named, &standard) &&
            (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY)
            return fd;
    return -1;
}

static bool find_free_name(const char *path, const char *ending, char name[PATH_MAX]) {
    struct stat file;
    for (unsigned long number = 1;; number++) {
        if (snprintf(name, PATH_MAX, "%s%s%lu", path, ending, number) >= PATH_MAX) return false;
        if (lstat(name, &file) != 0) return true;
    }
}

int cumr_trace_path_move_aside(const char *path) {
    char real[PATH_MAX], name[PATH_MAX];
    if (!realpath(path, real)) return errno;
    if (!find_free_name(real, ".", name)) return ENAMETOOLONG;
    return rename(real, name) == 0 ? 0 : errno;
}

void cumr_trace_paths_spare_files(void) {
    spares_files = true;
}

void cumr_trace_paths_discard(void) {
    discards = true;
}

cumr_status cumr_trace_path_divert(char **path) {
    char name[PATH_MAX] = "/dev/null";
    struct stat file;
    if (!*path) return CUMR_OK;
    if (discards ? cumr_trace_path_why_unwritable(*path) != 0
                 : !spares_files || stat(*path, &file) != 0 || !S_ISREG(file.st_mode) ||
                       cumr_trace_path_standard_fd(*path) >= 0)
        return CUMR_OK;
    if (!discards && !find_free_name(*path, ".replay-", name))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the path is too long");
    free(*path);
    *path = strdup(name);
    return *path ? CUMR_OK : CUMR_NO_HOST_MEMORY();
}

static const char *folder_of(const char *path, char folder[PATH_MAX]) {
    int length = (int)(basename(path) - path);
    snprintf(folder, PATH_MAX, "%.*s.", length, path);
    return folder;
}

int cumr_trace_path_why_unwritable(const char *path) {
    char folder[PATH_MAX];
    struct stat file;
    if (stat(path, &file) != 0) {
        if (errno != ENOENT) return errno;
        path = folder_of(path, folder);
    } else if (S_ISDIR(file.st_mode)) {
        return EISDIR;
    }
    return faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) == 0 ? 0 : errno;
}

static bool exist_as_one(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && cumr_is_same_file(&first, &second);
}

bool cumr_trace_paths_are_same(const char *a, const char *b) {
    char first[PATH_MAX], second[PATH_MAX];
    return exist_as_one(a, b) || (strcmp(basename(a), basename(b)) == 0 &&
                                  exist_as_one(folder_of(a, first), folder_of(b, second)));
}
