/* A shutdown case in its own process: what it sets up, and how it goes from step to step. */
#include "c/shutdown.h"

#include "c/script.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { CASE_SECONDS = 30, MARK = 'm', MARK_SIZE = 16 };

shutdown_stage stage;

static size_t next_step;
static pid_t player; /* a forked child inherits the exit handlers, but takes no steps */

void stage_add_block(holder_kind holder, void *ptr, cumr_buffer *buffer) {
    EXPECT(ptr);
    stage.blocks[stage.block_count++] = (stage_block){holder, ptr, buffer};
    trace("block %llx %x", (unsigned long long)ptr, (unsigned)holder);
    queue_fill(ptr, MARK_SIZE, MARK, stage.stream_handle);
}

static void make_block(holder_kind holder, size_t size) {
    void *ptr;
    cumr_buffer *buffer;
    char code[128];
    if (stage.which->state == STATE_PLUGIN) {
        stage_add_block(holder, plugin_allocate(size), NULL);
    } else if (holder == HELD_AS_POINTER) {
        EXPECT_OK(cumr_allocate(stage.mr, size, stage.stream_handle, &ptr));
        stage_add_block(holder, ptr, NULL);
    } else if (holder == HELD_AS_HANDLE) {
        EXPECT_OK(cumr_buffer_allocate(stage.mr, size, stage.stream_handle, &buffer));
        stage_add_block(holder, cumr_buffer_ptr(buffer), buffer);
    } else {
        snprintf(code, sizeof code, "local buffer = assert(mr:allocate(%zu, stream)) %s", size,
                 holder == HELD_AS_VIEW ? "hand_over(buffer) buffer:close()"
                                        : "show(buffer) held = held or {} held[buffer] = true");
        state_run(code);
    }
}

/* The cache has one way with small blocks and another with large ones. */
static void set_up(void) {
    holder_kind holder = stage.which->holder;
    bool is_crowd = holder == HELD_EVERY_WAY;
    trace_the_driver();
    stage.has_driver = true;
    stage.lua_has_stream = holder >= HELD_AS_VIEW;
    EXPECT_OK(cumr_stream_create(0, &stage.stream));
    stage.stream_handle = cumr_stream_handle(stage.stream);
    state_open();
    for (size_t i = 0; i < (is_crowd ? CROWD_OF_BLOCKS : FEW_BLOCKS); i++)
        make_block(is_crowd ? (holder_kind)(i % HELD_EVERY_WAY) : holder, i % 3 ? KIB : 2 * MIB);
    EXPECT_OK(cumr_stream_sync(stage.stream));
    trace_step("setup");
}

/* A pointer keeps its resource alive, so the address stays good without a reference. */
static cumr_resource *released_mr;

void stage_end_block(size_t index) {
    stage_block block = stage.blocks[index];
    if (block.holder == HELD_BY_LUA) return;
    stage.blocks[index] = (stage_block){0};
    if (stage.which->state == STATE_PLUGIN) plugin_free(block.ptr);
    else if (block.buffer) EXPECT_OK(cumr_buffer_release(block.buffer));
    else EXPECT_OK(cumr_deallocate(stage.mr ? stage.mr : released_mr, block.ptr));
    trace("dropped %llx", (unsigned long long)block.ptr);
}

static void end_buffers(void) {
    for (size_t i = 0; i < stage.block_count; i++) {
        const stage_block *block = &stage.blocks[i];
        if (block->ptr && stage.has_driver && (block->holder != HELD_BY_LUA || state_is_open()))
            EXPECT(is_filled(block->ptr, MARK_SIZE, MARK, NULL));
        if (block->ptr) stage_end_block(i);
    }
    if (stage.which->holder >= HELD_BY_LUA && state_is_open())
        state_run("for buffer in pairs(held) do buffer:close() end");
}

/* A policy keeps its resource until it closes. A host's script can let go at any time. */
static void end_resource(void) {
    state_kind kind = stage.which->state;
    released_mr = stage.mr;
    stage.mr = NULL;
    cumr_resource_release(released_mr);
    if (kind == STATE_PLUGIN) plugin_unload();
    else if (kind != STATE_POLICY && state_is_open())
        state_run("mr:close() mr = nil collectgarbage()");
}

static void end_stream(void) {
    cumr_stream_release(stage.stream);
    stage.stream = NULL;
    if (stage.lua_has_stream && state_is_open()) state_run("stream:close()");
}

const shutdown_step shutdown_common_steps[] = {
    {"state", state_close, ENDS_STATE},
    {"resource", end_resource, ENDS_RESOURCE},
    {"stream", end_stream, ENDS_STREAM},
    {"buffer", end_buffers, ENDS_C_BLOCKS | ENDS_LUA_BLOCKS},
    {"driver", NULL, ENDS_DRIVER | LEAVES_MAIN}};

/* Stops at a step that leaves, which an exit handler then finishes. */
static void take_steps(void) {
    for (; next_step < stage.which->step_count; next_step++) {
        const shutdown_step *step = stage.which->steps[next_step];
        if (step->take) step->take();
        if (step->effects & LEAVES_MAIN) return;
        trace_step(step->name);
    }
}

static void finish_step_and_go_on(void) {
    trace_step(stage.which->steps[next_step++]->name);
    take_steps();
}

static void before_the_driver_ends(void) {
    if (getpid() != player) return;
    if (!(stage.which->steps[next_step]->effects & ENDS_DRIVER)) finish_step_and_go_on();
}

static void after_the_driver_has_ended(void) {
    int count;
    /* A child's releases do nothing, by design, so it leaves before a leak checker looks. */
    if (getpid() != player) _exit(EXIT_SUCCESS);
    EXPECT(stage.which->steps[next_step]->effects & ENDS_DRIVER);
    if (gate_is_simulated())
        EXPECT(cumr_driver.device_get_count(&count) == CUDA_ERROR_DEINITIALIZED);
    stage.has_driver = false;
    take_the_driver_away();
    finish_step_and_go_on();
}

/* Exit handlers run newest first, and the driver registers its own during the setup. */
void shutdown_play(const shutdown_case *which) {
    alarm(CASE_SECONDS);
    stage.which = which;
    player = getpid();
    EXPECT(atexit(after_the_driver_has_ended) == 0);
    set_up();
    EXPECT(atexit(before_the_driver_ends) == 0);
    take_steps();
}
