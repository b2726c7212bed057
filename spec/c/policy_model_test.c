/* Every shipped policy against a model, with streams that come, go and lag, captures, reloads to
 * the same script and to others, tags, slabs, sleep, trim and a group's requests. No data may
 * change, no limit be passed, and no request fail that fits. */
#include "c/script.h"
#include "core/allocation/census.h"
#include "core/base/lock.h"
#include "core/base/tag.h"
#include "core/device/footprint.h"
#include "core/group/call.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SLOTS = 48, STREAMS = 4, GRAPHS = 3, STEPS = 1000, TAGS = 3 };
#define LIMIT (256 * MIB)
#define TAG_LIMIT (64 * MIB)

typedef struct {
    const char *name;
    cumr_setting settings[2];
    bool limits_requests, limits_pages, limits_tag;
    bool captures;    /* a pool refuses to */
    const char *text; /* of one that is not shipped; those have virtual memory, and sleep */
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

/* It keeps nothing across reloads, and forgets its routes at each crossing of a level.
 * A failed assertion is reported, which fails the test. */
static const char routes[] =
    "local cumr = require 'cumr'\n"
    "local Cache = cumr.CachingMemoryResource\n"
    "local cache, large = Cache:new(env.device), cumr.VirtualMemoryResource:new(env.device)\n"
    "local to = { a = cumr.Quota:new(cache, { limit = '64MiB' }), b = Cache:new(env.device) }\n"
    "local router = cumr.Router:new(cache)\n"
    "function router:route(request)\n"
    "  if request.tag ~= 'a' and request:is_at_least('4MiB') and not request.is_capturing then\n"
    "    return large\n"
    "  end\n"
    "  return to[request.tag]\n"
    "end\n"
    "local levels, sides = cumr.Levels:new(router), {}\n"
    "levels:set_level('all', { live = '96MiB' })\n"
    "levels:set_level('b', { live = '8MiB', tag = 'b' })\n"
    "levels:set_level('pages', { reserved = '192MiB' })\n"
    "function levels:on_level(name, is_above, bytes)\n"
    "  assert(bytes >= 0 and is_above == not sides[name], 'two crossings in one direction')\n"
    "  sides[name] = is_above\n"
    "  router:forget()\n"
    "end\n"
    "local trace = cumr.Trace:new(levels, { stacks = true })\n"
    "local mr, sums, sizes = cumr.Watcher:new(trace), {}, {}\n"
    "function mr:on_events(events)\n"
    "  for action, size, ptr, tag in events do\n"
    "    tag = tag or ''\n"
    "    if action == 'allocate' then\n"
    "      assert(not sizes[ptr], 'two blocks at one address')\n"
    "      sizes[ptr], sums[tag] = size, (sums[tag] or 0) + size\n"
    "    elseif action == 'free' then\n"
    "      assert(sizes[ptr] == size, 'a release with no allocation')\n"
    "      sizes[ptr], sums[tag] = nil, sums[tag] - size\n"
    "      assert(sums[tag] >= 0, 'a negative sum')\n"
    "    end\n"
    "  end\n"
    "end\n"
    "return mr";

static const subject subjects[] = {
    {"training", {{"limit", "256MiB"}}, true, true, false, true, NULL},
    {"tenants", {{"limit", "256MiB"}, {"limit.a", "64MiB"}}, true, true, true, true, NULL},
    {"pressure", {{"limit", "256MiB"}}, false, true, false, true, NULL},
    {"budget", {{"budget", "256MiB"}}, true, false, false, true, NULL},
    {"by_size", {{"threshold", "8MiB"}}, false, false, false, true, NULL},
    {"free_list", {{0}}, false, false, false, true, NULL},
    {"guard", {{0}}, false, false, false, true, NULL},
    {"leak_report", {{0}}, false, false, false, true, NULL},
    {"counting", {{0}}, false, false, false, false, NULL},
    {"slabs", {{0}}, false, false, false, false, slabs},
    {"pages",
     {{0}},
     false,
     false,
     false,
     false,
     "return require('cumr').VirtualMemoryResource:new(env.device)"},
    {"routes", {{0}}, false, false, true, true, routes},
};

/* A run goes between count subjects, from the first on. */
typedef struct {
    const char *name;
    size_t first, count;
    bool lets_sleep; /* the tags sleep on the cache, for many steps; that cannot be taken back */
} plan;

static const plan mixed_plans[] = {{"those that limit pages, in turn", 0, 3, false},
                                   {"all that are shipped, in turn", 0, 9, false},
                                   {"tenants, with tags that sleep", 1, 1, true},
                                   {"free_list, with tags that sleep", 5, 1, true},
                                   {"routes, with tags that sleep", 11, 1, true},
                                   {"those that limit pages, with tags that sleep", 0, 3, true}};

typedef struct {
    cumr_buffer *buffer;
    void *ptr; /* if it was allocated as a pointer; the buffer is then only a view of it */
    cumr_stream *stream;
    size_t size, tag;
    unsigned char byte;
    bool is_inherited; /* from another script, whose limits were not these */
} block;

static const char *const tags[TAGS] = {NULL, "a", "b"};

static struct {
    unsigned seed;
    const plan *plan;
    const subject *subject;
    char path[1024];
    cumr_policy *policy;
    cumr_resource *mr;
    cumr_stream *streams[STREAMS];
    block blocks[SLOTS];
    cumr_graph *graphs[GRAPHS];
    cumr_buffer *witness; /* gets what a lagging stream reads */
    size_t tag, live[TAGS], inherited[TAGS];
    bool has_inherited_graphs;
    bool is_asleep[TAGS];
    size_t in_graphs[GRAPHS]; /* the most that each may be holding */
    cumr_roster roster;
    cumr_call call; /* as from a neighbour; it is served beside the steps that follow */
} model;

static size_t below(size_t limit) {
    return (size_t)rand_r(&model.seed) % limit;
}

static size_t any_size(void) {
    return 1 + below((size_t[]){4 * KIB, 64 * KIB, MIB, 6 * MIB, 40 * MIB}[below(5)]);
}

static size_t sum(const size_t *by_tag) {
    return by_tag[0] + by_tag[1] + by_tag[2];
}

static size_t sum_awake(const size_t *by_tag) {
    return sum(by_tag) - model.is_asleep[1] * by_tag[1] - model.is_asleep[2] * by_tag[2];
}

static bool all_limit_pages(void) {
    for (size_t i = 0; i < model.plan->count; i++)
        if (!subjects[model.plan->first + i].limits_pages) return false;
    return true;
}

/* A page at each end of a large block, and a chunk for a small one, may be of no use to others. */
static bool surely_fits(size_t size) {
    size_t graphs = 0, waste = (model.plan->lets_sleep ? 24 : 8) * MIB;
    for (int i = 0; i < GRAPHS; i++) graphs += model.in_graphs[i];
    for (const block *at = model.blocks; at < model.blocks + SLOTS; at++)
        if (at->buffer && model.subject->limits_pages) waste += at->size > MIB ? 4 * MIB : MIB / 2;
    /* A cache that had no limit has large pages, of which a small block can pin a whole one. */
    bool has_inherited = sum(model.inherited) || model.has_inherited_graphs;
    if (has_inherited && model.subject->limits_requests && !all_limit_pages()) return false;
    if (model.subject->limits_tag && model.tag == 1 && model.live[1] + graphs + size > TAG_LIMIT)
        return false;
    return !model.subject->limits_requests ||
           sum_awake(model.live) + graphs + waste + size <= LIMIT;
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

/* It has to work if the pages that it needs fit beside all that is awake. */
static bool wake(size_t tag) {
    if (!model.is_asleep[tag]) return true;
    size_t own = model.tag, other = TAGS - tag;
    bool exchanges = !model.is_asleep[other] && below(2);
    cumr_wake_options options = {sizeof options, tags[tag], exchanges ? tags[other] : NULL};
    model.is_asleep[other] |= exchanges;
    model.is_asleep[model.tag = tag] = false;
    bool must_work = surely_fits(0);
    model.tag = own;
    cumr_status status = cumr_virtual_wake(model.mr, &options, NULL);
    model.is_asleep[tag] =
        !must_work && (status == CUMR_ERROR_OUT_OF_MEMORY || status == CUMR_ERROR_REFUSED);
    if (!model.is_asleep[tag]) assert_ok(status);
    for (const block *at = model.blocks; at < model.blocks + SLOTS && !model.is_asleep[tag]; at++)
        if (at->buffer && at->tag == tag) check_ends(at);
    return !model.is_asleep[tag];
}

static void sleep_or_wake(void) {
    size_t tag = 1 + below(TAGS - 1);
    cumr_left_awake left = {.struct_size = sizeof left};
    cumr_sleep_options options = {sizeof options, tags[tag], .left_awake = &left};
    if (model.is_asleep[tag]) {
        wake(tag);
        return;
    }
    assert_ok(cumr_virtual_sleep(model.mr, &options, NULL));
    assert_int_equal(left.bytes, 0);
    model.is_asleep[tag] = true;
}

static void create_sized(block *self, size_t size) {
    if (!wake(model.tag)) return;
    cumr_stream *stream = model.streams[below(STREAMS)];
    bool must_work = surely_fits(size);
    CUstream handle = cumr_stream_handle(stream);
    void *ptr = NULL;
    cumr_status status = below(2) ? cumr_allocate(model.mr, size, handle, &ptr)
                                  : cumr_buffer_allocate(model.mr, size, handle, &self->buffer);
    if (!must_work && (status == CUMR_ERROR_OUT_OF_MEMORY || status == CUMR_ERROR_REFUSED)) return;
    assert_ok(status);
    if (ptr) assert_ok(cumr_buffer_from_handle(ptr, size, NULL, NULL, handle, &self->buffer));
    *self = (block){self->buffer, ptr,       cumr_stream_retain(stream),
                    size,         model.tag, (unsigned char)(1 + below(255)),
                    false};
    model.live[model.tag] += size;
    write_ends(self->buffer, size, self->byte, stream);
}

static void create(block *self) {
    create_sized(self, any_size());
}

static void release_unchecked(block *self) {
    assert_ok(cumr_buffer_release(self->buffer));
    assert_ok(cumr_deallocate(model.mr, self->ptr));
    cumr_stream_release(self->stream);
    model.live[self->tag] -= self->size;
    if (self->is_inherited) model.inherited[self->tag] -= self->size;
    *self = (block){0};
}

static void release(block *self) {
    if (!model.is_asleep[self->tag]) check_ends(self);
    release_unchecked(self);
}

typedef struct {
    gate *gate;
    sem_t is_over;
} lag;

/* A policy may rightly wait for the stream, so the lag also ends by itself. */
static void *end_lag(void *argument) {
    lag *self = argument;
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    long nanoseconds = until.tv_nsec + 3000000;
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    sem_timedwait(&self->is_over, &until);
    gate_open(self->gate);
    return NULL;
}

/* The block's stream has yet to read and then spoil it, while it is freed and its like asked for.
 */
static void reuse_behind_a_lagging_stream(block *self) {
    block old = *self;
    CUstream stream = cumr_stream_handle(cumr_stream_retain(old.stream));
    CUdeviceptr start = (CUdeviceptr)cumr_buffer_ptr(old.buffer);
    CUdeviceptr witness = (CUdeviceptr)cumr_buffer_ptr(model.witness);
    lag held = {.gate = gate_hold(stream)};
    pthread_t thread;
    assert_non_null(held.gate);
    context_push();
    assert_driver(cumr_driver.copy(witness, start, 1, stream));
    assert_driver(cumr_driver.copy(witness + 1, start + old.size - 1, 1, stream));
    context_pop();
    write_ends(old.buffer, old.size, 0, old.stream);
    sem_init(&held.is_over, 0, 0);
    assert_int_equal(pthread_create(&thread, NULL, end_lag, &held), 0);
    release_unchecked(self);
    create_sized(self, old.size);
    sem_post(&held.is_over);
    pthread_join(thread, NULL);
    sem_destroy(&held.is_over);

    unsigned char ends[2];
    assert_ok(cumr_buffer_read(model.witness, 0, ends, 2, stream));
    assert_int_equal(ends[0], old.byte);
    assert_int_equal(ends[1], old.byte);
    if (self->buffer) check_ends(self);
    cumr_stream_release(old.stream);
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
    if (!wake(model.tag)) return;
    if (!model.graphs[index]) capture(index);
    else if (below(2) && !model.is_asleep[1] && !model.is_asleep[2])
        assert_ok(cumr_graph_launch(model.graphs[index], NULL));
    else drop_graph(index);
}

static void sleep_and_wake(void) {
    size_t tag = below(TAGS);
    cumr_sleep_options options = {
        .struct_size = sizeof options, .tag = tags[tag], .discard = tag && below(3)};
    assert_ok(cumr_virtual_sleep(model.mr, &options, NULL));
    assert_ok(cumr_virtual_wake(model.mr, NULL, NULL));
    for (block *at = model.blocks; at < model.blocks + SLOTS; at++) {
        if (!at->buffer) continue;
        if (options.discard && at->tag == tag)
            write_ends(at->buffer, at->size, at->byte, at->stream);
        else check_ends(at);
    }
}

static void release_all(void) {
    for (block *at = model.blocks; at < model.blocks + SLOTS; at++)
        if (at->buffer) release(at);
    for (size_t i = 0; i < GRAPHS; i++) drop_graph(i);
    if (gate_is_simulated()) model.has_inherited_graphs = false;
}

/* Returns how many settings it has. */
static size_t choose_subject(void) {
    const subject *self = model.subject = &subjects[model.plan->first + below(model.plan->count)];
    if (self->text) snprintf(model.path, sizeof model.path, "%s", script(self->text));
    else snprintf(model.path, sizeof model.path, SOURCE_DIR "/examples/%s.lua", self->name);
    return (size_t)(self->settings[0].name != NULL) + (self->settings[1].name != NULL);
}

static void reload_another(void) {
    const subject *old = model.subject;
    size_t count = choose_subject();
    if (old == model.subject) return;
    cumr_setting settings[4] = {model.subject->settings[0], model.subject->settings[1]};
    for (const cumr_setting *at = old->settings; at < old->settings + 2 && at->name; at++) {
        bool stays = false;
        for (size_t i = 0; i < count; i++) stays |= strcmp(settings[i].name, at->name) == 0;
        if (!stays) settings[count++] = (cumr_setting){at->name, NULL};
    }
    assert_ok(cumr_policy_reload_with(model.policy, model.path, settings, count));
    memcpy(model.inherited, model.live, sizeof model.live);
    for (block *at = model.blocks; at < model.blocks + SLOTS; at++) at->is_inherited = true;
    for (int i = 0; i < GRAPHS; i++) model.has_inherited_graphs |= model.in_graphs[i] > 0;
    if (below(4)) return;

    release_all(); /* after which nothing of the older scripts may stand in the way */
    assert_ok(cumr_tag_set(tags[model.tag = 0]));
    create_sized(model.blocks, LIMIT - 16 * MIB);
    if (model.blocks->buffer) release(model.blocks);
}

static const cumr_group_member *find_self(void) {
    static cumr_group_view view;
    assert_true(cumr_roster_view(&model.roster, 0, &view));
    assert_int_equal(view.count, 1);
    return view.members;
}

static void await_answer(void) {
    while (cumr_calls_wait(&model.call, 1, cumr_now() + 1000000000)) continue;
    if (model.call.state != CUMR_CALL_UNUSED) {
        assert_int_equal(model.call.state, CUMR_CALL_ANSWERED);
        assert_int_equal(model.call.reply->status, CUMR_OK);
    }
    cumr_call_end(&model.call);
}

static void call_as_a_neighbour(void) {
    static const cumr_call_kind kinds[] = {CUMR_CALL_FIGURES, CUMR_CALL_TRIM, CUMR_CALL_PRESS};
    cumr_call_request request = {.kind = kinds[below(3)], .bytes = LIMIT, .patience = 1000000000};
    cumr_footprint footprint;
    await_answer();
    cumr_footprint_read(0, &footprint);
    if (gate_is_simulated()) /* a driver ends graphs on a thread of its own */
        assert_int_equal(find_self()->held, footprint.bytes[CUMR_ALL_SIZES].current);
    cumr_call_connect(&model.call, find_self()->id);
    cumr_call_send(&model.call, &request);
}

/* What the report of a failure would say. A slab with no parts is a block like any other. */
static void check_holders(void) {
    cumr_census census;
    assert_true(cumr_take_census(0, &census));
    for (size_t tag = 1; tag < TAGS; tag++) {
        size_t found = 0, wanted = model.is_asleep[tag] ? 0 : model.live[tag];
        for (const cumr_tag_total *at = census.tags; at->bytes; at++)
            if (strcmp(cumr_tag_name(at->tag), tags[tag]) == 0) found = at->bytes;
        assert_int_equal(
            model.subject->text == slabs ? (found - wanted) % (2 * MIB) : found - wanted, 0);
    }
}

static void step(void) {
    if (!below(16)) check_holders();
    if (!below(16)) call_as_a_neighbour();
    size_t choice = below(100);
    block *chosen = &model.blocks[below(SLOTS)];
    if (choice < 4 && chosen->buffer && !model.is_asleep[chosen->tag])
        reuse_behind_a_lagging_stream(chosen);
    else if (choice < 70) (chosen->buffer ? release : create)(chosen);
    else if (choice < 77) replace_stream();
    else if (choice < 85) assert_ok(cumr_tag_set(tags[model.tag = below(TAGS)]));
    else if (choice < 88) assert_ok(cumr_resource_trim(model.mr, 0));
    else if (choice < 91) assert_ok(cumr_policy_reload(model.policy, model.path));
    else if (choice < 93 && model.plan->lets_sleep && below(3)) sleep_or_wake();
    else if (choice < 93 && model.plan->count > 1) reload_another();
    else if (choice < 93 && model.subject->text && !model.plan->lets_sleep) sleep_and_wake();
    else if (model.subject->captures) use_graph();
}

static void check_limits(void) {
    cumr_footprint footprint;
    cumr_footprint_read(0, &footprint);
    assert_true(!all_limit_pages() || footprint.bytes[CUMR_ALL_SIZES].peak <= (int64_t)LIMIT);
    assert_true(!model.subject->limits_requests ||
                sum_awake(model.live) - sum_awake(model.inherited) <= LIMIT);
    assert_true(!model.subject->limits_tag || model.live[1] - model.inherited[1] <= TAG_LIMIT);
}

static void begin(const plan *self) {
    const char *seed = getenv("CUMR_SPEC_SEED");
    memset(&model, 0, sizeof model);
    model.seed = (seed ? (unsigned)strtoul(seed, NULL, 10) : 1) * 1000 +
                 (unsigned)(self->count * COUNT_OF(subjects) + self->first);
    model.plan = self;
    for (size_t tag = 1; tag < TAGS && self->lets_sleep; tag++)
        assert_ok(cumr_let_sleep(tags[tag], NULL));
    cumr_policy_options options = {.struct_size = sizeof options,
                                   .setting_count = choose_subject()};
    options.settings = model.subject->settings;
    cumr_resource *pinned;
    assert_ok(cumr_legacy_pinned_memory_resource_create(0, &pinned));
    model.witness = source_buffer(pinned, 2, NULL);
    cumr_resource_release(pinned);
    cumr_footprint_reset_peaks(0);
    char group[CUMR_GROUP_NAME_SIZE];
    snprintf(group, sizeof group, "model-%d", getpid());
    assert_ok(cumr_group_join(group, NULL));
    assert_ok(cumr_roster_open(&model.roster, group, false));
    cumr_roster_set_budget(&model.roster, CUMR_ANY_DEVICE, cumr_budget_of_size(16 * LIMIT));
    assert_ok(cumr_policy_load(model.path, &options, &model.policy));
    assert_ok(cumr_policy_resource(model.policy, 0, &model.mr));
    for (int i = 1; i < STREAMS; i++) assert_ok(cumr_stream_create(0, &model.streams[i]));
}

TEST(data_limits_and_room_agree_with_a_model) {
    begin(*state);
    for (int i = 0; i < (model.plan->lets_sleep ? STEPS / 2 : STEPS); i++) {
        step();
        check_limits();
    }
    await_answer();
    cumr_roster_close(&model.roster);
    release_all();
    for (int i = 0; i < STREAMS; i++) cumr_stream_release(model.streams[i]);
    assert_ok(cumr_buffer_release(model.witness));
    assert_ok(cumr_tag_set(NULL));
    cumr_resource_release(model.mr);
    cumr_policy_close(model.policy);
    assert_true(poll_until_live(CUMR_LIVE_RESERVATIONS, 0));
}

int main(void) {
    plan plans[COUNT_OF(subjects) + COUNT_OF(mixed_plans)];
    struct CMUnitTest tests[COUNT_OF(plans)];
    for (size_t i = 0; i < COUNT_OF(plans); i++) {
        plans[i] = i < COUNT_OF(subjects) ? (plan){subjects[i].name, i, 1, false}
                                          : mixed_plans[i - COUNT_OF(subjects)];
        tests[i] = (struct CMUnitTest){plans[i].name, data_limits_and_room_agree_with_a_model,
                                       check_setup, check_teardown, &plans[i]};
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
