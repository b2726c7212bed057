/* PyTorch's blocks between two real processes. The test sends, unless it says otherwise. */
#include "hosts/torch/sharing.h"

#include "c/sharing.h"
#include "core/device/context.h"
#include "hosts/torch/sharing_wire.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SENDERS_SEED = 1, RECEIVERS_SEED = 2, SMALL_COUNT = 300, THREADS = 24, SPARE_FDS = 40 };

#define LARGE_SIZE (1536 * MIB + 512)
#define MARK_SPACING (2 * MIB)

typedef struct {
    cumr_torch_handle handle;
    size_t size;
    char *ptr; /* in the process that has this copy */
    cumr_torch_import *import;
} parcel;

static void copy(void *to, const void *from, size_t size) {
    cumr_context *context;
    cumr_scope scope;
    EXPECT_OK(cumr_context_get(0, &context));
    EXPECT_OK(cumr_scope_enter(&scope, context));
    EXPECT(cumr_driver.copy((CUdeviceptr)to, (CUdeviceptr)from, size, NULL) == CUDA_SUCCESS);
    EXPECT(cumr_driver.stream_synchronize(NULL) == CUDA_SUCCESS);
    cumr_scope_leave(&scope, CUMR_OK);
}

static void mark(const parcel *self, uint64_t seed) {
    for (size_t at = 0; at < self->size; at += MARK_SPACING)
        copy(self->ptr + at, &(uint64_t){seed + at}, sizeof seed);
}

static bool is_marked(const parcel *self, uint64_t seed) {
    for (size_t at = 0; at < self->size; at += MARK_SPACING) {
        uint64_t found;
        copy(&found, self->ptr + at, sizeof found);
        if (found != seed + at) return false;
    }
    return true;
}

static parcel make(cumr_resource *mr, size_t size, uint64_t seed) {
    parcel self = {.size = size};
    EXPECT_OK(cumr_allocate(mr, size, NULL, (void **)&self.ptr));
    mark(&self, seed);
    EXPECT_OK(cumr_torch_share(0, self.ptr, size, &self.handle));
    return self;
}

static void discard(cumr_resource *mr, const parcel *self) {
    cumr_torch_unshare(self->ptr);
    EXPECT_OK(cumr_deallocate(mr, self->ptr));
}

static cumr_status open_on(int device, parcel *self) {
    void *start;
    cumr_status status = cumr_torch_import_open(self->handle.bytes, self->handle.size, device,
                                                &self->import, &start);
    self->ptr = start ? (char *)start + self->handle.offset : NULL;
    return status;
}

static void post(int socket, const parcel *self) {
    EXPECT(send(socket, self, sizeof *self, MSG_NOSIGNAL) == sizeof *self);
}

static parcel collect(int socket) {
    parcel self;
    EXPECT(recv(socket, &self, sizeof self, MSG_WAITALL) == sizeof self);
    return self;
}

static parcel collect_and_open(uint64_t seed) {
    parcel self = collect(PEER_SOCKET);
    EXPECT_OK(open_on(0, &self));
    EXPECT(is_marked(&self, seed));
    return self;
}

static sharing_ticket ticket_of(const parcel *self) {
    sharing_ticket ticket;
    memcpy(&ticket, self->handle.bytes, sizeof ticket);
    return ticket;
}

static void play_answer(void) {
    parcel first = collect_and_open(SENDERS_SEED); /* the driver opens files of its own */
    cumr_torch_import_close(first.import);
    holdings before = holdings_now();
    limit_fds(SPARE_FDS);
    EXPECT_OK(open_on(0, &first));
    lift_fd_limit();
    mark(&first, RECEIVERS_SEED);
    cumr_torch_import_close(first.import);
    EXPECT(holdings_are(before));
}

static void send_and_hear_back(cumr_resource *mr, size_t size) {
    parcel neighbour = make(mr, size < 4 * MIB ? size : 4 * MIB, SENDERS_SEED);
    parcel sent = make(mr, size, SENDERS_SEED);
    int peer = peer_start("answer", 0);
    limit_fds(SPARE_FDS);
    post(peer, &sent);
    int code = peer_end();
    lift_fd_limit();
    assert_int_equal(code, 0);
    assert_true(is_marked(&sent, RECEIVERS_SEED) && is_marked(&neighbour, SENDERS_SEED));
    discard(mr, &sent);
    discard(mr, &neighbour);
}

TEST(each_side_sees_the_others_writes_at_any_size_and_with_few_descriptors) {
    cumr_resource *cache = source_cache(0);
    send_and_hear_back(cache, 512);
    send_and_hear_back(cache, 45 * MIB);
    send_and_hear_back(cache, LARGE_SIZE);
    source_assert_empty_and_release(cache);
}

