/* The thread that answers receivers. It waits for no single one of them. */
#include "hosts/torch/sharing_wire.h"

#include "resources/ipc/socket.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_SILENT = 16, PAUSE_MILLISECONDS = 10 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Once the thread runs, it alone changes the sockets, and under the lock but for what poll writes.
 */
static struct {
    sharing_answer answer;
    sharing_token name;
    struct pollfd sockets[1 + MOST_SILENT]; /* the listener, then the clients, oldest first */
    size_t count;
    bool has_handlers, is_exiting;
} server;

void sharing_server_lock(void) {
    pthread_mutex_lock(&lock);
}

void sharing_server_unlock(void) {
    pthread_mutex_unlock(&lock);
}

static void hang_up(size_t index) {
    close(server.sockets[index].fd);
    memmove(&server.sockets[index], &server.sockets[index + 1],
            (--server.count - index) * sizeof *server.sockets);
}

/* The connection is new, so it has room for the whole reply. */
static void reply(int connection) {
    sharing_request request;
    cumr_ipc_descriptor *pages = NULL;
    if (recv(connection, &request, sizeof request, 0) != sizeof request) return;
    sharing_verdict verdict = {.status = (int32_t)server.answer(&request, &pages)};
    if (verdict.status != CUMR_OK)
        snprintf(verdict.text, sizeof verdict.text, "%s", cumr_last_error());
    if (send(connection, &verdict, sizeof verdict, MSG_NOSIGNAL) == sizeof verdict && pages)
        cumr_ipc_send(connection, pages, 0);
    cumr_ipc_descriptor_release(pages);
}

/* False if one that waits could not be let in, as at the limit of descriptors. */
static bool admit(void) {
    int connection = accept4(server.sockets[0].fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (connection < 0) return errno == EAGAIN;
    if (!sharing_is_same_user(connection)) {
        close(connection);
        return true;
    }
    if (server.count > MOST_SILENT) hang_up(1);
    server.sockets[server.count++] = (struct pollfd){connection, POLLIN, 0};
    return true;
}

static bool attend(void) {
    for (size_t i = server.count - 1; i > 0; i--) {
        if (!server.sockets[i].revents) continue;
        if (!server.is_exiting) reply(server.sockets[i].fd);
        hang_up(i);
    }
    return !server.sockets[0].revents || admit();
}

static void *serve(void *unused) {
    (void)unused;
    pthread_setname_np(pthread_self(), "cumr-sharing");
    for (;;) {
        bool is_well = poll(server.sockets, server.count, -1) >= 0;
        sharing_server_lock();
        is_well = is_well && attend();
        sharing_server_unlock();
        if (!is_well) poll(NULL, 0, PAUSE_MILLISECONDS);
    }
    return NULL;
}

/* A child that kept the listener would leave receivers waiting for a sender that has ended. */
static void leave_in_child(void) {
    while (server.count) hang_up(server.count - 1);
    sharing_server_unlock();
}

/* Sees out an export, since the driver is about to go. */
static void stop_at_exit(void) {
    sharing_server_lock();
    server.is_exiting = true;
    sharing_server_unlock();
}

/* This and the next return 0, or a value for errno. */
static int start_thread(void) {
    sigset_t all, former;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &former);
    int cause = pthread_create(&thread, NULL, serve, NULL);
    pthread_sigmask(SIG_SETMASK, &former, NULL);
    if (!cause) pthread_detach(thread);
    return cause;
}

static int open_and_serve(void) {
    struct sockaddr_un address;
    socklen_t length = sharing_address_of(&server.name, &address);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0) return errno;
    server.sockets[server.count++] = (struct pollfd){listener, POLLIN, 0};
    int cause = bind(listener, (struct sockaddr *)&address, length) || listen(listener, SOMAXCONN)
                    ? errno
                    : start_thread();
    if (cause) hang_up(0);
    return cause;
}

cumr_status sharing_server_start(sharing_answer answer, sharing_token *name) {
    if (!server.has_handlers) {
        if (atexit(stop_at_exit) ||
            pthread_atfork(sharing_server_lock, sharing_server_unlock, leave_in_child))
            return CUMR_NO_HOST_MEMORY();
        server.has_handlers = true;
    }
    if (!server.count) {
        server.answer = answer;
        CUMR_TRY(sharing_token_draw(&server.name));
        int cause = open_and_serve();
        if (cause) return cumr_socket_failure("listen for the receivers of tensors", cause);
    }
    *name = server.name;
    return CUMR_OK;
}
