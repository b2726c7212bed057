/* Descriptors over a Unix socket. One call can carry only so many file descriptors, so a long
 * message goes in parts; a receiver takes them in order, however they are grouped. */
#include "resources/ipc/socket.h"

#include "resources/ipc/descriptor.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MOST_FDS_AT_ONCE = 253 };

/* How long a receiver waits for the rest of a message, in milliseconds. One that polls must not
 * break off a message that is on its way. And a peer that died may have left its socket open in
 * another process, so that no end of file comes. */
enum { LEAST_PATIENCE = 250, MOST_PATIENCE = 5000 };

typedef struct {
    int socket;
    int64_t deadline;
    size_t bytes; /* of the message so far */
    int fds[CUMR_IPC_MAX_CHUNKS];
    size_t fd_count;
    bool has_lost_fds, has_surplus;
} transfer;

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(MOST_FDS_AT_ONCE * sizeof(int))];
} control_space;

int64_t cumr_deadline_after(int timeout_milliseconds) {
    if (timeout_milliseconds < 0) return CUMR_NO_DEADLINE;
    return cumr_now() / 1000000 + timeout_milliseconds;
}

int cumr_socket_wait(int socket, short events, int64_t deadline) {
    for (;;) {
        int64_t left = deadline - cumr_deadline_after(0);
        int timeout = left > INT_MAX ? -1 : (int)left;
        int ready = poll(&(struct pollfd){socket, events, 0}, 1, left < 0 ? 0 : timeout);
        if (ready >= 0) return ready ? 0 : ETIMEDOUT;
        if (errno != EINTR) return errno;
    }
}

cumr_status cumr_socket_failure(const char *action, int cause) {
    char room[128];
    if (cause == ECONNRESET) cause = EPIPE;
    const char *text = strerror_r(cause, room, sizeof room);
    if (cause == EPIPE) text = "the peer has closed the socket";
    if (cause == ETOOMANYREFS)
        text = "too many file descriptors are in flight; raise RLIMIT_NOFILE";
    cumr_set_error(CUMR_ERROR_IO, "cannot %s: %s", action, text);
    errno = cause;
    return CUMR_ERROR_IO;
}

/* Returns 0 if the call that has just failed is worth making again, else the cause. */
static int wait_to_go_on(const transfer *self, short events) {
    if (errno != EAGAIN && errno != EINTR) return errno;
    return cumr_socket_wait(self->socket, events, self->deadline);
}

/* Half a message would make nonsense of all later ones. */
static cumr_status give_up(const transfer *self, cumr_status status) {
    int cause = errno;
    if (self->bytes) shutdown(self->socket, SHUT_RDWR);
    errno = cause;
    return status;
}

/* Any other kind of socket would drop the file descriptors without a word. */
cumr_status cumr_socket_check(int socket) {
    int domain, type;
    socklen_t size = sizeof domain;
    CUMR_REFUSE_IF_FORKED();
    if (getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &domain, &size) == 0 && domain == AF_UNIX &&
        getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_STREAM)
        return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "file descriptor %d is no Unix stream socket",
                     socket);
}

