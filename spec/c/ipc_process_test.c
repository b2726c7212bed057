/* Memory shared by two real processes. The test owns it, and its peer plays one of the roles. Each
 * is played in rounds, after all of which but the first both sides must hold what they held before:
 * in the first the driver opens files of its own. */
#include "c/sharing.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { ROUNDS = 3, OWNERS_SEED = 1, PEERS_SEED = 2 };

/* A role gets the descriptors of a buffer, of a slice of it, and of another resource's buffer. */
typedef struct {
    shared_kind kind;
    cumr_resource *mr;
    cumr_ipc_descriptor *whole, *slice, *other;
} scene;

static void read_and_write(const scene *self) {
    cumr_buffer *whole = import_buffer(self->mr, self->whole);
    cumr_buffer *slice = import_buffer(self->mr, self->slice);
    EXPECT(cumr_buffer_size(whole) == SHARED_SIZE && cumr_buffer_size(slice) == PAGE);
    EXPECT(has_marks(whole, SHARED_SIZE, OWNERS_SEED) && has_marks(slice, PAGE, OWNERS_SEED + MIB));
    EXPECT(cumr_buffer_is_host_accessible(whole) == (self->kind == SHARED_PINNED_POOL));
    if (self->kind == SHARED_PINNED_POOL)
        EXPECT(*(uint64_t *)cumr_buffer_ptr(whole) == OWNERS_SEED);
    put_marks(whole, PEERS_SEED);
    EXPECT_OK(cumr_buffer_release(whole));
    EXPECT_OK(cumr_buffer_release(slice));
}

static void import_twice(const scene *self) {
    for (int turn = 0; turn < 4; turn++) {
        cumr_resource *second =
            turn < 2 ? cumr_resource_retain(self->mr) : shared_resource(self->kind, self->whole);
        cumr_buffer *imports[] = {import_buffer(self->mr, self->whole),
                                  import_buffer(second, self->whole)};
        cumr_resource_release(second);
        EXPECT_OK(cumr_buffer_release(imports[turn % 2]));
        EXPECT(has_marks(imports[1 - turn % 2], SHARED_SIZE, OWNERS_SEED));
        EXPECT_OK(cumr_buffer_release(imports[1 - turn % 2]));
    }
    read_and_write(self);
}

#define EXPECT_INVALID(call, cause) EXPECT_FAILURE(call, CUMR_ERROR_INVALID_ARGUMENT, cause)

static cumr_status map_pool(shared_kind kind, const cumr_ipc_descriptor *descriptor) {
    cumr_resource *mr;
    cumr_status status = shared_resource_create(kind, descriptor, &mr);
    cumr_resource_release(mr);
    return status;
}

static void try_what_a_pool_refuses(const scene *self) {
    cumr_ipc_contents contents = contents_of(self->whole);
    cumr_ipc_descriptor *made;
    cumr_resource *own = shared_resource(self->kind, NULL);
    int file = open("/dev/null", O_RDWR);
    void *ptr;
    EXPECT_INVALID(import_altered(self->mr, self->other, 0, 0, 0), "chunk 0 is in another pool");
    EXPECT_INVALID(import_altered(own, self->whole, 0, 0, 0), "the option ipc_descriptor");
    EXPECT_INVALID(map_pool(SHARED_DEVICE_POOL + SHARED_PINNED_POOL - self->kind, self->whole),
                   "its memory needs a");
    EXPECT_OK(
        cumr_ipc_descriptor_from_message(contents.message, contents.message_size, &file, 1, &made));
    EXPECT_INVALID(map_pool(self->kind, made), "chunk 0 is no pool");
    EXPECT_FAILURE(cumr_allocate(self->mr, KIB, NULL, &ptr), CUMR_ERROR_NOT_SUPPORTED, "mapped");
    EXPECT_FAILURE(cumr_resource_trim(self->mr, 0), CUMR_ERROR_NOT_SUPPORTED, "mapped");
    /* The driver trusts its record of a pointer. */
    if (gate_is_simulated())
        EXPECT_INVALID(import_altered(self->mr, self->whole, WIRE_POINTER, 8, 1),
                       "chunk 0 is no live allocation");
    cumr_ipc_descriptor_release(made);
    cumr_resource_release(own);
    close(file);
}

