#include "core/group/call.h"

#include "core/base/lock.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define LONGEST_REPLY (sizeof(cumr_call_reply) + CUMR_GROUP_DEVICES * sizeof(cumr_device_figures))
#define TERMINATE(text) ((text)[sizeof(text) - 1] = '\0')

enum { STEP = 8192, MOST_POLLED = 1024 };

uint64_t cumr_call_id_of(const char *name) {
    return strlen(name) == 16 && strspn(name, "0123456789abcdef") == 16 ? strtoull(name, NULL, 16)
                                                                        : 0;
}

static void finish(cumr_call *self, cumr_call_state state) {
    if (self->state == CUMR_CALL_OPEN) close(self->fd);
    self->state = state;
}

/* A socket has its name only once it listens, and no id is used again, so a refusal is final. */
void cumr_call_connect(cumr_call *self, uint64_t id) {
    struct sockaddr_un address = cumr_folder_address(id, CUMR_SOCKET_SUFFIX);
    struct ucred peer;
    *self = (cumr_call){.state = CUMR_CALL_UNANSWERED, .id = id};
    self->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (self->fd < 0) return;
    self->state = CUMR_CALL_OPEN;
    if (connect(self->fd, (struct sockaddr *)&address, sizeof address) != 0) {
        int cause = errno;
        if (cause == ECONNREFUSED) unlink(address.sun_path);
        finish(self,
               cause == ECONNREFUSED || cause == ENOENT ? CUMR_CALL_GONE : CUMR_CALL_UNANSWERED);
    } else if (getsockopt(self->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) ==
               0) {
        self->pid = peer.pid;
    }
}

void cumr_call_send(cumr_call *self, cumr_call_request *request) {
    request->version = CUMR_CALL_VERSION;
    if (self->state == CUMR_CALL_OPEN &&
        send(self->fd, request, sizeof *request, MSG_NOSIGNAL) != sizeof *request)
        finish(self, errno == EPIPE ? CUMR_CALL_GONE : CUMR_CALL_UNANSWERED);
}

void cumr_call_begin(cumr_call *self, uint64_t id, cumr_call_request *request) {
    cumr_call_connect(self, id);
    cumr_call_send(self, request);
}

static void make_safe(cumr_call_reply *reply) {
    TERMINATE(reply->name);
    TERMINATE(reply->group);
    TERMINATE(reply->error);
    for (cumr_device_figures *at = reply->devices; at < reply->devices + reply->device_count;
         at++) {
        TERMINATE(at->uuid);
        if (at->tag_count > CUMR_MOST_SHOWN_TAGS) at->tag_count = 0;
        for (size_t i = 0; i < at->tag_count; i++) TERMINATE(at->tags[i].name);
    }
}

/* OPEN while more is to come. */
static cumr_call_state judge(const cumr_call *self) {
    cumr_call_reply *reply = self->reply;
    if (self->size < sizeof reply->version) return CUMR_CALL_OPEN;
    if (reply->version != CUMR_CALL_VERSION || self->size > LONGEST_REPLY) return CUMR_CALL_FOREIGN;
    if (self->size < sizeof *reply ||
        self->size < sizeof *reply + reply->device_count * sizeof *reply->devices)
        return CUMR_CALL_OPEN;
    make_safe(reply);
    return CUMR_CALL_ANSWERED;
}

static void receive(cumr_call *self) {
    char *grown = realloc(self->reply, self->size + STEP);
    if (grown) self->reply = (cumr_call_reply *)grown;
    ssize_t count = grown ? recv(self->fd, grown + self->size, STEP, 0) : 0;
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (count > 0) self->size += (size_t)count;
    cumr_call_state state = count > 0 ? judge(self) : CUMR_CALL_UNANSWERED;
    if (state != CUMR_CALL_OPEN) finish(self, state);
}

bool cumr_calls_wait(cumr_call *calls, size_t count, int64_t until) {
    struct pollfd open[MOST_POLLED];
    nfds_t polled = 0;
    CUMR_ASSERT_NO_LOCK();
    for (size_t i = 0; i < count && polled < MOST_POLLED; i++)
        if (calls[i].state == CUMR_CALL_OPEN)
            open[polled++] = (struct pollfd){calls[i].fd, POLLIN, 0};
    if (!polled) return false;
    int64_t left = until - cumr_now();
    poll(open, polled, left > 0 ? (int)((left + 999999) / 1000000) : 0);
    for (size_t i = 0, next = 0; i < count && next < polled; i++)
        if (calls[i].state == CUMR_CALL_OPEN && open[next++].revents) receive(&calls[i]);
    return true;
}

void cumr_call_end(cumr_call *self) {
    finish(self, CUMR_CALL_UNUSED);
    free(self->reply);
    self->reply = NULL;
}
