/* The parser of IPC messages, from memory and from a socket. The two must agree, what they accept
 * must survive a round trip, and nothing may stay open.
 *
 * An input is a count of file descriptors, a place at which to split the message, and the message.
 * That is laid over a good one by exclusive or, so that a few changed bytes reach every check. */
#include "support/send_fds.h"

#include <cumr/ipc.h>

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_FDS = 8, MOST_BYTES = 256, WATCHED_FDS = 64 };

#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition))

static void give_up(const char *condition) {
    fprintf(stderr, "not so: %s; the last error: %s\n", condition, cumr_last_error());
    abort();
}

static size_t count_open_fds(void) {
    struct pollfd watched[WATCHED_FDS];
    size_t count = 0;
    for (int fd = 0; fd < WATCHED_FDS; fd++) watched[fd] = (struct pollfd){.fd = fd};
    while (poll(watched, WATCHED_FDS, 0) < 0) continue; /* libFuzzer has a timer */
    for (int fd = 0; fd < WATCHED_FDS; fd++) count += !(watched[fd].revents & POLLNVAL);
    return count;
}

/* A descriptor must be sound, and have the bytes that it was read from. Returns their number. */
static size_t check(const cumr_ipc_descriptor *descriptor, const uint8_t *message, size_t size,
                    size_t fd_count) {
    cumr_ipc_contents contents = {.struct_size = sizeof contents};
    size_t total = 0;
    REQUIRE(cumr_ipc_descriptor_get_contents(descriptor, &contents) == CUMR_OK);
    REQUIRE(contents.message_size <= size &&
            !memcmp(contents.message, message, contents.message_size));
    REQUIRE(contents.chunk_count == fd_count);
    for (size_t i = 0; i < fd_count; i++) {
        REQUIRE(contents.fds[i] >= 0 && contents.sizes[i] && contents.sizes[i] <= SIZE_MAX - total);
        total += contents.sizes[i];
    }
    REQUIRE(contents.size && contents.offset < total && contents.size <= total - contents.offset);
    return contents.message_size;
}

static void check_round_trip(const cumr_ipc_descriptor *descriptor, const uint8_t *message,
                             size_t size, size_t fd_count) {
    cumr_ipc_descriptor *copy;
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    REQUIRE(cumr_ipc_send(ends[0], descriptor, -1) == CUMR_OK);
    REQUIRE(cumr_ipc_receive(ends[1], -1, &copy) == CUMR_OK);
    REQUIRE(check(copy, message, size, fd_count) == size);
    cumr_ipc_descriptor_release(copy);
    close(ends[0]);
    close(ends[1]);
}

static bool parse(const uint8_t *message, size_t size, const int *fds, size_t fd_count) {
    cumr_ipc_descriptor *descriptor;
    cumr_status status =
        cumr_ipc_descriptor_from_message(message, size, fds, fd_count, &descriptor);
    REQUIRE(status == (descriptor ? CUMR_OK : CUMR_ERROR_INVALID_ARGUMENT));
    if (descriptor) check_round_trip(descriptor, message, size, fd_count);
    cumr_ipc_descriptor_release(descriptor);
    return status == CUMR_OK;
}

/* Returns how many bytes made a descriptor, or 0. */
static size_t receive(const uint8_t *message, size_t size, size_t split, const int *fds,
                      size_t fd_count) {
    cumr_ipc_descriptor *descriptor;
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    if (split) REQUIRE(send_with_fds(ends[0], message, split, fds, fd_count));
    if (split < size)
        REQUIRE(send_with_fds(ends[0], message + split, size - split, fds, split ? 0 : fd_count));
    close(ends[0]);
    cumr_status status = cumr_ipc_receive(ends[1], -1, &descriptor);
    close(ends[1]);
    REQUIRE(descriptor ? status == CUMR_OK
                       : status == CUMR_ERROR_INVALID_ARGUMENT || status == CUMR_ERROR_IO);
    size_t used = descriptor ? check(descriptor, message, size, fd_count) : 0;
    cumr_ipc_descriptor_release(descriptor);
    return used;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const uint8_t good[MOST_BYTES] = {'C', 'U', 'M', 'R',      1,           0,
                                             1,   0,   1,   [16] = 1, [130] = 0x20};
    if (size < 3 || size > 2 + MOST_BYTES) return 0;
    size_t before = count_open_fds(), length = size - 2, fd_count = (data[0] + 1U) % (MOST_FDS + 1);
    uint8_t *message = malloc(length); /* of that very size, so that a read beyond it is seen */
    int file = memfd_create("chunk", 0), fds[MOST_FDS];
    REQUIRE(message && file >= 0);
    for (size_t i = 0; i < length; i++) message[i] = data[2 + i] ^ good[i];
    for (size_t i = 0; i < MOST_FDS; i++) fds[i] = file;

    size_t used = receive(message, length, data[1] % length, fds, fd_count);
    REQUIRE(parse(message, length, fds, fd_count) == (used == length));
    if (used && used < length) REQUIRE(parse(message, used, fds, fd_count));

    free(message);
    close(file);
    REQUIRE(count_open_fds() == before && cumr_live_count(CUMR_LIVE_IPC_DESCRIPTORS) == 0);
    return 0;
}
