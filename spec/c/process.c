#include "c/process.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FORKS = 8, CHILD_SECONDS = 10 };

void expect_failed(const char *text, const char *file, int line) {
    fprintf(stderr, "%s:%d: %s; the last error: %s\n", file, line, text, cumr_last_error());
    _exit(1);
}

void take_the_driver_away(void) {
    memset(&cumr_driver, 0, sizeof cumr_driver);
}

void run_in_forked_child(void (*act)(void)) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        alarm(CHILD_SECONDS);
        take_the_driver_away();
        act();
        _exit(0);
    }
    EXPECT(child > 0 && waitpid(child, &status, 0) == child);
    if (WIFSIGNALED(status)) fprintf(stderr, "the forked child: %s\n", strsignal(WTERMSIG(status)));
    EXPECT(status == 0);
}

typedef struct {
    void (*take_locks)(void);
    atomic_bool must_stop;
} busy_thread;

static void *keep_busy(void *argument) {
    busy_thread *self = argument;
    while (!self->must_stop) self->take_locks();
    return NULL;
}

void fork_beside_a_busy_thread(void (*take_locks)(void), void (*act)(void)) {
    pthread_t thread;
    busy_thread busy = {.take_locks = take_locks};
    EXPECT(pthread_create(&thread, NULL, keep_busy, &busy) == 0);
    for (int i = 0; i < FORKS; i++) run_in_forked_child(act);
    busy.must_stop = true;
    pthread_join(thread, NULL);
}
