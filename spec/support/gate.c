#include "support/gate.h"

#include "core/stream/order.h"

#include <dlfcn.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct gate {
    cumr_cuda_stream stream;
    size_t stalls;
    sem_t opened;
    atomic_bool timed_out;
    atomic_int owners;
};

bool gate_is_simulated(void) {
    const char *name;
    return cumr_backend_name(&name) == CUMR_OK && strcmp(name, "sim") == 0;
}

static void let_go(gate *self) {
    if (atomic_fetch_sub(&self->owners, 1) == 1) free(self);
}

static void block(void *argument) {
    gate *self = argument;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += GATE_PATIENCE_SECONDS;
    self->timed_out = sem_timedwait(&self->opened, &deadline) != 0;
    if (self->timed_out)
        fputs("# a gate opened by itself: the host waited for its stream\n", stderr);
    let_go(self);
}

static bool hold_on_gpu(gate *self) {
    PFN_cuLaunchHostFunc_v10000 launch;
    void *address = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchHostFunc");
    memcpy(&launch, &address, sizeof address);
    cumr_context *context;
    CUcontext popped;
    if (cumr_context_get(0, &context) != CUMR_OK) return false;
    cumr_driver.context_push(context->handle);
    self->owners = 2;
    bool is_held = launch(self->stream, block, self) == CUDA_SUCCESS;
    cumr_driver.context_pop(&popped);
    return is_held;
}

gate *gate_hold(cumr_cuda_stream stream) {
    gate *self = calloc(1, sizeof *self);
    if (!self) return NULL;
    self->stream = stream;
    self->stalls = cumr_sim_stalls();
    self->owners = 1;
    sem_init(&self->opened, 0, 0);
    if (gate_is_simulated() ? cumr_sim_hold(0, stream) == CUMR_OK : hold_on_gpu(self)) return self;
    free(self);
    return NULL;
}

bool gate_open(gate *self) {
    bool was_closed = !self->timed_out && self->stalls == cumr_sim_stalls();
    if (gate_is_simulated()) cumr_sim_resume(0, self->stream);
    sem_post(&self->opened);
    let_go(self);
    return was_closed;
}
