/* A sender that knows nothing of cumr's messages, so that it can send wrong ones. */
#ifndef CUMR_SPEC_SEND_FDS_H
#define CUMR_SPEC_SEND_FDS_H

#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>

enum { SEND_MOST_FDS = 253 };

static inline bool send_with_fds(int socket, const void *bytes, size_t size, const int *fds,
                                 size_t count) {
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(SEND_MOST_FDS * sizeof(int))];
    } control;
    struct iovec part = {(void *)bytes, size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (count) {
        memset(&control, 0, sizeof control);
        control.header = (struct cmsghdr){CMSG_LEN(count * sizeof *fds), SOL_SOCKET, SCM_RIGHTS};
        memcpy(control.bytes + CMSG_LEN(0), fds, count * sizeof *fds);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(count * sizeof *fds);
    }
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)size;
}

#endif
