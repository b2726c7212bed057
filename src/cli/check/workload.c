/* One seed's workload, on the simulator. */
#include "cli/check/check.h"
#include "cli/check/lag.h"
#include "cli/judge/judge.h"
#include "core/base/values.h"
#include "core/device/context.h"

#include <cumr/cumr.h>

#include <stdio.h>
#include <string.h>

enum {
    STEPS = 1000,
    STREAMS = 4,
    MOST_BLOCKS = 512,
    USUAL_BLOCKS = 48,
    MOST_GRAPHS = 2,
    TOUCHED = 64
};

typedef struct {
    judged_block place;
    size_t stream;
    const char *tag;
    uint32_t graph; /* in whose capture it was allocated */
} block;

typedef struct {
    const check_run *run;
    uint64_t random;
    cumr_policy *policy;
    cumr_resource *mr;
    cumr_context *context;
    cumr_stream *streams[STREAMS]; /* the first is the default stream */
    block blocks[MOST_BLOCKS];
    size_t count;
    cumr_graph *graphs[MOST_GRAPHS];
    uint32_t last_graph, last_ended, capturing; /* numbers, as the judge has them */
    size_t largest_size;                        /* of the requests that it has served */
    const char *largest_tag;
    cumr_saved_error report; /* the first that cumr has made */
} workload;

/* SplitMix64 */
static size_t below(workload *self, size_t limit) {
    uint64_t bits = self->random += 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return (bits ^ bits >> 31) % limit;
}

static void note_report(void *user, cumr_status status, const char *message) {
    workload *self = user;
    if (self->report.status != CUMR_OK) return;
    self->report.status = status;
    snprintf(self->report.text, sizeof self->report.text, "%s", message);
}

static void say(workload *self, const char *doing) {
    snprintf(self->run->result->doing, sizeof self->run->result->doing, "%s", doing);
}

static CUstream handle(const workload *self, size_t stream) {
    return cumr_stream_handle(self->streams[stream]);
}

/* Half are of a few sizes, so that a policy's lists get used. */
static size_t any_size(workload *self) {
    static const size_t usual[] = {256, 1000, 4096, 65536, 1 << 20, 3 << 20};
    return below(self, 2) ? usual[below(self, sizeof usual / sizeof *usual)]
                          : 1 + below(self, (size_t)16 << below(self, 20));
}

/* Queued work is what lets the simulator see memory go too early. */
static void touch(const workload *self, const block *own) {
    cumr_scope scope;
    if (cumr_scope_enter(&scope, self->context) != CUMR_OK) return;
    cumr_driver.fill_8(own->place.ptr, 1, cumr_min(own->place.size, TOUCHED),
                       handle(self, own->stream));
    cumr_scope_leave(&scope, CUMR_OK);
}

/* A policy over a source that cannot serve a capture may pass its error on. */
static bool is_refusal(const workload *self, cumr_status status) {
    return status == CUMR_ERROR_OUT_OF_MEMORY || status == CUMR_ERROR_REFUSED ||
           (self->capturing && status != CUMR_OK &&
            (status == CUMR_ERROR_NOT_SUPPORTED ||
             strstr(cumr_last_error(), "on a stream that is capturing")));
}

static cumr_status allocate_as(workload *self, const char *tag, size_t size, size_t stream) {
    const check_run *run = self->run;
    size_t alignment = below(self, 16) ? 0 : (size_t)512 << below(self, 8);
    void *ptr;
    if (self->count == MOST_BLOCKS) return CUMR_OK;
    CUMR_TRY(cumr_tag_set(tag));
    cumr_status status =
        alignment ? cumr_allocate_aligned(self->mr, size, alignment, handle(self, stream), &ptr)
                  : cumr_allocate(self->mr, size, handle(self, stream), &ptr);
    cumr_tag_set(NULL);
    bool is_refused = is_refusal(self, status);
    run->result->refused += is_refused;
    if (status != CUMR_OK) return is_refused ? CUMR_OK : status;
    if (size > self->largest_size) {
        self->largest_size = size;
        self->largest_tag = tag;
    }
    run->result->served++;
    block *own = &self->blocks[self->count++];
    *own = (block){{(uintptr_t)ptr, size, NULL}, stream, tag, self->capturing};
    if (judge_allocation(&own->place, handle(self, stream), run->result->step, self->capturing))
        return CUMR_ERROR_SCRIPT;
    touch(self, own);
    return CUMR_OK;
}

static cumr_status allocate(workload *self, size_t size, size_t stream) {
    return allocate_as(self, self->run->tags[below(self, self->run->tag_count)], size, stream);
}