TEST(exportable_virtual_memory_can_be_sent) {
    cumr_resource *mr = shared_resource(SHARED_VMM, NULL);
    send_and_hear_back(mr, SHARED_SIZE);
    cumr_resource_release(mr);
}

static void play_many(void) {
    static parcel all[SMALL_COUNT];
    for (uint64_t i = 0; i < SMALL_COUNT; i++) all[i] = collect_and_open(i);
    EXPECT(cumr_live_count(CUMR_LIVE_RESERVATIONS) == 1);
    for (size_t i = 1; i < SMALL_COUNT; i++) cumr_torch_import_close(all[i].import);
    EXPECT(is_marked(&all[0], 0));
    cumr_torch_import_close(all[0].import);
    EXPECT(cumr_live_count(CUMR_LIVE_RESERVATIONS) == 0);
}

TEST(blocks_on_one_page_are_mapped_once_and_stay_until_the_last_is_closed) {
    static parcel all[SMALL_COUNT];
    cumr_resource *cache = source_cache(0);
    int peer = peer_start("many", 0);
    for (uint64_t i = 0; i < SMALL_COUNT; i++) {
        all[i] = make(cache, 512, i);
        post(peer, &all[i]);
    }
    assert_int_equal(peer_end(), 0);
    for (size_t i = 0; i < SMALL_COUNT; i++) discard(cache, &all[i]);
    source_assert_empty_and_release(cache);
}

static void play_outlast(void) {
    parcel old = collect_and_open(SENDERS_SEED), again = old;
    peer_signal(PEER_SOCKET);
    parcel new = collect_and_open(RECEIVERS_SEED);
    EXPECT_FAILURE(open_on(0, &again), CUMR_ERROR_INVALID_ARGUMENT, "has been freed");
    EXPECT(!again.import && is_marked(&old, SENDERS_SEED));
    cumr_torch_import_close(old.import);
    cumr_torch_import_close(new.import);
}

TEST(an_import_outlasts_its_block_and_is_not_taken_for_new_pages_at_that_address) {
    cumr_resource *cache = source_cache(0);
    int peer = peer_start("outlast", 0);
    parcel old = make(cache, 8 * MIB, SENDERS_SEED), twice = old;
    assert_ok(cumr_torch_share(0, old.ptr, old.size, &twice.handle));
    assert_memory_equal(&old.handle, &twice.handle, sizeof old.handle);
    post(peer, &old);
    assert_true(peer_await(peer));
    discard(cache, &old);
    host_stream_sync(NULL);
    assert_ok(cumr_resource_trim(cache, 0));
    assert_int_equal(source_usage(cache).reserved_bytes, 0);
    parcel new = make(cache, 8 * MIB, RECEIVERS_SEED);
    assert_ptr_equal(new.ptr, old.ptr);
    post(peer, &new);
    assert_int_equal(peer_end(), 0);
    discard(cache, &new);
    source_assert_empty_and_release(cache);
}

TEST(a_freed_block_is_refused_although_its_page_is_mapped_for_another) {
    cumr_resource *cache = source_cache(0);
    parcel kept = make(cache, 512, 0), freed = make(cache, 512, 0), received = kept;
    assert_ok(open_on(0, &received));
    discard(cache, &freed);
    assert_invalid(open_on(0, &freed), "has been freed");
    cumr_torch_import_close(received.import);
    discard(cache, &kept);
    source_assert_empty_and_release(cache);
}

/* Its forked child lives on until the test hangs up. */
static void play_send_and_end(void) {
    cumr_resource *cache;
    EXPECT_OK(cumr_caching_memory_resource_create(0, NULL, &cache));
    parcel sent = make(cache, 3 * MIB, SENDERS_SEED);
    if (!fork()) {
        cumr_torch_unshare(sent.ptr);
        EXPECT_FAILURE(cumr_torch_share(0, sent.ptr, sent.size, &(cumr_torch_handle){0}),
                       CUMR_ERROR_NOT_SUPPORTED, "forked");
        post(PEER_SOCKET, &sent);
        poll(&(struct pollfd){PEER_SOCKET, POLLRDHUP, 0}, 1, PATIENT);
        _exit(0);
    }
    EXPECT(peer_await(PEER_SOCKET));
    exit(0);
}

TEST(a_sender_that_has_ended_is_named_although_its_child_lives_and_imports_stay) {
    int peer = peer_start("send_and_end", 0);
    parcel received = collect(peer), late = received;
    assert_ok(open_on(0, &received));
    peer_signal(peer);
    siginfo_t end;
    assert_int_equal(waitid(P_PID, (id_t)ticket_of(&late).process, &end, WEXITED | WNOWAIT), 0);
    assert_fails(open_on(0, &late), CUMR_ERROR_IO, "which sent this tensor, has ended");
    assert_true(is_marked(&received, SENDERS_SEED));
    cumr_torch_import_close(received.import);
    assert_int_equal(peer_end(), 0);
}

