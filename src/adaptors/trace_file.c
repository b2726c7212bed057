#include "adaptors/trace_file.h"

#include "core/base/background.h"
#include "core/base/quiet_write.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

enum { BUFFER_SIZE = 256 * 1024, QUEUE_SIZE = 8192, QUEUE_TO_WAKE = QUEUE_SIZE / 4 };
enum { NANOSECONDS = 1000000000, FLUSH_PERIOD = NANOSECONDS / 2, MOST_MOVES = 8 };

struct cumr_trace_file {
    cumr_trace_file *next; /* this and the references are under the list's lock */
    size_t references;
    struct stat identity;
    int device;
    bool is_standard; /* the process's own output or errors, which it only adds to */
    bool is_ours;     /* any other regular file, which may be cut */

    cumr_lock lock; /* for these four. Callers fill one queue while the other is written */
    cumr_trace_clock clock;
    cumr_trace_entry *queue;
    size_t queued;
    bool has_rows;
    atomic_int cause; /* of the failure to write, or 0 */
    atomic_bool is_failure_known;
    cumr_trace_entry queues[2][QUEUE_SIZE]; /* they keep the callers' fields from the writer's */

    pthread_mutex_t mutex;
    int fd;
    off_t written;
    cumr_trace_writer writer;
    size_t used;
    char buffer[BUFFER_SIZE];
    char path[];
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static cumr_trace_file *open_files;
static pthread_t flusher;
static pthread_cond_t flusher_wakes;
static atomic_bool is_flusher_wanted;
static atomic_bool has_flusher, is_exiting; /* with none, or at exit, no row is buffered */

/* A program may close all its descriptors, and then get this one's number for a file of its own. */
static void check_descriptor(cumr_trace_file *self) {
    struct stat file;
    if (self->cause || (fstat(self->fd, &file) == 0 && cumr_is_same_file(&file, &self->identity)))
        return;
    self->cause = EBADF;
    self->is_ours = false;
    self->fd = -1;
}

/* After a failure the file ends with its last whole row. */
static void write_out(cumr_trace_file *self) {
    size_t done = 0;
    if (self->used) check_descriptor(self);
    while (done < self->used && !self->cause) {
        ssize_t written = cumr_write_quietly(self->fd, self->buffer + done, self->used - done);
        if (written > 0) done += (size_t)written;
        else if (errno != EINTR || !written) self->cause = written ? errno : ENOSPC;
    }
    while (done && self->buffer[done - 1] != '\n') done--;
    self->written += (off_t)done;
    if (self->cause && self->used && self->is_ours && ftruncate(self->fd, self->written) != 0)
        self->is_ours = false;
    self->used = 0;
}

static void write_rows(cumr_trace_file *self, const cumr_trace_entry *events, size_t count) {
    for (size_t i = 0; i < count; i++) {
        char *end = cumr_trace_write_row(self->buffer + self->used, &events[i], &self->writer);
        self->used = (size_t)(end - self->buffer);
        if (self->used > BUFFER_SIZE - CUMR_LONGEST_ROW) write_out(self);
    }
    write_out(self);
}

/* Under the file's mutex. */
static void write_queue(cumr_trace_file *self) {
    cumr_lock_acquire(&self->lock);
    const cumr_trace_entry *events = self->queue;
    size_t count = self->queued;
    self->queue = self->queues[events == self->queues[0]];
    self->queued = 0;
    cumr_lock_release(&self->lock);
    write_rows(self, events, count);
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
    write_queue(self);
    return finish(self, repeats_failure);
}

cumr_status cumr_trace_file_flush(cumr_trace_file *self) {
    return flush(self, true);
}

cumr_lock *cumr_trace_file_lock(cumr_trace_file *self) {
    return &self->lock;
}

cumr_trace_clock *cumr_trace_file_clock(cumr_trace_file *self) {
    return &self->clock;
}

/* A caller that the flusher cannot keep up with writes the queue itself. */
cumr_trace_entry *cumr_trace_file_make_room(cumr_trace_file *self) {
    while (CUMR_UNLIKELY(self->queued == QUEUE_SIZE)) {
        cumr_lock_release(&self->lock);
        pthread_mutex_lock(&self->mutex);
        write_queue(self);
        pthread_mutex_unlock(&self->mutex);
        cumr_lock_acquire(&self->lock);
    }
#if defined(__x86_64__) /* The flusher's core had that line last. The builtin would only read it.  \
                         */
    __asm__("prefetchw %0" : : "m"(self->queue[(self->queued + 8) % QUEUE_SIZE]));
#endif
    return &self->queue[self->queued++];
}

/* The first row is written at once, so that a file that takes none shows early. */
cumr_status cumr_trace_file_unlock(cumr_trace_file *self, cumr_trace_action action) {
    bool wakes_flusher = self->queued == QUEUE_TO_WAKE, is_first = !self->has_rows;
    self->has_rows = true;
    cumr_lock_release(&self->lock);
    if (is_first || is_exiting || !has_flusher || action == CUMR_TRACE_ALLOCATE_FAILURE ||
        (self->cause && !self->is_failure_known))
        return flush(self, false);
    if (!wakes_flusher) return CUMR_OK;
    is_flusher_wanted = true;
    pthread_cond_broadcast(&flusher_wakes);
    return CUMR_OK;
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

/* Writes the queues when one is filling up, and in any case often enough for a process that has
 * gone quiet. The next row or flush tells of a failure. */
static void *flush_regularly(void *unused) {
    pthread_mutex_lock(&list_lock);
    while (has_flusher && pthread_equal(flusher, pthread_self())) {
        struct timespec next;
        clock_gettime(CLOCK_MONOTONIC, &next);
        next.tv_nsec += is_flusher_wanted ? 0 : FLUSH_PERIOD;
        next.tv_sec += next.tv_nsec / NANOSECONDS;
        next.tv_nsec %= NANOSECONDS;
        pthread_cond_timedwait(&flusher_wakes, &list_lock, &next);
        is_flusher_wanted = false;
        for (cumr_trace_file *at = open_files; at; at = at->next) {
            pthread_mutex_lock(&at->mutex);
            write_queue(at);
            pthread_mutex_unlock(&at->mutex);
        }
    }
    pthread_mutex_unlock(&list_lock);
    return unused;
}

static void prepare_condition(void) {
    cumr_init_condition(&flusher_wakes);
}

/* Under the list's lock. */
static void start_flusher(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_condition);
    has_flusher = cumr_create_thread(&flusher, flush_regularly, NULL) == 0;
}

/* Unlocks the list. */
static void stop_flusher_if_idle(void) {
    bool stops = has_flusher && !open_files;
    pthread_t thread = flusher;
    if (stops) {
        has_flusher = false;
        pthread_cond_broadcast(&flusher_wakes);
    }
    pthread_mutex_unlock(&list_lock);
    if (stops) pthread_join(thread, NULL);
}

cumr_status cumr_trace_file_check_dump(const char *path, const char *log) {
    bool is_standard = cumr_trace_path_standard_fd(path) >= 0;
    /* Whether /dev/stdout and /dev/stderr are one file is not the policy's doing. */
    if (log && (is_standard ? strcmp(path, log) == 0 : cumr_trace_paths_are_same(path, log)))
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "dump_path and path are both %s; name another file", path);
    int cause = is_standard ? 0 : cumr_trace_path_why_unwritable(path);
    return cause ? fail("open", path, cause, " (it is the dump_path)") : CUMR_OK;
}

