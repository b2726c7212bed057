/* One request and its reply. What may wait for a script or the device gets a thread of its own, so
 * that a slow eviction holds up neither a trim nor the figures. */
#include "control/control.h"

#include "core/base/background.h"
#include "core/device/context.h"

#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum { CALLER_MICROSECONDS = 100 * 1000, MOST_THREADS = 8 };

typedef struct {
    int fd;
    cumr_call_request request;
} connection;

static atomic_int thread_count;

static void send_all(int fd, const char *bytes, size_t size) {
    for (ssize_t sent; size && (sent = send(fd, bytes, size, MSG_NOSIGNAL)) > 0; bytes += sent)
        size -= (size_t)sent;
}

/* A request that waited while this process was stopped may have nobody behind it any more. */
static bool is_wanted(int fd) {
    struct ucred peer;
    struct pollfd state = {.fd = fd, .events = POLLRDHUP};
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
           (peer.uid == geteuid() || peer.uid == 0) && poll(&state, 1, 0) == 0;
}

static bool receive(int fd, cumr_call_request *request) {
    const struct timeval patience = {.tv_usec = CALLER_MICROSECONDS};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    ssize_t size = recv(fd, request, sizeof *request, MSG_WAITALL);
    if (size < (ssize_t)sizeof request->version || !is_wanted(fd)) return false;
    if (request->version == CUMR_CALL_VERSION) return size == sizeof *request;
    send_all(fd, (const char *)&(uint32_t){CUMR_CALL_VERSION}, sizeof request->version);
    return false;
}

static void answer(const connection *self) {
    size_t devices = self->request.kind == CUMR_CALL_FIGURES ? CUMR_MAX_DEVICES : 0;
    cumr_call_reply *reply = calloc(1, sizeof *reply + devices * sizeof *reply->devices);
    if (reply && cumr_background_begin()) {
        cumr_control_answer(&self->request, reply);
        cumr_background_end();
        send_all(self->fd, (const char *)reply,
                 sizeof *reply + reply->device_count * sizeof *reply->devices);
    }
    free(reply);
    close(self->fd);
}

static void *answer_apart(void *self) {
    answer(self);
    free(self);
    thread_count--;
    return NULL;
}

static bool start_thread(const connection *self) {
    pthread_attr_t detached; /* from the start, since the process may exit before a later detach */
    pthread_t thread;
    connection *copy = thread_count < MOST_THREADS ? malloc(sizeof *copy) : NULL;
    if (!copy) return false;
    *copy = *self;
    thread_count++;
    pthread_attr_init(&detached);
    pthread_attr_setdetachstate(&detached, PTHREAD_CREATE_DETACHED);
    int cause = pthread_create(&thread, &detached, answer_apart, copy);
    pthread_attr_destroy(&detached);
    if (!cause) return true;
    thread_count--;
    free(copy);
    return false;
}

void cumr_control_serve(int fd) {
    connection self = {.fd = fd};
    if (!receive(fd, &self.request)) close(fd);
    else if (self.request.kind == CUMR_CALL_FIGURES || !start_thread(&self)) answer(&self);
}
