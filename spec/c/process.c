#include "c/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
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

static pid_t peer;
static int socket_to_peer;

int peer_start(const char *role, int number) {
    char program[] = "/proc/self/exe", digits[16];
    char *arguments[] = {program, (char *)role, digits, NULL};
    int ends[2];
    posix_spawn_file_actions_t actions;
    peer_end(); /* that of a test that failed */
    snprintf(digits, sizeof digits, "%d", number);
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], PEER_SOCKET);
    EXPECT(posix_spawn(&peer, program, &actions, NULL, arguments, environ) == 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    return socket_to_peer = ends[0];
}

int peer_end(void) {
    int status;
    if (!peer) return -1;
    close(socket_to_peer);
    EXPECT(waitpid(peer, &status, 0) == peer);
    peer = 0;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void peer_signal(int socket) {
    send(socket, "!", 1, MSG_NOSIGNAL);
}

bool peer_await(int socket) {
    char byte;
    return recv(socket, &byte, 1, 0) == 1;
}

size_t open_fd_count(void) {
    size_t count = 0;
    DIR *folder = opendir("/proc/self/fd");
    EXPECT(folder);
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static struct rlimit usual_limit;

void limit_fds(int spare) {
    int limit = 0;
    while (fcntl(limit, F_GETFD) >= 0 || spare-- > 0) limit++;
    if (!usual_limit.rlim_max) EXPECT(getrlimit(RLIMIT_NOFILE, &usual_limit) == 0);
    EXPECT(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)limit, usual_limit.rlim_max}) == 0);
}

void lift_fd_limit(void) {
    if (usual_limit.rlim_max) EXPECT(setrlimit(RLIMIT_NOFILE, &usual_limit) == 0);
}