/* Once alone and once beside a good import, which a rollback must leave alone. */
static void try_bad_descriptors(const scene *self) {
    cumr_buffer *good = NULL;
    cumr_ipc_descriptor *again;
    for (int turn = 0; turn < 2; turn++) {
        if (turn) good = import_buffer(self->mr, self->whole);
        EXPECT_INVALID(import_altered(self->mr, self->whole, WIRE_CHUNKS, 8, 1024 * MIB),
                       "chunk 0 has a size of 1073741824");
        EXPECT_INVALID(import_altered(self->mr, self->whole, WIRE_CHUNKS, 8, 0),
                       "chunk 0 has a size of zero");
        EXPECT_INVALID(import_altered(self->mr, self->whole, WIRE_DEVICE, 4, 1), "another device");
        if (self->kind != SHARED_VMM) try_what_a_pool_refuses(self);
    }
    EXPECT_FAILURE(cumr_buffer_ipc_descriptor(good, &again), CUMR_ERROR_NOT_SUPPORTED, "forward");
    EXPECT(has_marks(good, SHARED_SIZE, OWNERS_SEED));
    EXPECT_OK(cumr_buffer_release(good));
    read_and_write(self);
}

/* How many files a driver needs for an import is its own affair. */
static void import_at_the_limit(const scene *self) {
    cumr_status status = CUMR_ERROR_IO;
    read_and_write(self);
    for (int spare = 0; status != CUMR_OK; spare++) {
        cumr_resource *mr;
        EXPECT(spare < 64);
        limit_fds(spare);
        status = shared_resource_create(self->kind, self->other, &mr);
        if (status == CUMR_OK) status = import_altered(mr, self->other, 0, 0, 0);
        lift_fd_limit();
        if (!spare || status != CUMR_OK) EXPECT_FAILURE(status, CUMR_ERROR_IO, "RLIMIT_NOFILE");
        cumr_resource_release(mr);
    }
}

static const struct {
    const char *name;
    void (*play)(const scene *self);
} roles[] = {{"use", read_and_write},
             {"twice", import_twice},
             {"bad", try_bad_descriptors},
             {"limit", import_at_the_limit}};

static void play(void (*role)(const scene *self), shared_kind kind) {
    holdings baseline = {0};
    for (int round = 0; round < ROUNDS; round++) {
        scene self = {.kind = kind};
        self.whole = receive_descriptor(PEER_SOCKET);
        self.slice = receive_descriptor(PEER_SOCKET);
        self.other = receive_descriptor(PEER_SOCKET);
        self.mr = shared_resource(kind, self.whole);
        role(&self);
        cumr_resource_release(self.mr);
        cumr_ipc_descriptor_release(self.whole);
        cumr_ipc_descriptor_release(self.slice);
        cumr_ipc_descriptor_release(self.other);
        if (!round) baseline.fds = open_fd_count();
        EXPECT(holdings_are(baseline));
        peer_signal(PEER_SOCKET);
    }
}

static cumr_status send_buffer(int socket, cumr_buffer *buffer) {
    cumr_ipc_descriptor *descriptor = export_buffer(buffer);
    cumr_status status = cumr_ipc_send(socket, descriptor, PATIENT);
    cumr_ipc_descriptor_release(descriptor);
    return status;
}

