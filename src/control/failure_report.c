/* The report that a request leaves when it has failed for good. */
#include "adaptors/trace_file.h"
#include "core/allocation/failure.h"
#include "core/base/background.h"
#include "core/base/quiet_write.h"
#include "core/base/values.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *pattern;
static struct stat written[CUMR_MAX_DEVICES];
static bool has_complained;

/* It has room for the longest report. */
typedef struct {
    size_t length;
    char text[16384];
} page;

__attribute__((format(printf, 2, 3))) static void put(page *to, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int added = vsnprintf(to->text + to->length, sizeof to->text - to->length, format, arguments);
    va_end(arguments);
    to->length = cumr_min(to->length + (size_t)added, sizeof to->text - 1);
}

static void put_limit(page *to, const cumr_failure *failure) {
    const cumr_shortage *request = &failure->request;
    if (request->limit == CUMR_LIMIT_OF_RESOURCE) {
        put(to, "limit:   the resource's own, or the policy's refusal\n");
        return;
    }
    put(to, "limit:   %s", cumr_limit_name(request->limit));
    if (request->limit_tag) put(to, " of the tag '%s'", cumr_tag_name(request->limit_tag));
    put(to, ", which leaves %s\n", cumr_format_size(failure->memory.room).text);
}

static void put_total(page *to, const cumr_tag_total *total, const char *name) {
    if (total->bytes)
        put(to, "%12s %9zu  %s\n", cumr_format_size(total->bytes).text, total->blocks, name);
}

static void put_holders(page *to, const cumr_census *census) {
    put(to, "\n%12s %9s  tag\n", "live", "blocks");
    for (const cumr_tag_total *at = census->tags; at < census->tags + CUMR_CENSUS_TAGS; at++)
        put_total(to, at, cumr_tag_name(at->tag));
    put_total(to, &census->other_tags, "(other tags)");
    put_total(to, &census->untagged, "(no tag)");
    put_total(to, &census->kept, "(kept by the policy)");
    put(to, "\n%12s  %-16s tag\n", "largest", "address");
    for (const cumr_holder *at = census->largest; at < census->largest + CUMR_CENSUS_BLOCKS; at++)
        if (at->size)
            put(to, "%12s  %-#16" PRIxPTR " %s\n", cumr_format_size(at->size).text, at->ptr,
                at->tag ? cumr_tag_name(at->tag) : "(no tag)");
}

static void put_report(page *to, const cumr_failure *failure) {
    const cumr_memory_state *memory = &failure->memory;
    const char *tag = cumr_tag_name(failure->request.tag);
    char when[32];
    struct tm local;
    strftime(when, sizeof when, "%F %T %z", localtime_r(&(time_t){time(NULL)}, &local));
    put(to, "cumr: a request of process %d failed on device %d at %s\n", getpid(), failure->device,
        when);
    put(to, "request: %zu bytes (%s)%s%s%s\n", failure->request.size,
        cumr_format_size(failure->request.size).text, tag ? " with the tag '" : "", tag ? tag : "",
        tag ? "'" : "");
    put_limit(to, failure);
    put(to,
        "memory:  %s reserved: %s live, %s cached but unusable, %s pending on streams, "
        "%s held by graphs\nerror:   ",
        cumr_format_size(memory->reserved).text, cumr_format_size(memory->live).text,
        cumr_format_size(cumr_memory_cached(memory)).text, cumr_format_size(memory->pending).text,
        cumr_format_size(memory->graphs).text);
    for (const char *at = cumr_last_error(); *at; at++)
        put(to, "%c", (unsigned char)*at < ' ' ? ' ' : *at);
    put(to, "\n");
    put_holders(to, &failure->holders);
}

/* The device's last report is replaced, and any other file is moved aside. */
static int open_report(const char *path, int device) {
    struct stat file;
    int standard = cumr_trace_path_standard_fd(path);
    if (standard >= 0) return fcntl(standard, F_DUPFD_CLOEXEC, 0);
    bool is_foreign = stat(path, &file) == 0 && S_ISREG(file.st_mode) && file.st_size &&
                      !cumr_is_file_as_left(&file, &written[device]);
    if (is_foreign && (errno = cumr_trace_path_move_aside(path))) return -1;
    return open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
}

static cumr_status save(const char *text, size_t size, int device) {
    char *path;
    CUMR_TRY(cumr_trace_path_expand(pattern, device, &path));
    int fd = open_report(path, device);
    bool is_saved = fd >= 0 && cumr_write_quietly(fd, text, size) == (ssize_t)size &&
                    fstat(fd, &written[device]) == 0;
    cumr_status status =
        is_saved ? CUMR_OK : CUMR_FAIL(CUMR_ERROR_IO, "%s: %s", path, strerror(errno));
    if (fd >= 0) close(fd);
    free(path);
    return status;
}

static void write_report(const cumr_failure *failure) {
    static page report;
    if (cumr_is_rehearsal) return;
    pthread_mutex_lock(&lock);
    report.length = 0;
    put_report(&report, failure);
    cumr_status status = pattern ? save(report.text, report.length, failure->device) : CUMR_OK;
    bool complains = status != CUMR_OK && !has_complained;
    has_complained = status != CUMR_OK;
    pthread_mutex_unlock(&lock);
    if (complains) cumr_report(status, "cannot write the failure report: %s", cumr_last_error());
}

static cumr_status set_pattern(const char *path) {
    char *copy = path ? strdup(path) : NULL;
    if (path && !copy) return CUMR_NO_HOST_MEMORY();
    pthread_mutex_lock(&lock);
    free(pattern);
    pattern = copy;
    cumr_write_failure_report = copy ? write_report : NULL;
    pthread_mutex_unlock(&lock);
    return CUMR_OK;
}

cumr_status cumr_report_failures(const char *path) {
    CUMR_REFUSE_IF_FORKED();
    char *expanded;
    CUMR_TRY(cumr_trace_path_expand(path, 0, &expanded));
    int cause = path && cumr_trace_path_standard_fd(expanded) < 0
                    ? cumr_trace_path_why_unwritable(expanded)
                    : 0;
    free(expanded);
    return cause ? CUMR_FAIL(CUMR_ERROR_IO, "cannot write the failure report %s: %s", path,
                             strerror(cause))
                 : set_pattern(path);
}

__attribute__((constructor)) static void read_variable(void) {
    const char *path = secure_getenv("CUMR_FAILURE_REPORT");
    if (path && *path) set_pattern(path);
}
