/* The bytes of a message, and their way over a socket. None of it needs a device. */
#include "c/sharing.h"
#include "support/send_fds.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* Version 1, with 3 MiB at offset 256 of chunks of 2 and 4 MiB. Other versions of cumr read these
 * bytes, so they may never change. */
static const unsigned char golden[144] = {
    [0] = 'C', 'U',  'M',      'R', 1,         0, 1,    0,         [8] = 2, [16] = 0,
    0,         0x30, [24] = 0, 1,   [128] = 0, 0, 0x20, [136] = 0, 0,       0x40};

/* A connected pair, two different files, and the descriptor of the golden message over them. */
static int near, far, files[2];
static cumr_ipc_descriptor *descriptor, *received;

static int setup(void **state) {
    int ends[2], outcome = balanced_setup(state);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    near = ends[0], far = ends[1];
    for (size_t i = 0; i < 2; i++) files[i] = memfd_create("chunk", 0);
    assert_ok(cumr_ipc_descriptor_from_fds(files, (size_t[]){2 * MIB, 4 * MIB}, 2, 256, 3 * MIB,
                                           &descriptor));
    return outcome;
}

static void close_far(void) {
    if (far >= 0) close(far);
    far = -1;
}

static int teardown(void **state) {
    cumr_ipc_descriptor_release(descriptor);
    cumr_ipc_descriptor_release(received);
    received = NULL;
    close_far();
    close(near), close(files[0]), close(files[1]);
    return balanced_teardown(state);
}

#define CONNECTED(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

static cumr_status receive(int timeout) {
    cumr_ipc_descriptor_release(received);
    return cumr_ipc_receive(near, timeout, &received);
}

static void assert_same_file(int one, int other) {
    struct stat left, right;
    assert_int_equal(fstat(one, &left), 0);
    assert_int_equal(fstat(other, &right), 0);
    assert_int_equal(left.st_ino, right.st_ino);
}

static void assert_receives_golden(int timeout) {
    assert_ok(receive(timeout));
    cumr_ipc_contents contents = contents_of(received);
    assert_int_equal(contents.message_size, sizeof golden);
    assert_memory_equal(contents.message, golden, sizeof golden);
    for (size_t i = 0; i < 2; i++) {
        assert_same_file(contents.fds[i], files[i]);
        assert_int_equal(fcntl(contents.fds[i], F_GETFD), FD_CLOEXEC);
    }
}

TEST(version_1_is_written_as_the_golden_bytes) {
    unsigned char sent[sizeof golden + 1];
    assert_ok(cumr_ipc_send(far, descriptor, 0));
    assert_int_equal(recv(near, sent, sizeof sent, MSG_DONTWAIT), sizeof golden);
    assert_memory_equal(sent, golden, sizeof golden);
}

TEST(the_golden_bytes_are_read_as_they_were_meant) {
    assert_ok(cumr_ipc_descriptor_from_message(golden, sizeof golden, files, 2, &received));
    cumr_ipc_contents contents = contents_of(received);
    assert_int_equal(contents.size, 3 * MIB);
    assert_int_equal(contents.offset, 256);
    assert_int_equal(contents.chunk_count, 2);
    assert_int_equal(contents.sizes[0], 2 * MIB);
    assert_int_equal(contents.sizes[1], 4 * MIB);
}

TEST(another_magic_version_kind_or_reserved_field_is_refused) {
    assert_invalid(import_altered(NULL, descriptor, 0, 1, 'X'), "does not begin with \"CUMR\"");
    assert_invalid(import_altered(NULL, descriptor, WIRE_VERSION, 2, 2), "it has version 2");
    assert_invalid(import_altered(NULL, descriptor, WIRE_KIND, 2, 0), "unknown kind 0");
    assert_invalid(import_altered(NULL, descriptor, WIRE_KIND, 2, 4), "unknown kind 4");
    assert_invalid(import_altered(NULL, descriptor, WIRE_RESERVED, 4, 1), "reserved field");
}

TEST(a_message_cut_anywhere_is_refused_as_truncated) {
    for (size_t size = 0; size < sizeof golden; size++)
        assert_invalid(cumr_ipc_descriptor_from_message(golden, size, files, 2, &received),
                       "truncated");
    assert_contains(cumr_last_error(), "at chunk 1 of 2");
}

