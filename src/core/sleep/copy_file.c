#include "core/sleep/copy_file.h"

#include "core/base/values.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

struct cumr_copy_file {
    cumr_copy_file *next;
    int fd;
    atomic_size_t left;
    char directory[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static cumr_copy_file *open_files;

static void lock_files(void) {
    pthread_mutex_lock(&lock);
}

static void unlock_files(void) {
    pthread_mutex_unlock(&lock);
}

static void close_in_child(void) {
    for (const cumr_copy_file *at = open_files; at; at = at->next) close(at->fd);
    open_files = NULL;
    unlock_files();
}

static void watch_for_fork(void) {
    pthread_atfork(lock_files, unlock_files, close_in_child);
}

static cumr_status fail(const char *action, const char *directory, int cause) {
    bool is_full = cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
    return CUMR_FAIL(is_full ? CUMR_ERROR_OUT_OF_MEMORY : CUMR_ERROR_IO,
                     "cannot %s a file for sleeping memory in %.512s: %s", action, directory,
                     strerror(cause));
}

/* mkostemp makes it for this user alone. */
static cumr_status create(const char *directory, int *fd) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/cumr-sleep-XXXXXX", directory) >= (int)sizeof path)
        return fail("make", directory, ENAMETOOLONG);
    *fd = mkostemp(path, O_CLOEXEC);
    if (*fd < 0) return fail("make", directory, errno);
    unlink(path);
    return CUMR_OK;
}

cumr_status cumr_copy_file_try(const char *directory) {
    int fd;
    CUMR_TRY(create(directory, &fd));
    close(fd);
    return CUMR_OK;
}

bool cumr_copy_file_takes_memory(const char *directory) {
    struct statfs found;
    return statfs(directory, &found) == 0 &&
           (found.f_type == TMPFS_MAGIC || found.f_type == RAMFS_MAGIC);
}

static void end(cumr_copy_file *self) {
    lock_files();
    cumr_copy_file **link = &open_files;
    while (*link != self) link = &(*link)->next;
    *link = self->next;
    close(self->fd);
    unlock_files();
    free(self);
}

/* Passing the limit on a file's size would raise a signal. */
static int reserve(int fd, size_t size) {
    struct rlimit most;
    int cause;
    if (getrlimit(RLIMIT_FSIZE, &most) == 0 && size > most.rlim_cur) return EFBIG;
    while ((cause = posix_fallocate(fd, 0, (off_t)size)) == EINTR) {
    }
    return cause;
}

cumr_status cumr_copy_file_open(const char *directory, size_t size, cumr_copy_file **file) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    cumr_copy_file *self = malloc(sizeof *self + strlen(directory) + 1);
    if (!self) return CUMR_NO_HOST_MEMORY();
    memcpy(self->directory, directory, strlen(directory) + 1);
    self->left = size;
    pthread_once(&once, watch_for_fork);
    lock_files();
    cumr_status status = create(directory, &self->fd);
    self->next = open_files;
    if (status == CUMR_OK) open_files = self;
    unlock_files();
    if (status != CUMR_OK) {
        free(self);
        return status;
    }
    int cause = reserve(self->fd, size);
    if (cause) {
        end(self);
        status = fail("make", directory, cause);
        return CUMR_FAIL(status, "%s; it needs %s", cumr_last_error(), cumr_format_size(size).text);
    }
    *file = self;
    return CUMR_OK;
}

cumr_status cumr_copy_file_write(cumr_copy_file *self, size_t offset, const char *data,
                                 size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pwrite(self->fd, data + done, size - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR) return fail("write", self->directory, errno);
        if (count > 0) done += (size_t)count;
    }
    return CUMR_OK;
}

cumr_status cumr_copy_file_read(cumr_copy_file *self, size_t offset, char *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(self->fd, data + done, size - done, (off_t)(offset + done));
        if (count > 0) done += (size_t)count;
        else if (!count || errno != EINTR)
            return fail("read", self->directory, count ? errno : EIO);
    }
    return CUMR_OK;
}

cumr_status cumr_copy_file_flush(cumr_copy_file *self) {
    return fdatasync(self->fd) == 0 ? CUMR_OK : fail("write", self->directory, errno);
}

void cumr_copy_file_release(cumr_copy_file *self, size_t offset, size_t size) {
    fallocate(self->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size);
    if (atomic_fetch_sub(&self->left, size) == size) end(self);
}
