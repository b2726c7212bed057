/* The sender's socket, and the receiver's side of one request. */
#include "hosts/torch/sharing_wire.h"

#include "resources/ipc/socket.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

enum { PATIENCE_SECONDS = 60, ATTEMPTS = 8 };

cumr_status sharing_token_draw(sharing_token *token) {
    while (getrandom(token, sizeof *token, 0) != sizeof *token)
        if (errno != EINTR) return cumr_socket_failure("draw a random number", errno);
    return CUMR_OK;
}

/* In the abstract namespace, so that it ends with its process and leaves no file. */
socklen_t sharing_address_of(const sharing_token *sender, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                          "cumr-%016" PRIx64 "%016" PRIx64, sender->words[0], sender->words[1]);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

bool sharing_is_same_user(int connection) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           peer.uid == geteuid();
}

/* This and the next return 0, or a value for errno. */
static int reach(int connection, const sharing_token *sender) {
    struct sockaddr_un address;
    socklen_t length = sharing_address_of(sender, &address);
    struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    if (setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience)) return errno;
    while (connect(connection, (struct sockaddr *)&address, length))
        if (errno != EINTR) return errno == EAGAIN ? ETIMEDOUT : errno;
    return sharing_is_same_user(connection) ? 0 : EACCES;
}

/* Messages this short arrive whole. */
static int exchange(int connection, const sharing_request *request, sharing_verdict *verdict) {
    if (send(connection, request, sizeof *request, MSG_NOSIGNAL | MSG_DONTWAIT) != sizeof *request)
        return EPIPE;
    int cause = cumr_socket_wait(connection, POLLIN, cumr_deadline_after(1000 * PATIENCE_SECONDS));
    if (cause) return cause;
    return recv(connection, verdict, sizeof *verdict, MSG_DONTWAIT) == sizeof *verdict ? 0 : EPIPE;
}

static cumr_status explain(const sharing_ticket *ticket, int cause) {
    const char *text;
    if (cause == ECONNREFUSED || cause == EPIPE)
        text = "has ended, or is in another network namespace; a sender must live until its "
               "tensors have been received";
    else if (cause == ETIMEDOUT) text = "does not answer; it may be stopped, or out of descriptors";
    else if (cause == EACCES) text = "belongs to another user";
    else return cumr_socket_failure("reach the process that sent a tensor", cause);
    cumr_set_error(CUMR_ERROR_IO, "process %" PRIu64 ", which sent this tensor, %s",
                   ticket->process, text);
    errno = cause;
    return CUMR_ERROR_IO;
}

static cumr_status converse(int connection, const sharing_request *request,
                            cumr_ipc_descriptor **pages) {
    sharing_verdict verdict = {0};
    int cause = reach(connection, &request->ticket.sender);
    if (!cause) cause = exchange(connection, request, &verdict);
    if (cause) return explain(&request->ticket, cause);
    errno = 0;
    if (verdict.status != CUMR_OK)
        return CUMR_FAIL((cumr_status)verdict.status,
                         "process %" PRIu64 ", which sent this tensor, says: %.*s",
                         request->ticket.process, (int)sizeof verdict.text, verdict.text);
    return pages ? cumr_ipc_receive(connection, 1000 * PATIENCE_SECONDS, pages) : CUMR_OK;
}

/* A sender that is crowded hangs up on those who have been silent the longest. */
cumr_status sharing_ask(const sharing_request *request, cumr_ipc_descriptor **pages) {
    for (int attempt = 1;; attempt++) {
        int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (connection < 0) return explain(&request->ticket, errno);
        cumr_status status = converse(connection, request, pages);
        bool has_hung_up = status == CUMR_ERROR_IO && errno == EPIPE;
        close(connection);
        if (!has_hung_up || attempt == ATTEMPTS) return status;
    }
}