TEST(a_wrong_number_of_file_descriptors_is_refused_and_the_next_message_still_arrives) {
    const int three[] = {files[0], files[1], files[0]};
    assert_invalid(cumr_ipc_descriptor_from_message(golden, sizeof golden, three, 1, &received),
                   "chunk 1 has no file descriptor");
    assert_invalid(cumr_ipc_descriptor_from_message(golden, sizeof golden, three, 3, &received),
                   "3 file descriptors for 2 chunks");
    assert_true(send_with_fds(far, golden, sizeof golden, three, 1));
    assert_true(send_with_fds(far, golden, sizeof golden, three, 3));
    assert_ok(cumr_ipc_send(far, descriptor, 0));
    assert_invalid(receive(0), "chunk 1 has no file descriptor");
    assert_invalid(receive(0), "more file descriptors than its 2 chunks");
    assert_receives_golden(0);
}

TEST(file_descriptors_may_come_with_any_byte_of_their_message) {
    for (size_t i = 0; i < sizeof golden; i++)
        assert_true(
            send_with_fds(far, golden + i, 1, &files[i > 5], i == 5 || i == sizeof golden - 1));
    assert_receives_golden(0);
}

TEST(a_descriptor_of_the_most_chunks_arrives_in_order_and_one_more_is_refused) {
    static int fds[CUMR_IPC_MAX_CHUNKS + 1];
    static size_t sizes[COUNT_OF(fds)];
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    if (limit.rlim_max < 3 * COUNT_OF(fds)) skip();
    limit_fds(2 * COUNT_OF(fds));
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        fds[i] = files[i % 3 == 0], sizes[i] = (i + 1) * PAGE;
    assert_invalid(cumr_ipc_descriptor_from_fds(fds, sizes, COUNT_OF(fds), 0, 0, &received),
                   "too many chunks");
    assert_ok(cumr_ipc_descriptor_from_fds(fds, sizes, CUMR_IPC_MAX_CHUNKS, 0, 0, &received));
    assert_ok(cumr_ipc_send(far, received, 0));
    assert_ok(receive(0));
    assert_int_equal(contents_of(received).chunk_count, CUMR_IPC_MAX_CHUNKS);
    assert_memory_equal(contents_of(received).sizes, sizes, CUMR_IPC_MAX_CHUNKS * sizeof *sizes);
    for (size_t i = 0; i < CUMR_IPC_MAX_CHUNKS; i++)
        assert_same_file(contents_of(received).fds[i], fds[i]);
}

TEST(a_timeout_before_a_message_leaves_the_socket_usable) {
    assert_fails(receive(10), CUMR_ERROR_IO, "timed out");
    assert_int_equal(errno, ETIMEDOUT);
    assert_ok(cumr_ipc_send(far, descriptor, 0));
    assert_receives_golden(0);
}

static void *send_the_rest_soon(void *unused) {
    usleep(20000);
    EXPECT(send_with_fds(far, golden + 100, sizeof golden - 100, NULL, 0));
    return unused;
}

TEST(a_receiver_that_polls_waits_for_a_message_that_has_begun) {
    pthread_t sender;
    assert_true(send_with_fds(far, golden, 100, files, 2));
    assert_int_equal(pthread_create(&sender, NULL, send_the_rest_soon, NULL), 0);
    assert_receives_golden(0);
    pthread_join(sender, NULL);
}

TEST(a_peer_that_stops_halfway_gives_an_error_even_without_a_timeout) {
    assert_true(send_with_fds(far, golden, 130, files, 2));
    assert_fails(receive(-1), CUMR_ERROR_IO, "truncated");
    assert_int_equal(errno, ETIMEDOUT);
    assert_fails(cumr_ipc_send(far, descriptor, 0), CUMR_ERROR_IO, "closed");
}

static void die_after(int bytes) {
    EXPECT(send_with_fds(PEER_SOCKET, golden, (size_t)bytes, (int[]){memfd_create("chunk", 0)}, 1));
    raise(SIGKILL);
}

TEST(a_peer_that_is_killed_halfway_gives_an_error) {
    const int cuts[] = {1, WIRE_CHUNKS, sizeof golden - 1};
    for (size_t i = 0; i < COUNT_OF(cuts); i++) {
        int socket = peer_start("die", cuts[i]);
        assert_fails(cumr_ipc_receive(socket, -1, &received), CUMR_ERROR_IO,
                     "truncated IPC descriptor: the peer has closed");
        assert_int_equal(errno, EPIPE);
        assert_int_equal(peer_end(), 128 + SIGKILL);
    }
}