static void *open_and_close(void *original) {
    for (int round = 0; round < 5; round++) {
        parcel own = *(const parcel *)original;
        EXPECT_OK(open_on(0, &own));
        EXPECT(is_marked(&own, SENDERS_SEED));
        cumr_torch_import_close(own.import);
    }
    return NULL;
}

TEST(many_receivers_are_served_beside_clients_that_stall) {
    cumr_resource *cache = source_cache(0);
    parcel sent = make(cache, 3 * MIB, SENDERS_SEED);
    sharing_ticket ticket = ticket_of(&sent);
    struct sockaddr_un address;
    socklen_t length = sharing_address_of(&ticket.sender, &address);
    int stalled[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        stalled[i] = socket(AF_UNIX, SOCK_STREAM, 0);
        assert_int_equal(connect(stalled[i], (struct sockaddr *)&address, length), 0);
    }
    peer_signal(stalled[THREADS - 1]);
    sharing_request unread = {ticket, 0};
    assert_int_equal(send(stalled[THREADS - 2], &unread, sizeof unread, 0), sizeof unread);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, open_and_close, &sent);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) close(stalled[i]);
    discard(cache, &sent);
    source_assert_empty_and_release(cache);
}

static cumr_status open_altered(parcel altered, size_t at) {
    altered.handle.bytes[at] ^= 1;
    return open_on(0, &altered);
}

TEST(a_damaged_handle_is_refused) {
    cumr_resource *cache = source_cache(0);
    parcel sent = make(cache, 512, 0), cut = sent;
    const char theirs[66] = {2, 'c'};
    assert_true(cumr_torch_is_own_handle(sent.handle.bytes, sent.handle.size));
    assert_false(cumr_torch_is_own_handle(theirs, sizeof theirs));
    assert_false(cumr_torch_is_own_handle(sent.handle.bytes, 3));
    assert_invalid(open_altered(sent, 0), "not one of cumr's");
    assert_fails(open_altered(sent, offsetof(sharing_ticket, version)), CUMR_ERROR_NOT_SUPPORTED,
                 "another version");
    assert_invalid(open_altered(sent, offsetof(sharing_ticket, nonce)), "freed");
    assert_invalid(open_altered(sent, offsetof(sharing_ticket, address)), "freed");
    assert_invalid(open_altered(sent, offsetof(sharing_ticket, span_serial)), "damaged");
    assert_invalid(open_altered(sent, offsetof(sharing_ticket, span_size)), "damaged");
    assert_invalid(open_on(-1, &cut), "does not exist");
    cut.handle.size--;
    assert_invalid(open_on(0, &cut), "bytes, not");
    discard(cache, &sent);
    source_assert_empty_and_release(cache);
}

static void assert_not_shared(cumr_resource *mr, const char *cause) {
    cumr_torch_handle handle;
    cumr_buffer *buffer = source_buffer(mr, MIB, NULL);
    assert_fails(cumr_torch_share(0, cumr_buffer_ptr(buffer), MIB, &handle),
                 CUMR_ERROR_NOT_SUPPORTED, cause);
    assert_ok(cumr_buffer_release(buffer));
    cumr_resource_release(mr);
}

TEST(memory_that_cannot_be_exported_is_refused_by_the_sender) {
    cumr_resource *mr;
    assert_not_shared(source_create(SOURCE_POOL), "driver pool");
    assert_ok(cumr_synchronous_memory_resource_create(0, &mr));
    assert_not_shared(mr, "cuMemAlloc");
    assert_ok(
        cumr_virtual_memory_resource_create(0, VMM_OPTIONS(.handle_type = CUMR_HANDLE_NONE), &mr));
    assert_not_shared(mr, "cannot be exported");
    mr = source_cache(0);
    parcel sent = make(mr, 512, 0), received = sent;
    assert_ok(open_on(0, &received));
    assert_fails(cumr_torch_share(0, received.ptr, 512, &received.handle), CUMR_ERROR_NOT_SUPPORTED,
                 "imported");
    cumr_torch_import_close(received.import);
    discard(mr, &sent);
    source_assert_empty_and_release(mr);
}

static void play_send_large(void) {
    cumr_resource *cache;
    EXPECT_OK(cumr_caching_memory_resource_create(0, NULL, &cache));
    parcel sent = make(cache, 400 * MIB, SENDERS_SEED);
    post(PEER_SOCKET, &sent);
    if (!peer_await(PEER_SOCKET)) exit(0);
    limit_fds(3);
    peer_signal(PEER_SOCKET);
    peer_await(PEER_SOCKET);
    lift_fd_limit();
    exit(0);
}

