/* Every shipped policy against a model, with streams that come and go, captures, reloads, tags,
 * slabs, sleep and trim. No data may change, no limit be passed, and no request fail that fits. */
#include "c/script.h"
#include "resources/footprint.h"

#include <stdlib.h>
#include <string.h>

enum { SLOTS = 48, STREAMS = 4, GRAPHS = 3, STEPS = 1200, TAGS = 3 };
#define LIMIT (256 * MIB)
#define TAG_LIMIT (64 * MIB)

typedef struct {
    const char *name;
    cumr_setting settings[2];
    bool limits_requests, limits_pages, limits_tag;
    bool captures; /* a pool refuses to */
} subject;

/* Blocks of up to 64 KiB are parts of slabs, each of which is let go with its last part. */
static const char slabs[] =
    "local cumr = require 'cumr'\n"
    "local pages = cumr.keep(env, 'pages', cumr.VirtualMemoryResource, env.device)\n"
    "local mr, slab, used = cumr.Adaptor:new(pages), nil, 0\n"
    "function mr:allocate(size, stream)\n"
    "  if size > 65536 then return cumr.Adaptor.allocate(self, size, stream) end\n"
    "  if not slab or used + size > slab.size then\n"
    "    if slab then slab:close() end\n"
    "    slab, used = assert(pages:allocate(2 << 20, stream)), 0\n"
    "  end\n"
    "  used = used + 65536\n"
    "  return cumr.Buffer.from_handle(slab.ptr + used - 65536, size, { mr = self })\n"
    "end\n"
    "return mr";

static const subject subjects[] = {
    {"training", {{"limit", "256MiB"}}, true, true, false, true},
    {"tenants", {{"limit", "256MiB"}, {"limit.a", "64MiB"}}, true, true, true, true},
    {"budget", {{"budget", "256MiB"}}, true, false, false, true},
    {"pressure", {{"limit", "256MiB"}}, false, true, false, true},
    {"by_size", {{"threshold", "8MiB"}}, false, false, false, true},
    {"free_list", {{0}}, false, false, false, true},
    {"guard", {{0}}, false, false, false, true},
    {"leak_report", {{0}}, false, false, false, true},
    {"counting", {{0}}, false, false, false, false},
    {"slabs", {{0}}, false, false, false, false},
};

typedef struct {
    cumr_buffer *buffer;
    cumr_stream *stream;
    size_t size, tag;
    unsigned char byte;
} block;

static const char *const tags[TAGS] = {NULL, "a", "b"};

static struct {
    unsigned seed;
    const subject *subject;
    char path[1024];
    cumr_policy *policy;
    cumr_resource *mr;
    cumr_stream *streams[STREAMS];
    block blocks[SLOTS];
    cumr_graph *graphs[GRAPHS];
    size_t tag, live[TAGS];
    size_t in_graphs[GRAPHS]; /* the most that each may be holding */
} model;

static size_t below(size_t limit) {
    return (size_t)rand_r(&model.seed) % limit;
}

static size_t any_size(void) {
    return 1 + below((size_t[]){4 * KIB, 64 * KIB, MIB, 6 * MIB, 40 * MIB}[below(5)]);
}

static size_t all_live(void) {
    return model.live[0] + model.live[1] + model.live[2];
}

/* A page at each end of a large block, and a chunk for a small one, may be of no use to others. */
static bool surely_fits(size_t size) {
    size_t graphs = 0, waste = 8 * MIB;
    for (int i = 0; i < GRAPHS; i++) graphs += model.in_graphs[i];
    for (const block *at = model.blocks; at < model.blocks + SLOTS; at++)
        if (at->buffer && model.subject->limits_pages) waste += at->size > MIB ? 4 * MIB : MIB / 2;
    if (model.subject->limits_tag && model.tag == 1 && model.live[1] + graphs + size > TAG_LIMIT)
        return false;
    return !model.subject->limits_requests || all_live() + graphs + waste + size <= LIMIT;
}

static void write_ends(cumr_buffer *buffer, size_t size, unsigned char byte, cumr_stream *stream) {
    for (int i = 0; i < 2; i++) {
        cumr_buffer *end;
        assert_ok(cumr_buffer_slice(buffer, i ? size - 1 : 0, 1, &end));
        assert_ok(cumr_buffer_fill(end, &byte, 1, cumr_stream_handle(stream)));
        assert_ok(cumr_buffer_release_on(end, cumr_stream_handle(stream)));
    }
}

static void check_ends(const block *self) {
    for (int i = 0; i < 2; i++) {
        unsigned char byte;
        assert_ok(cumr_buffer_read(self->buffer, i ? self->size - 1 : 0, &byte, 1,
                                   cumr_stream_handle(self->stream)));
        assert_int_equal(byte, self->byte);
    }
}

static void create(block *self) {
    cumr_stream *stream = model.streams[below(STREAMS)];
    size_t size = any_size();
    bool must_work = surely_fits(size);
    cumr_status status =
        cumr_buffer_allocate(model.mr, size, cumr_stream_handle(stream), &self->buffer);
    if (!must_work && (status == CUMR_ERROR_OUT_OF_MEMORY || status == CUMR_ERROR_REFUSED)) return;
    assert_ok(status);
    *self = (block){self->buffer, cumr_stream_retain(stream), size, model.tag,
                    (unsigned char)(1 + below(255))};
    model.live[model.tag] += size;
    write_ends(self->buffer, size, self->byte, stream);
}

