#include "adaptors/trace_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define HEADER "Thread,Time,Action,Pointer,Size,Stream\n"

enum { BUFFER_SIZE = 64 * 1024, LONGEST_ROW = 160, MICROSECONDS = 1000000 };

struct cumr_trace_file {
    cumr_trace_file *next; /* this and the references are under the list's lock */
    size_t references;
    struct stat identity;
    bool is_ours; /* a regular file that was opened here, and so may be cut */

    pthread_mutex_t mutex;
    int fd, cause; /* of the failure to write, or 0 */
    bool is_failure_known;
    off_t written;
    time_t second; /* of the last row, which is also when the buffer was last written out */
    struct tm clock;
    size_t used;
    char buffer[BUFFER_SIZE];
    char path[];
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static cumr_trace_file *open_files;
static atomic_bool is_exiting; /* then each row is written at once */

/* A closed pipe and a limit on the file's size come as signals too, which would end the process. */
static ssize_t write_quietly(int fd, const char *bytes, size_t size) {
    sigset_t quiet, before;
    sigemptyset(&quiet);
    sigaddset(&quiet, SIGPIPE);
    sigaddset(&quiet, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &quiet, &before);
    ssize_t written = write(fd, bytes, size);
    int cause = errno;
    if (written != (ssize_t)size) sigtimedwait(&quiet, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = cause;
    return written;
}

/* After a failure the file ends with its last whole row. */
static void write_out(cumr_trace_file *self) {
    size_t done = 0;
    while (done < self->used && !self->cause) {
        ssize_t written = write_quietly(self->fd, self->buffer + done, self->used - done);
        if (written > 0) done += (size_t)written;
        else if (errno != EINTR || !written) self->cause = written ? errno : ENOSPC;
    }
    while (done && self->buffer[done - 1] != '\n') done--;
    self->written += (off_t)done;
    if (self->cause && self->used && self->is_ours && ftruncate(self->fd, self->written) != 0)
        self->is_ours = false;
    self->used = 0;
}

static cumr_status fail(const char *action, const char *path, int cause, const char *consequence) {
    char text[128];
    return CUMR_FAIL(CUMR_ERROR_IO, "cannot %s the trace %s: %s%s", action, path,
                     strerror_r(cause, text, sizeof text), consequence);
}

/* Unlocks the file. */
static cumr_status finish(cumr_trace_file *self, bool repeats_failure) {
    int cause = repeats_failure || !self->is_failure_known ? self->cause : 0;
    self->is_failure_known = self->cause != 0;
    pthread_mutex_unlock(&self->mutex);
    return cause ? fail("write", self->path, cause, "; its later rows are lost") : CUMR_OK;
}

static cumr_status flush(cumr_trace_file *self, bool repeats_failure) {
    pthread_mutex_lock(&self->mutex);
    write_out(self);
    return finish(self, repeats_failure);
}

cumr_status cumr_trace_file_flush(cumr_trace_file *self) {
    return flush(self, true);
}

cumr_status cumr_trace_file_append(cumr_trace_file *self, const cumr_trace_event *event) {
    static const char *const actions[] = {[CUMR_TRACE_ALLOCATE] = "allocate",
                                          [CUMR_TRACE_FREE] = "free",
                                          [CUMR_TRACE_ALLOCATE_FAILURE] = "allocate failure"};
    time_t second = (time_t)(event->microseconds / MICROSECONDS);
    pthread_mutex_lock(&self->mutex);
    if (self->cause) return finish(self, false);
    bool is_new_second = second != self->second;
    if (is_new_second) localtime_r(&second, &self->clock);
    self->second = second;
    self->used +=
        (size_t)snprintf(self->buffer + self->used, LONGEST_ROW,
                         "%" PRIu64 ",%02d:%02d:%02d.%06d,%s,%p,%zu,%#" PRIxPTR "\n", event->thread,
                         self->clock.tm_hour, self->clock.tm_min, self->clock.tm_sec,
                         (int)(event->microseconds % MICROSECONDS), actions[event->action],
                         event->ptr, event->size, (uintptr_t)event->stream);
    if (is_new_second || self->used > BUFFER_SIZE - LONGEST_ROW || is_exiting ||
        event->action == CUMR_TRACE_ALLOCATE_FAILURE)
        write_out(self);
    return finish(self, false);
}

/* A job often ends with its resources alive. */
static void flush_all(void) {
    if (cumr_is_forked) return;
    bool has_failed = false;
    is_exiting = true;
    pthread_mutex_lock(&list_lock);
    for (cumr_trace_file *at = open_files; at; at = at->next)
        has_failed |= flush(at, false) != CUMR_OK;
    pthread_mutex_unlock(&list_lock);
    if (has_failed) cumr_report(CUMR_ERROR_IO, "%s", cumr_last_error());
}

static cumr_status claim(cumr_trace_file *self) {
    if (flock(self->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return CUMR_FAIL(CUMR_ERROR_IO,
                         "another process is writing the trace %s; put {pid} or {rank} in its name",
                         self->path);
    return ftruncate(self->fd, 0) == 0 ? CUMR_OK : fail("empty", self->path, errno, "");
}

/* Under the list's lock. *file becomes the one that is open already, if there is one. */
static cumr_status enlist(cumr_trace_file **file, bool is_exclusive) {
    static bool flushes_at_exit;
    cumr_trace_file *self = *file, *twin = open_files;
    while (twin && (twin->identity.st_ino != self->identity.st_ino ||
                    twin->identity.st_dev != self->identity.st_dev))
        twin = twin->next;
    if (twin && is_exclusive && self->is_ours)
        return CUMR_FAIL(CUMR_ERROR_IO, "a trace is being written to %s; name another file",
                         self->path);
    if (twin && !is_exclusive) {
        twin->references++;
        *file = twin;
        return CUMR_OK;
    }
    if (self->is_ours) CUMR_TRY(claim(self));
    if (!flushes_at_exit) flushes_at_exit = atexit(flush_all) == 0;
    self->next = open_files;
    open_files = self;
    return CUMR_OK;
}

cumr_status cumr_trace_file_open(const char *path, bool is_exclusive, cumr_trace_file **file) {
    const char *name = path ? path : "on stderr";
    cumr_trace_file *self = *file = calloc(1, sizeof *self + strlen(name) + 1);
    if (!self) return CUMR_NO_HOST_MEMORY();
    memcpy(self->path, name, strlen(name) + 1);
    self->references = 1;
    self->used = (size_t)snprintf(self->buffer, LONGEST_ROW, HEADER);
    pthread_mutex_init(&self->mutex, NULL);
    self->fd = path ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666)
                    : fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    cumr_status status = self->fd >= 0 && fstat(self->fd, &self->identity) == 0
                             ? CUMR_OK
                             : fail("open", name, errno, "");
    self->is_ours = path && S_ISREG(self->identity.st_mode);
    pthread_mutex_lock(&list_lock);
    if (status == CUMR_OK) status = enlist(file, is_exclusive);
    pthread_mutex_unlock(&list_lock);
    if (status == CUMR_OK && *file == self) return CUMR_OK;
    if (status != CUMR_OK) *file = NULL;
    if (self->fd >= 0) close(self->fd);
    free(self);
    return status;
}

/* The file stays listed until it is closed, or a new trace would find it locked. */
cumr_status cumr_trace_file_close(cumr_trace_file *self) {
    pthread_mutex_lock(&list_lock);
    cumr_status status = flush(self, false);
    if (--self->references == 0) {
        cumr_trace_file **link = &open_files;
        while (*link != self) link = &(*link)->next;
        *link = self->next;
        if (self->is_ours) flock(self->fd, LOCK_UN); /* a forked child may have it open too */
        if (close(self->fd) != 0 && !self->cause) status = fail("close", self->path, errno, "");
        free(self);
    }
    pthread_mutex_unlock(&list_lock);
    return status;
}