static void own_for(const char *role, shared_kind kind) {
    int socket = peer_start(role, (int)kind);
    holdings baseline;
    for (int round = 0; round < ROUNDS; round++) {
        cumr_resource *mr = shared_resource(kind, NULL), *other = shared_resource(kind, NULL);
        cumr_buffer *buffers[] = {shared_buffer(kind, mr, OWNERS_SEED), NULL,
                                  shared_buffer(kind, other, 0)};
        cumr_ipc_descriptor *descriptor;
        assert_ok(cumr_buffer_slice(buffers[0], MIB, PAGE, &buffers[1]));
        for (size_t i = 0; i < COUNT_OF(buffers); i++) assert_ok(send_buffer(socket, buffers[i]));
        assert_true(peer_await(socket));
        assert_true(has_marks(buffers[0], SHARED_SIZE, PEERS_SEED));
        if (strcmp(role, "limit") == 0) {
            limit_fds(0);
            cumr_status status = cumr_buffer_ipc_descriptor(buffers[0], &descriptor);
            lift_fd_limit();
            assert_fails(status, CUMR_ERROR_IO, "RLIMIT_NOFILE");
        }
        for (size_t i = 0; i < COUNT_OF(buffers); i++) assert_ok(cumr_buffer_release(buffers[i]));
        cumr_resource_release(mr);
        cumr_resource_release(other);
        if (!round) baseline = holdings_now();
        assert_true(holdings_are(baseline));
    }
    assert_int_equal(peer_end(), 0);
}

#define KIND ((shared_kind)(uintptr_t)*state)
#define EACH_KIND(test)                                                                            \
    CHECKED_WITH(test, "VMM", SHARED_VMM), CHECKED_WITH(test, "device pool", SHARED_DEVICE_POOL),  \
        CHECKED_WITH(test, "pinned pool", SHARED_PINNED_POOL)

TEST(each_process_reads_what_the_other_wrote) {
    own_for("use", KIND);
}

TEST(a_descriptor_imported_twice_by_one_resource_or_two_survives_either_release) {
    own_for("twice", KIND);
}

TEST(bad_descriptors_are_refused_and_rolled_back) {
    own_for("bad", KIND);
}

TEST(the_limit_of_open_files_gives_errors_and_no_leaks) {
    own_for("limit", KIND);
}

static void export_and_leave(void) {
    cumr_resource *mr = shared_resource(SHARED_VMM, NULL);
    EXPECT_OK(send_buffer(PEER_SOCKET, shared_buffer(SHARED_VMM, mr, OWNERS_SEED)));
    _exit(0);
}

static void check_one(void) {
    cumr_ipc_descriptor *descriptor = receive_descriptor(PEER_SOCKET);
    cumr_buffer *buffer = import_buffer(shared_resource(SHARED_VMM, NULL), descriptor);
    EXPECT(has_marks(buffer, SHARED_SIZE, PEERS_SEED));
    _exit(0);
}

TEST(virtual_memory_outlives_its_exporter_and_its_descriptor_can_be_forwarded) {
    cumr_ipc_descriptor *descriptor = receive_descriptor(peer_start("leave", 0));
    assert_int_equal(peer_end(), 0);
    cumr_resource *mr = shared_resource(SHARED_VMM, NULL);
    cumr_buffer *buffer = import_buffer(mr, descriptor);
    assert_true(has_marks(buffer, SHARED_SIZE, OWNERS_SEED));
    put_marks(buffer, PEERS_SEED);
    assert_ok(cumr_ipc_send(peer_start("check", 0), descriptor, PATIENT));
    assert_int_equal(peer_end(), 0);
    cumr_ipc_descriptor_release(descriptor);
    assert_ok(cumr_buffer_release(buffer));
    cumr_resource_release(mr);
}

static int be_peer(const char *role, shared_kind kind) {
    alarm(PATIENT / 1000);
    if (strcmp(role, "leave") == 0) export_and_leave();
    if (strcmp(role, "check") == 0) check_one();
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (strcmp(role, roles[i].name) == 0) play(roles[i].play, kind);
    return 0;
}

int main(int argc, char **argv) {
    if (argc == 3) return be_peer(argv[1], (shared_kind)strtol(argv[2], NULL, 10));
    const struct CMUnitTest tests[] = {
        EACH_KIND(each_process_reads_what_the_other_wrote),
        EACH_KIND(a_descriptor_imported_twice_by_one_resource_or_two_survives_either_release),
        EACH_KIND(bad_descriptors_are_refused_and_rolled_back),
        EACH_KIND(the_limit_of_open_files_gives_errors_and_no_leaks),
        CHECKED(virtual_memory_outlives_its_exporter_and_its_descriptor_can_be_forwarded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
