/* Sweeps of what holds for a whole device: its limit and its peers. */
#include "c/sweep_lua.h"
#include "core/device/footprint.h"

#define LIMIT (64 * MIB)

static const sweep_variant sources[] = {
    {"pool", SOURCE_POOL, NULL}, {"VMM", SOURCE_VMM, NULL}, {"cache", SOURCE_CACHE, NULL}, {0}};

static size_t held(void) {
    cumr_footprint footprint;
    cumr_footprint_read(0, &footprint);
    return (size_t)footprint.bytes[CUMR_ALL_SIZES].current;
}

/* The idle pool has to give way. */
static void the_limit_holds_whatever_fails(void) {
    size_t limit = held() + LIMIT;
    cumr_resource *idle = source_create(SOURCE_POOL);
    cumr_resource *mr = source_create((source_flags)playing.variant.number);
    cumr_buffer *buffer;
    cumr_footprint_set_limit(0, limit);
    if (FAULTED(cumr_buffer_allocate(mr, 40 * MIB, NULL, &buffer))) assert_holds_data(buffer);
    assert_true(held() <= limit);
    assert_ok(cumr_buffer_release(buffer));
    assert_serves(mr);
    cumr_resource_release(mr);
    cumr_resource_release(idle);
}

static void assert_peer_writes_and_release(cumr_buffer *buffer) {
    cumr_stream *stream;
    assert_ok(cumr_stream_create(PEER, &stream));
    assert_ok(cumr_buffer_fill(buffer, "p", 1, cumr_stream_handle(stream)));
    assert_ok(cumr_stream_sync(stream));
    cumr_stream_release(stream);
    assert_ok(cumr_buffer_release(buffer));
}

static void enabling_a_peer_can_be_repeated_until_it_works(void) {
    add_peer_device();
    cumr_resource *mr = source_create((source_flags)playing.variant.number);
    cumr_buffer *older = source_buffer(mr, KIB, NULL), *newer;
    if (!FAULTED(cumr_device_enable_peer_access(0, PEER)))
        assert_ok(cumr_device_enable_peer_access(0, PEER));
    assert_peer_writes_and_release(older);
    if (FAULTED(cumr_buffer_allocate(mr, 2 * MIB, NULL, &newer)))
        assert_peer_writes_and_release(newer);
    cumr_resource_release(mr);
}

static void a_new_pool_has_the_peer_or_is_not_made(void) {
    const cumr_device_memory_options options = {.struct_size = sizeof options};
    cumr_resource *mr;
    add_peer_device();
    assert_ok(cumr_device_enable_peer_access(0, PEER));
    if (FAULTED(cumr_device_memory_resource_create(0, &options, &mr)))
        assert_peer_writes_and_release(source_buffer(mr, KIB, NULL));
    cumr_resource_release(mr);
}

/* clang-format off */
static const sweep rows[] = {
    SWEEP(the_limit_holds_whatever_fails, DRIVER, .flags = MAY_RUN_OUT, .over = sources),
    SWEEP(enabling_a_peer_can_be_repeated_until_it_works, DRIVER, .flags = OWN_PROCESS,
          .over = sources),
    SWEEP(a_new_pool_has_the_peer_or_is_not_made, DRIVER | HOST, .flags = OWN_PROCESS),
    MEMBER("Device.enable_peer_access",
           "cumr.sim.configure { devices = 2 } " BUFFER "local theirs = cumr.device(1):create_stream()",
           "device:enable_peer_access(1)",
           "not buffer:fill('b', theirs) and buffer:read(0, 1) == 'b'", DRIVER, .flags = OWN_PROCESS),
};
/* clang-format on */

int main(int argc, char **argv) {
    return sweep_main(&(sweep_table){.rows = rows, .count = COUNT_OF(rows)}, argc, argv);
}