TEST(a_side_that_is_out_of_descriptors_says_so) {
    int peer = peer_start("send_large", 0);
    parcel received = collect(peer);
    assert_ok(open_on(0, &received));
    cumr_torch_import_close(received.import);
    holdings before = holdings_now();
    limit_fds(3);
    cumr_status status = open_on(0, &received);
    lift_fd_limit();
    assert_fails(status, CUMR_ERROR_IO, "out of file descriptors");
    assert_true(holdings_are(before));
    peer_signal(peer);
    assert_true(peer_await(peer));
    assert_fails(open_on(0, &received), CUMR_ERROR_IO, "which sent this tensor, says: chunk");
    assert_int_equal(peer_end(), 0);
}

TEST(an_import_that_fails_at_any_driver_call_leaves_nothing_mapped) {
    skip_unless_simulated();
    parcel received = collect(peer_start("send_large", 0));
    size_t failures = 0;
    assert_ok(open_on(0, &received));
    cumr_torch_import_close(received.import);
    for (size_t call = 1; call < 200; call++) {
        assert_ok(cumr_sim_fail_call(call));
        failures += open_on(0, &received) != CUMR_OK;
        assert_ok(cumr_sim_fail_call(0));
        if (received.import) assert_true(is_marked(&received, SENDERS_SEED));
        cumr_torch_import_close(received.import);
        if (live_count(CUMR_LIVE_PHYSICAL_ALLOCATIONS)) assert_reported("is released later");
        cumr_poll();
        assert_live(CUMR_LIVE_PHYSICAL_ALLOCATIONS, 0);
        assert_live(CUMR_LIVE_RESERVATIONS, 0);
    }
    assert_true(failures > (size_t)3 * SHARING_BATCH && received.ptr);
    assert_int_equal(peer_end(), 0);
}

TEST(closing_waits_for_the_work_that_uses_the_import) {
    parcel received = collect(peer_start("send_large", 0));
    CUstream stream = host_stream_create();
    assert_ok(open_on(0, &received));
    hold(stream);
    context_push();
    assert_driver(cumr_driver.fill_8((CUdeviceptr)received.ptr, 1, KIB, stream));
    context_pop();
    resume_soon();
    cumr_torch_import_close(received.import);
    assert_true(has_waited_for_resume());
    host_stream_destroy(stream);
    assert_int_equal(peer_end(), 0);
}

static parcel inherited;

static void close_inherited(void) {
    cumr_torch_import_close(inherited.import);
}

TEST(a_forked_child_closes_an_import_without_the_driver) {
    inherited = collect(peer_start("send_large", 0));
    assert_ok(open_on(0, &inherited));
    run_in_forked_child(close_inherited);
    close_inherited();
    assert_int_equal(peer_end(), 0);
}

static int be_peer(const char *role) {
    static const struct {
        const char *name;
        void (*play)(void);
    } roles[] = {{"answer", play_answer},
                 {"many", play_many},
                 {"outlast", play_outlast},
                 {"send_and_end", play_send_and_end},
                 {"send_large", play_send_large}};
    alarm(PATIENT / 1000);
    for (size_t i = 0; i < COUNT_OF(roles); i++) {
        if (strcmp(role, roles[i].name) != 0) continue;
        roles[i].play();
        return 0;
    }
    return 1;
}

int main(int argc, char **argv) {
    if (argc == 3) return be_peer(argv[1]);
    const struct CMUnitTest tests[] = {
        CHECKED(each_side_sees_the_others_writes_at_any_size_and_with_few_descriptors),
        CHECKED(exportable_virtual_memory_can_be_sent),
        CHECKED(blocks_on_one_page_are_mapped_once_and_stay_until_the_last_is_closed),
        CHECKED(an_import_outlasts_its_block_and_is_not_taken_for_new_pages_at_that_address),
        CHECKED(a_freed_block_is_refused_although_its_page_is_mapped_for_another),
        CHECKED(a_sender_that_has_ended_is_named_although_its_child_lives_and_imports_stay),
        CHECKED(many_receivers_are_served_beside_clients_that_stall),
        CHECKED(a_damaged_handle_is_refused),
        CHECKED(memory_that_cannot_be_exported_is_refused_by_the_sender),
        CHECKED(a_side_that_is_out_of_descriptors_says_so),
        CHECKED(an_import_that_fails_at_any_driver_call_leaves_nothing_mapped),
        CHECKED(closing_waits_for_the_work_that_uses_the_import),
        CHECKED(a_forked_child_closes_an_import_without_the_driver),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