/* Sends the message up to end. The file descriptors go with the first bytes of that. */
static int send_part(transfer *self, const unsigned char *bytes, size_t end, const int *fds,
                     size_t count) {
    size_t start = self->bytes, fds_size = count * sizeof *fds;
    control_space control;
    memset(&control, 0, sizeof control);
    control.header = (struct cmsghdr){CMSG_LEN(fds_size), SOL_SOCKET, SCM_RIGHTS};
    memcpy(control.bytes + CMSG_LEN(0), fds, fds_size);
    while (self->bytes < end) {
        struct iovec part = {(void *)(bytes + self->bytes), end - self->bytes};
        struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
        if (self->bytes == start) {
            message.msg_control = &control;
            message.msg_controllen = CMSG_SPACE(fds_size);
        }
        ssize_t sent = sendmsg(self->socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
        int cause = sent < 0 ? wait_to_go_on(self, POLLOUT) : 0;
        if (cause) return cause;
        if (sent > 0) self->bytes += (size_t)sent;
    }
    return 0;
}

cumr_status cumr_ipc_send(int socket, const cumr_ipc_descriptor *descriptor,
                          int timeout_milliseconds) {
    CUMR_REQUIRE(descriptor);
    CUMR_TRY(cumr_socket_check(socket));
    transfer self = {.socket = socket, .deadline = cumr_deadline_after(timeout_milliseconds)};
    int cause = 0;
    for (size_t first = 0; first < descriptor->header.count && !cause; first += MOST_FDS_AT_ONCE) {
        size_t count = descriptor->header.count - first;
        if (count > MOST_FDS_AT_ONCE) count = MOST_FDS_AT_ONCE;
        size_t end = CUMR_IPC_HEADER_SIZE + (first + count) * CUMR_IPC_CHUNK_RECORD_SIZE;
        cause = send_part(&self, (const unsigned char *)&descriptor->header, end,
                          descriptor->fds + first, count);
    }
    return cause ? give_up(&self, cumr_socket_failure("send an IPC descriptor", cause)) : CUMR_OK;
}

static void begin_message(transfer *self) {
    int64_t now = cumr_deadline_after(0);
    if (self->deadline < now + LEAST_PATIENCE) self->deadline = now + LEAST_PATIENCE;
    if (self->deadline > now + MOST_PATIENCE) self->deadline = now + MOST_PATIENCE;
}

static void take_fds(transfer *self, struct msghdr *message) {
    for (struct cmsghdr *at = CMSG_FIRSTHDR(message); at; at = CMSG_NXTHDR(message, at)) {
        if (at->cmsg_level != SOL_SOCKET || at->cmsg_type != SCM_RIGHTS) continue;
        for (size_t i = 0; i < (at->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
            int fd;
            memcpy(&fd, CMSG_DATA(at) + i * sizeof fd, sizeof fd);
            self->has_surplus |= self->fd_count == CUMR_IPC_MAX_CHUNKS;
            if (self->has_surplus || self->has_lost_fds) close(fd);
            else self->fds[self->fd_count++] = fd;
        }
    }
    if (message->msg_flags & MSG_CTRUNC) self->has_lost_fds = true;
}

static cumr_status receive_part(transfer *self, void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        control_space control;
        struct iovec part = {(char *)bytes + done, size - done};
        struct msghdr message = {.msg_iov = &part,
                                 .msg_iovlen = 1,
                                 .msg_control = &control,
                                 .msg_controllen = sizeof control};
        ssize_t got = recvmsg(self->socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
        int cause = got < 0 ? wait_to_go_on(self, POLLIN) : 0;
        if (cause || !got)
            return cumr_socket_failure(self->bytes
                                           ? "receive the rest of a truncated IPC descriptor"
                                           : "receive an IPC descriptor",
                                       cause ? cause : EPIPE);
        if (got < 0) continue;
        if (!self->bytes) begin_message(self);
        take_fds(self, &message);
        done += (size_t)got, self->bytes += (size_t)got;
    }
    return CUMR_OK;
}

static cumr_status receive_message(transfer *self, cumr_ipc_descriptor **descriptor) {
    cumr_ipc_header header;
    CUMR_TRY(receive_part(self, &header, sizeof header));
    CUMR_TRY(cumr_ipc_check_header(&header));
    CUMR_TRY(cumr_ipc_begin(&header, header.count, descriptor));
    return receive_part(self, (*descriptor)->sizes, cumr_ipc_message_size(&header) - sizeof header);
}

static cumr_status hand_over_fds(transfer *self, cumr_ipc_descriptor *descriptor) {
    if (self->has_surplus || self->fd_count > descriptor->header.count)
        return CUMR_IPC_REFUSE("it came with more file descriptors than its %u chunks",
                               descriptor->header.count);
    if (self->has_lost_fds) return cumr_ipc_out_of_fds(self->fd_count);
    memcpy(descriptor->fds, self->fds, self->fd_count * sizeof *self->fds);
    self->fd_count = 0;
    return CUMR_OK;
}

cumr_status cumr_ipc_receive(int socket, int timeout_milliseconds,
                             cumr_ipc_descriptor **descriptor) {
    CUMR_REQUIRE_RESULT(descriptor);
    CUMR_TRY(cumr_socket_check(socket));
    transfer self = {.socket = socket, .deadline = cumr_deadline_after(timeout_milliseconds)};
    cumr_ipc_descriptor *received = NULL;
    cumr_status status = receive_message(&self, &received);
    status = status == CUMR_OK ? hand_over_fds(&self, received) : give_up(&self, status);
    int cause = errno;
    while (self.fd_count) close(self.fds[--self.fd_count]);
    errno = cause;
    return received ? cumr_ipc_finish(received, status, descriptor) : status;
}