static cumr_status release(workload *self, size_t index) {
    block own = self->blocks[index];
    CUstream stream = handle(self, own.stream);
    self->blocks[index] = self->blocks[--self->count];
    uint32_t graph = self->capturing                ? self->capturing
                     : own.graph > self->last_ended ? own.graph
                                                    : 0;
    if (judge_release(&own.place, stream, self->run->result->step, graph)) return CUMR_ERROR_SCRIPT;
    return cumr_deallocate_on(self->mr, (void *)own.place.ptr, stream);
}

/* A policy's lists are most likely to give out the block that has just come back. */
static cumr_status replace(workload *self, size_t index, size_t stream) {
    block old = self->blocks[index];
    CUMR_TRY(release(self, index));
    say(self, "allocating");
    return allocate_as(self, old.tag, old.place.size, below(self, 2) ? old.stream : stream);
}

static cumr_status keep_at_most(workload *self, size_t count) {
    while (self->count > count) CUMR_TRY(release(self, below(self, self->count)));
    return CUMR_OK;
}

/* Another stream uses the block, after the wait that a program must have it make. It then either
 * has the block to itself, or shares it as record_stream allows. */
static cumr_status use_elsewhere(workload *self, block *own, bool is_shared) {
    block theirs = *own;
    theirs.stream = 1 + below(self, STREAMS - 1);
    if (theirs.stream == own->stream || !own->stream) return CUMR_OK;
    CUMR_TRY(cumr_stream_wait(self->streams[theirs.stream], self->streams[own->stream]));
    touch(self, &theirs);
    if (!is_shared) {
        *own = theirs;
        return CUMR_OK;
    }
    judge_record_stream(&own->place, handle(self, theirs.stream));
    return cumr_record_stream(self->mr, (void *)own->place.ptr, handle(self, theirs.stream));
}

static cumr_status end_graph(workload *self, uint32_t number) {
    cumr_graph **graph = &self->graphs[number % MOST_GRAPHS];
    if (!*graph) return CUMR_OK;
    CUMR_TRY(lag_resume_all());
    CUMR_TRY(cumr_device_sync(0));
    judge_end_graphs(self->last_ended = number);
    cumr_graph_release(*graph);
    *graph = NULL;
    return CUMR_OK;
}

/* Most of its blocks begin and end in it, but an older one may end there, and its last may stay. */
static cumr_status capture(workload *self) {
    size_t stream = 1 + below(self, STREAMS - 1), before = self->count;
    uint32_t number = ++self->last_graph;
    cumr_graph **graph = &self->graphs[number % MOST_GRAPHS];
    CUMR_TRY(end_graph(self, number - MOST_GRAPHS));
    CUMR_TRY(cumr_stream_begin_capture(self->streams[stream], graph));
    self->capturing = number;
    for (size_t left = 1 + below(self, 6); left; left--) {
        CUMR_TRY(allocate(self, any_size(self), stream));
        if (self->count > before && below(self, 2)) CUMR_TRY(release(self, self->count - 1));
    }
    for (size_t kept = before + below(self, 2); self->count > kept;)
        CUMR_TRY(release(self, self->count - 1));
    size_t older = below(self, before + 1);
    if (older < before && self->blocks[older].stream == stream && !self->blocks[older].graph)
        CUMR_TRY(release(self, older));
    self->capturing = 0;
    self->run->result->captures++;
    CUMR_TRY(cumr_graph_end_capture(*graph));
    cumr_status status = cumr_graph_launch(*graph, handle(self, stream));
    if (status != CUMR_OK) return status == CUMR_ERROR_OUT_OF_MEMORY ? CUMR_OK : status;
    return self->count && below(self, 2) ? replace(self, self->count - 1, stream) : CUMR_OK;
}

static cumr_status exhaust(workload *self) {
    size_t size = self->run->device_memory / 8;
    for (int tries = 0; tries < 40 && size; tries++) {
        size_t before = self->count;
        CUMR_TRY(allocate(self, size + below(self, 4096), below(self, STREAMS)));
        if (self->count == before) size /= 4;
    }
    return keep_at_most(self, self->count / 4);
}

static cumr_status reload(workload *self) {
    self->run->result->reloads += self->policy != NULL;
    return self->policy ? cumr_policy_reload(self->policy, self->run->policy) : CUMR_OK;
}