/* A row does not name its device, so a replay would put the blocks of both on one. What goes to a
 * terminal or among the process's own output is not for replay. */
static cumr_status refuse_second_device(const cumr_trace_file *self, const cumr_trace_file *twin) {
    if (self->device == twin->device || self->is_standard || S_ISCHR(self->identity.st_mode))
        return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_IO,
                     "another device is writing the trace %s; put {device} in its name",
                     self->path);
}

/* A file is moved only under its lock, so the name may lead elsewhere by the time that is had. */
static cumr_status claim(cumr_trace_file *self) {
    for (int moves = 0; moves < MOST_MOVES; moves++) {
        struct stat named;
        if (flock(self->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) break;
        if (fstat(self->fd, &self->identity) != 0) return fail("open", self->path, errno, "");
        if (stat(self->path, &named) == 0 && cumr_is_same_file(&named, &self->identity)) {
            if (!named.st_size) return CUMR_OK;
            int cause = cumr_trace_path_move_aside(self->path);
            if (cause) return fail("move aside", self->path, cause, "; name another file");
        }
        close(self->fd);
        self->fd = open(self->path, O_WRONLY | O_CREAT | O_CLOEXEC, self->identity.st_mode & 0666);
        if (self->fd < 0) return fail("open", self->path, errno, "");
    }
    return CUMR_FAIL(CUMR_ERROR_IO,
                     "another process is writing the trace %s; put {pid} or {rank} in its name",
                     self->path);
}

/* Under the list's lock. *file becomes the one that is open already, if there is one. */
static cumr_status enlist(cumr_trace_file **file, bool is_exclusive) {
    static bool flushes_at_exit;
    cumr_trace_file *self = *file, *twin = open_files;
    while (twin && !cumr_is_same_file(&twin->identity, &self->identity)) twin = twin->next;
    if (twin && is_exclusive && self->is_ours)
        return CUMR_FAIL(CUMR_ERROR_IO, "a trace is being written to %s; name another file",
                         self->path);
    if (twin && !is_exclusive) {
        CUMR_TRY(refuse_second_device(self, twin));
        twin->references++;
        *file = twin;
        return CUMR_OK;
    }
    if (self->is_ours) CUMR_TRY(claim(self));
    if (!flushes_at_exit) flushes_at_exit = atexit(flush_all) == 0;
    if (!has_flusher && !is_exclusive) start_flusher();
    self->next = open_files;
    open_files = self;
    return CUMR_OK;
}

static cumr_status open_file(const char *path, int device, bool is_exclusive,
                             cumr_trace_file **file) {
    *file = NULL;
    int standard_fd = path ? cumr_trace_path_standard_fd(path) : STDERR_FILENO;
    const char *name = path ? path : "on stderr";
    cumr_trace_file *self = *file = calloc(1, sizeof *self + strlen(name) + 1);
    if (!self) return CUMR_NO_HOST_MEMORY();
    memcpy(self->path, name, strlen(name) + 1);
    self->references = 1;
    self->device = device;
    self->queue = self->queues[0];
    self->is_standard = standard_fd >= 0;
    self->used = (size_t)snprintf(self->buffer, CUMR_LONGEST_ROW, CUMR_TRACE_HEADER);
    pthread_mutex_init(&self->mutex, NULL);
    self->fd = self->is_standard ? fcntl(standard_fd, F_DUPFD_CLOEXEC, 0)
                                 : open(name, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    cumr_status status = self->fd >= 0 && fstat(self->fd, &self->identity) == 0
                             ? CUMR_OK
                             : fail("open", name, errno, "");
    self->is_ours = !self->is_standard && S_ISREG(self->identity.st_mode);
    pthread_mutex_lock(&list_lock);
    if (status == CUMR_OK) status = enlist(file, is_exclusive);
    pthread_mutex_unlock(&list_lock);
    if (status == CUMR_OK && *file == self) return CUMR_OK;
    if (status != CUMR_OK) *file = NULL;
    if (self->fd >= 0) close(self->fd);
    free(self);
    return status;
}

cumr_status cumr_trace_file_open(const char *path, int device, cumr_trace_file **file) {
    return open_file(path, device, false, file);
}

cumr_status cumr_trace_file_dump(const char *path, int device, const cumr_trace_entry *events,
                                 size_t count) {
    cumr_trace_file *self;
    CUMR_TRY(open_file(path, device, true, &self));
    pthread_mutex_lock(&self->mutex);
    write_rows(self, events, count);
    cumr_status status = finish(self, true), closed = cumr_trace_file_close(self);
    return status != CUMR_OK ? status : closed;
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
    stop_flusher_if_idle();
    return status;
}
