/* The program's contexts: which device each is on, and the memory that ends with one. */
#include "core/base/background.h"
#include "hosts/run/engine/engine.h"

static bool ask_device(run_place *place) {
    return run_ask.context_device(&place->device) == CUDA_SUCCESS &&
           place->device < CUMR_MAX_DEVICES;
}

bool run_current_place(run_place *place) {
    return cumr_driver.context_get_current(&place->context) == CUDA_SUCCESS && ask_device(place);
}

bool run_place_of_context(CUcontext context, run_place *place) {
    if (cumr_driver.context_get_current(&place->context) != CUDA_SUCCESS || !context) return false;
    if (place->context == context) return ask_device(place);
    if (cumr_driver.context_push(context) != CUDA_SUCCESS) return false;
    bool is_known = ask_device(place);
    cumr_driver.context_pop(&place->context);
    place->context = context;
    return is_known;
}

bool run_place_of_stream(CUstream stream, run_place *place) {
    CUcontext context;
    return cumr_driver.stream_get_context(stream, &context) == CUDA_SUCCESS &&
           run_place_of_context(context, place);
}

/* A new context may get the handle as soon as the driver has ended this one. */
typedef struct {
    CUcontext context;
    uint64_t last_serial;
} ending;

static ending begin_ending(CUcontext context) {
    return (ending){context, run_ledger_last_serial()};
}

static bool is_of_context(run_block *block, void *user) {
    const ending *self = user;
    return self->context && block->context == self->context && block->serial <= self->last_serial;
}

static bool is_served_on(run_block *block, void *device) {
    return block->kind == RUN_SERVED && block->device == *(const int *)device;
}

/* The context's work is over. */
static void abandon(const run_block *block) {
    run_note_abandoned(block);
    if (block->kind == RUN_SERVED) run_give_back_served(block);
    else run_refund(block);
}

static CUresult context_destroy(CUcontext context) {
    ending end = begin_ending(context);
    CUresult result = run_driver.context_destroy(context);
    if (result == CUDA_SUCCESS) run_ledger_take_all(is_of_context, &end, abandon);
    return result;
}

bool run_primary_is_active(int device) {
    unsigned flags;
    int active = 0;
    return run_ask.primary_state(device, &flags, &active) == CUDA_SUCCESS && active;
}

/* NULL unless it is active, since only a retain tells the handle. */
static CUcontext find_primary(CUdevice device) {
    CUcontext context = NULL;
    if (run_primary_is_active(device) &&
        cumr_driver.context_retain(&context, device) == CUDA_SUCCESS)
        run_driver.primary_release(device);
    return context;
}

/* A policy holds the primary context, so under one no release ends it. Nor can the program's last
 * release be told, since NVIDIA's libraries can retain the context in ways that no hook sees. */
static CUresult release_with(CUresult (*release)(CUdevice), CUdevice device) {
    ending end = begin_ending(find_primary(device));
    CUresult result = release(device);
    if (result == CUDA_SUCCESS && !run_primary_is_active(device))
        run_ledger_take_all(is_of_context, &end, abandon);
    return result;
}

static CUresult reset_with(CUresult (*reset)(CUdevice), CUdevice device) {
    ending end = begin_ending(find_primary(device));
    cumr_background_pause();
    if (end.context && run_job.policy) {
        run_wait_as_free(device, end.context);
        run_ledger_take_all(is_served_on, &device, abandon);
        run_stop_serving(device);
    }
    CUresult result = reset(device);
    cumr_background_resume();
    if (result == CUDA_SUCCESS) run_ledger_take_all(is_of_context, &end, abandon);
    return result;
}

static CUresult primary_release_first(CUdevice device) {
    return release_with(run_driver.primary_release_first, device);
}

static CUresult primary_release(CUdevice device) {
    return release_with(run_driver.primary_release, device);
}

static CUresult primary_reset_first(CUdevice device) {
    return reset_with(run_driver.primary_reset_first, device);
}

static CUresult primary_reset(CUdevice device) {
    return reset_with(run_driver.primary_reset, device);
}

void run_add_context_calls(run_calls *calls) {
    calls->context_destroy = context_destroy;
    calls->primary_release_first = primary_release_first;
    calls->primary_release = primary_release;
    calls->primary_reset_first = primary_reset_first;
    calls->primary_reset = primary_reset;
}
