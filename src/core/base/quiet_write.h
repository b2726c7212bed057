#pragma once

#include <errno.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

/* As write. A closed pipe and a limit on the file's size come as signals too, which would end the
 * process. */
static inline ssize_t cumr_write_quietly(int fd, const char *bytes, size_t size) {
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