TEST(a_peer_that_has_gone_gives_an_error_and_no_signal) {
    close_far();
    assert_fails(cumr_ipc_send(near, descriptor, -1), CUMR_ERROR_IO, "the peer has closed");
    assert_int_equal(errno, EPIPE);
    assert_fails(receive(-1), CUMR_ERROR_IO, "the peer has closed");
}

TEST(a_send_to_a_full_socket_times_out_between_messages) {
    size_t sent = 0;
    assert_int_equal(setsockopt(far, SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int)), 0);
    while (cumr_ipc_send(far, descriptor, 10) == CUMR_OK) sent++;
    assert_int_equal(errno, ETIMEDOUT);
    while (sent--) assert_receives_golden(0);
    assert_ok(cumr_ipc_send(far, descriptor, 0));
    assert_receives_golden(0);
}

TEST(a_bad_header_shuts_the_socket_down) {
    const unsigned char noise[sizeof golden] = "GET / HTTP/1.1";
    assert_true(send_with_fds(far, noise, sizeof noise, files, 2));
    assert_invalid(receive(0), "does not begin");
    assert_fails(cumr_ipc_send(far, descriptor, 0), CUMR_ERROR_IO, "closed");
}

TEST(a_receiver_at_its_limit_of_open_files_loses_only_that_message) {
    size_t before = open_fd_count();
    for (int spare = 0; spare < 2; spare++) {
        assert_ok(cumr_ipc_send(far, descriptor, 0));
        limit_fds(spare);
        assert_fails(receive(0), CUMR_ERROR_IO,
                     spare ? "chunk 1: the process is out" : "chunk 0: the process is out");
        assert_int_equal(errno, EMFILE);
        lift_fd_limit();
        assert_int_equal(open_fd_count(), before);
    }
    assert_ok(cumr_ipc_send(far, descriptor, 0));
    assert_receives_golden(0);
}

TEST(a_sender_with_more_in_flight_than_its_limit_is_told_so) {
    cumr_status status = CUMR_OK;
    limit_fds(0);
    for (int i = 0; i < 64 && status == CUMR_OK; i++) status = cumr_ipc_send(far, descriptor, 0);
    if (status == CUMR_OK) skip(); /* a privileged process has no such limit */
    assert_fails(status, CUMR_ERROR_IO, "in flight; raise RLIMIT_NOFILE");
}

TEST(only_a_unix_stream_socket_is_taken) {
    int wrong[] = {socket(AF_UNIX, SOCK_DGRAM, 0), files[0], -1};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        assert_invalid(cumr_ipc_send(wrong[i], descriptor, 0), "no Unix stream socket");
        assert_invalid(cumr_ipc_receive(wrong[i], 0, &received), "no Unix stream socket");
    }
    close(wrong[0]);
}

int main(int argc, char **argv) {
    if (argc == 3) die_after((int)strtol(argv[2], NULL, 10));
    const struct CMUnitTest tests[] = {
        CONNECTED(version_1_is_written_as_the_golden_bytes),
        CONNECTED(the_golden_bytes_are_read_as_they_were_meant),
        CONNECTED(another_magic_version_kind_or_reserved_field_is_refused),
        CONNECTED(a_message_cut_anywhere_is_refused_as_truncated),
        CONNECTED(a_wrong_number_of_file_descriptors_is_refused_and_the_next_message_still_arrives),
        CONNECTED(file_descriptors_may_come_with_any_byte_of_their_message),
        CONNECTED(a_descriptor_of_the_most_chunks_arrives_in_order_and_one_more_is_refused),
        CONNECTED(a_timeout_before_a_message_leaves_the_socket_usable),
        CONNECTED(a_receiver_that_polls_waits_for_a_message_that_has_begun),
        CONNECTED(a_peer_that_stops_halfway_gives_an_error_even_without_a_timeout),
        CONNECTED(a_peer_that_is_killed_halfway_gives_an_error),
        CONNECTED(a_peer_that_has_gone_gives_an_error_and_no_signal),
        CONNECTED(a_send_to_a_full_socket_times_out_between_messages),
        CONNECTED(a_bad_header_shuts_the_socket_down),
        CONNECTED(a_receiver_at_its_limit_of_open_files_loses_only_that_message),
        CONNECTED(a_sender_with_more_in_flight_than_its_limit_is_told_so),
        CONNECTED(only_a_unix_stream_socket_is_taken),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