static void release(block *self) {
    check_ends(self);
    assert_ok(cumr_buffer_release(self->buffer));
    cumr_stream_release(self->stream);
    model.live[self->tag] -= self->size;
    *self = (block){0};
}

static void replace_stream(void) {
    cumr_stream **stream = &model.streams[1 + below(STREAMS - 1)];
    cumr_stream_release(*stream);
    assert_ok(cumr_stream_create(0, stream));
}

/* Its kernels use bare pointers, so only the policy can keep the temporaries for the graph. */
static void capture(size_t index) {
    cumr_stream *stream = model.streams[1 + below(STREAMS - 1)];
    assert_ok(cumr_stream_begin_capture(stream, &model.graphs[index]));
    for (size_t count = 1 + below(3); count; count--) {
        void *ptr;
        size_t size = any_size();
        cumr_status status = cumr_allocate(model.mr, size, cumr_stream_handle(stream), &ptr);
        if (status == CUMR_ERROR_OUT_OF_MEMORY || status == CUMR_ERROR_REFUSED) continue;
        assert_ok(status);
        model.in_graphs[index] += size + 4 * MIB;
        assert_driver(cumr_driver.fill_8((CUdeviceptr)ptr, 0, 1, cumr_stream_handle(stream)));
        assert_ok(cumr_deallocate(model.mr, ptr));
    }
    assert_ok(cumr_graph_end_capture(model.graphs[index]));
}

static void drop_graph(size_t index) {
    cumr_graph_release(model.graphs[index]);
    model.graphs[index] = NULL;
    assert_ok(cumr_device_sync(0));
    if (gate_is_simulated()) model.in_graphs[index] = 0; /* a driver tells of the end only later */
}

static void use_graph(void) {
    size_t index = below(GRAPHS);
    if (!model.graphs[index]) capture(index);
    else if (below(2)) assert_ok(cumr_graph_launch(model.graphs[index], NULL));
    else drop_graph(index);
}

static void sleep_and_wake(void) {
    cumr_sleep_options options = {.struct_size = sizeof options, .tag = tags[below(TAGS)]};
    assert_ok(cumr_virtual_sleep(model.mr, &options, NULL));
    assert_ok(cumr_virtual_wake(model.mr, NULL, NULL));
}

static void step(void) {
    size_t choice = below(100);
    block *chosen = &model.blocks[below(SLOTS)];
    if (choice < 70) (chosen->buffer ? release : create)(chosen);
    else if (choice < 77) replace_stream();
    else if (choice < 85) assert_ok(cumr_tag_set(tags[model.tag = below(TAGS)]));
    else if (choice < 88) assert_ok(cumr_resource_trim(model.mr, 0));
    else if (choice < 91) assert_ok(cumr_policy_reload(model.policy, model.path));
    else if (model.subject->captures) use_graph();
    else if (choice < 93 && !strcmp(model.subject->name, "slabs")) sleep_and_wake();
}

static void check_limits(void) {
    cumr_footprint footprint;
    cumr_footprint_read(0, &footprint);
    assert_true(!model.subject->limits_pages ||
                footprint.bytes[CUMR_ALL_SIZES].peak <= (int64_t)LIMIT);
    assert_true(!model.subject->limits_requests || all_live() <= LIMIT);
    assert_true(!model.subject->limits_tag || model.live[1] <= TAG_LIMIT);
}

static void begin(const subject *self) {
    const char *seed = getenv("CUMR_SPEC_SEED");
    memset(&model, 0, sizeof model);
    model.seed = (seed ? (unsigned)strtoul(seed, NULL, 10) : 1) * 100 + (unsigned)(self - subjects);
    model.subject = self;
    if (strcmp(self->name, "slabs") == 0)
        snprintf(model.path, sizeof model.path, "%s", script(slabs));
    else snprintf(model.path, sizeof model.path, SOURCE_DIR "/examples/%s.lua", self->name);
    cumr_policy_options options = {.struct_size = sizeof options, .settings = self->settings};
    while (options.setting_count < 2 && self->settings[options.setting_count].name)
        options.setting_count++;
    cumr_footprint_reset_peaks(0);
    assert_ok(cumr_policy_load(model.path, &options, &model.policy));
    assert_ok(cumr_policy_resource(model.policy, 0, &model.mr));
    for (int i = 1; i < STREAMS; i++) assert_ok(cumr_stream_create(0, &model.streams[i]));
}

TEST(data_limits_and_room_agree_with_a_model) {
    begin(*state);
    for (int i = 0; i < STEPS; i++) {
        step();
        check_limits();
    }
    for (block *at = model.blocks; at < model.blocks + SLOTS; at++)
        if (at->buffer) release(at);
    for (size_t i = 0; i < GRAPHS; i++) drop_graph(i);
    for (int i = 0; i < STREAMS; i++) cumr_stream_release(model.streams[i]);
    assert_ok(cumr_tag_set(NULL));
    cumr_resource_release(model.mr);
    cumr_policy_close(model.policy);
    assert_true(poll_until_live(CUMR_LIVE_RESERVATIONS, 0));
}

int main(void) {
    struct CMUnitTest tests[COUNT_OF(subjects)];
    for (size_t i = 0; i < COUNT_OF(subjects); i++)
        tests[i] = (struct CMUnitTest){subjects[i].name, data_limits_and_room_agree_with_a_model,
                                       check_setup, check_teardown, (void *)&subjects[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