static cumr_status take_step(workload *self) {
    size_t choice = below(self, 200), stream = below(self, STREAMS);
    bool frees = below(self, 2 * (size_t)USUAL_BLOCKS) < self->count;
    say(self, choice < 1   ? "reloading"
              : choice < 2 ? "filling the device"
              : choice < 4 ? "trimming"
              : choice < 8 ? "in a capture"
              : frees      ? "freeing"
                           : "allocating");
    if (choice < 1) return reload(self);
    if (choice < 2) return exhaust(self);
    if (choice < 4) return cumr_resource_trim(self->mr, 0);
    if (choice < 8) return capture(self);
    if (choice < 14) return cumr_sim_hold(0, handle(self, stream));
    if (choice < 20) return cumr_sim_resume(0, handle(self, stream));
    if (!frees) return allocate(self, any_size(self), stream);
    size_t index = below(self, self->count);
    if (choice < 60) CUMR_TRY(use_elsewhere(self, &self->blocks[index], choice < 40));
    return below(self, 4) ? release(self, index) : replace(self, index, stream);
}

static cumr_status end_graphs(workload *self) {
    for (uint32_t i = MOST_GRAPHS; i--;) CUMR_TRY(end_graph(self, self->last_graph - i));
    return CUMR_OK;
}

/* With nothing live, it must have room again. It may refuse now and then, or pin a few pages. */
static cumr_status check_room(workload *self) {
    size_t size = self->largest_size;
    say(self, "with every block freed");
    CUMR_TRY(keep_at_most(self, 0));
    CUMR_TRY(end_graphs(self));
    CUMR_TRY(lag_resume_all());
    CUMR_TRY(cumr_resource_trim(self->mr, 0));
    for (int tries = 0; size > 1 && !self->count; tries++) {
        if (tries == 8)
            return CUMR_FAIL(
                CUMR_ERROR_SCRIPT,
                "it has served %s before, and now not half of that, even after a trim; "
                "does it keep what is freed?",
                cumr_format_size(size).text);
        CUMR_TRY(allocate_as(self, self->largest_tag, size >> tries % 2, 0));
    }
    return keep_at_most(self, 0);
}

/* Half of the seeds close the script while blocks are live, and C then frees those alone. */
static cumr_status shut_down(workload *self) {
    size_t free_bytes, total;
    if (self->run->seed % 2 == 0) CUMR_TRY(check_room(self));
    say(self, "shutting down");
    CUMR_TRY(keep_at_most(self, self->count / 2));
    cumr_policy_close(self->policy);
    CUMR_TRY(keep_at_most(self, 0));
    CUMR_TRY(end_graphs(self));
    CUMR_TRY(lag_resume_all());
    CUMR_TRY(cumr_device_sync(0));
    cumr_resource_release(self->mr);
    for (size_t i = 0; i < STREAMS; i++) cumr_stream_release(self->streams[i]);
    CUMR_TRY(cumr_device_sync(0));
    cumr_poll();
    CUMR_TRY(cumr_error_restore(&self->report));
    CUMR_TRY(cumr_device_memory_info(0, &free_bytes, &total));
    size_t left = cumr_live_count(CUMR_LIVE_ALLOCATIONS);
    if (!left) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_SCRIPT,
                     "%zu of its allocations outlive it, and %s of the device is taken", left,
                     cumr_format_size(total - free_bytes).text);
}

static cumr_status start(workload *self) {
    const check_run *run = self->run;
    cumr_policy_options options = {.struct_size = sizeof options,
                                   .settings = run->settings,
                                   .setting_count = run->setting_count,
                                   .prepare = spare_files};
    CUMR_TRY(cumr_backend_select("sim"));
    CUMR_TRY(cumr_sim_configure(
        &(cumr_sim_options){sizeof(cumr_sim_options), .memory = run->device_memory}));
    CUMR_TRY(cumr_context_get(0, &self->context));
    judge_start("step");
    lag_start(self->streams, STREAMS);
    cumr_set_report_callback(note_report, self);
    for (size_t i = 1; i < STREAMS; i++) CUMR_TRY(cumr_stream_create(0, &self->streams[i]));
    if (!run->policy) return cumr_caching_memory_resource_create(0, NULL, &self->mr);
    CUMR_TRY(cumr_policy_load(run->policy, &options, &self->policy));
    return cumr_policy_resource(self->policy, 0, &self->mr);
}

cumr_status check_workload(void *run) {
    static workload self; /* it stays within reach after a fault, when nothing is cleaned up */
    self.run = run;
    self.random = self.run->seed;
    struct check_result *result = self.run->result;
    CUMR_TRY(start(&self));
    result->has_loaded = true;
    for (result->step = 1; result->step <= STEPS; result->step++) {
        lag_begin_step();
        CUMR_TRY(take_step(&self));
        CUMR_TRY(cumr_error_restore(&self.report));
    }
    return shut_down(&self);
}
