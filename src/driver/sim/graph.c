/* Simulated graphs: captured work, which a launch queues in the order of its capture; the memory
 * that it allocates; and the user objects that live as long. */
#include "driver/sim/sim.h"

#include <stdlib.h>

#define GRANULE (32 * SIM_MIB)

/* It has one reference, and belongs to at most one graph. */
typedef struct user_object {
    struct user_object *next;
    CUhostFn destroy;
    void *argument;
} user_object;

struct sim_graph {
    size_t references; /* its handle, its instance and the launches that are queued */
    sim_work *first, *last;
    user_object *objects;
    bool has_memory_nodes, is_instantiated;
};

typedef struct {
    sim_graph *graph;
    bool frees_on_launch;
    sim_stream *last_stream; /* a reference; the next launch waits for this ticket there */
    uint64_t last_ticket;
} instance;

sim_graph *sim_graph_new(void) {
    sim_graph *graph = sim_handle_new(sizeof *graph);
    if (!graph) return NULL;
    graph->references = 1;
    return graph;
}

CUresult sim_graph_add(sim_graph *graph, const sim_work *work) {
    sim_work *node = malloc(sizeof *node);
    if (!node) return CUDA_ERROR_OUT_OF_MEMORY;
    *node = *work;
    *(graph->first ? &graph->last->next : &graph->first) = node;
    graph->last = node;
    graph->has_memory_nodes |= work->kind == SIM_ALLOCATE || work->kind == SIM_FREE;
    return CUDA_SUCCESS;
}

static void destroy_objects(user_object *next) {
    while (next) {
        user_object *object = next;
        next = object->next;
        object->destroy(object->argument);
        free(object);
    }
}

/* An allocation keeps its address while its graph exists, and while it is live. */
static void return_if_unused(sim_region *block) {
    if (!block->has_graph && !block->size && block->retired == block->generation)
        sim_block_return(block);
}

void sim_graph_unref(sim_graph *graph) {
    if (--graph->references) return;
    sim_handle_remove(graph);
    destroy_objects(graph->objects);
    while (graph->first) {
        sim_work *node = graph->first;
        graph->first = node->next;
        if (node->kind == SIM_ALLOCATE) {
            node->target.block->has_graph = false;
            return_if_unused(node->target.block);
        }
        free(node);
    }
    free(graph);
}

/* The block keeps the peers that its pool has now. */
CUresult sim_graph_allocate(sim_stream *stream, size_t size, uint32_t peers, CUdeviceptr *ptr) {
    if (!size) return CUDA_ERROR_INVALID_VALUE;
    sim_region *block = sim_block_take(size, SIM_GRAPHS, stream->device, false);
    if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result =
        sim_capture_add(stream, &(sim_work){.kind = SIM_ALLOCATE,
                                            .target = {.start = block->start, .block = block},
                                            .size = size});
    if (result != CUDA_SUCCESS) {
        sim_block_return(block);
        return result;
    }
    block->has_graph = true;
    block->charged = size;
    block->writers = peers;
    *ptr = block->start;
    return CUDA_SUCCESS;
}

static CUresult reserve(sim_device *device, size_t more_live) {
    size_t needed = sim_round_up(device->graph_live + more_live, GRANULE);
    size_t growth = needed > device->graph_reserved ? needed - device->graph_reserved : 0;
    if (!sim_device_has_room(device, growth)) return CUDA_ERROR_OUT_OF_MEMORY;
    device->used += growth;
    device->graph_reserved += growth;
    for (size_t *high = device->graph_high; high < device->graph_high + 2; high++)
        if (*high < device->graph_reserved) *high = device->graph_reserved;
    return CUDA_SUCCESS;
}

static CUresult begin_life(sim_region *block) {
    SIM_TRY(reserve(block->device, block->charged));
    block->device->graph_live += block->charged;
    block->size = block->charged;
    block->generation++;
    return CUDA_SUCCESS;
}

static CUresult end_life(sim_stream *stream, sim_region *block) {
    if (block->kind != SIM_GRAPHS || !block->size) return CUDA_ERROR_INVALID_VALUE;
    block->size = 0;
    block->device->graph_live -= block->charged;
    return sim_submit(
        stream, &(sim_work){.kind = SIM_FREE, .target = {block->start, block, block->generation}});
}

CUresult sim_graph_free(sim_stream *stream, sim_region *block) {
    if (!stream->capture) return end_life(stream, block);
    return sim_capture_add(
        stream, &(sim_work){.kind = SIM_FREE, .target = {.start = block->start, .block = block}});
}

void sim_graph_finish_free(const sim_work *work) {
    sim_region *block = work->target.block;
    if (work->target.generation <= block->retired) return;
    block->retired = work->target.generation;
    return_if_unused(block);
}

static CUresult launch_node(const instance *self, sim_stream *stream, const sim_work *node) {
    sim_region *block = node->target.block;
    if (node->kind == SIM_FREE) return end_life(stream, block);
    if (node->kind != SIM_ALLOCATE) return sim_memory_submit(stream, *node);
    if (block->size && !self->frees_on_launch) return CUDA_ERROR_INVALID_VALUE;
    if (block->size) SIM_TRY(end_life(stream, block));
    return begin_life(block);
}

CUresult sim_graph_instantiate(CUgraphExec *handle, CUgraph source, unsigned long long flags) {
    SIM_CALL();
    sim_graph *graph = (sim_graph *)source;
    if (!graph) return CUDA_ERROR_INVALID_VALUE;
    if (graph->has_memory_nodes && graph->is_instantiated) return CUDA_ERROR_NOT_SUPPORTED;
    instance *self = sim_handle_new(sizeof *self);
    if (!self) return CUDA_ERROR_OUT_OF_MEMORY;
    *self = (instance){.graph = graph,
                       .frees_on_launch = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH};
    graph->references++;
    graph->is_instantiated = true;
    *handle = (CUgraphExec)self;
    return CUDA_SUCCESS;
}

const sim_work *sim_graph_first_node(const sim_graph *graph) {
    return graph->first;
}

/* A block that is live already needs no more. */
CUresult sim_graph_upload(CUgraphExec handle) {
    size_t live[SIM_MAX_DEVICES] = {0};
    if (!sim_handle_exists(handle)) return CUDA_ERROR_INVALID_VALUE;
    for (const sim_work *node = ((instance *)handle)->graph->first; node; node = node->next) {
        const sim_region *block = node->target.block;
        if ((node->kind != SIM_ALLOCATE && node->kind != SIM_FREE) || block->size) continue;
        size_t *more = &live[sim_device_ordinal(block->device)];
        if (node->kind == SIM_ALLOCATE) SIM_TRY(reserve(block->device, *more += block->charged));
        else *more -= *more < block->charged ? *more : block->charged;
    }
    return CUDA_SUCCESS;
}

CUresult sim_graph_launch(CUgraphExec handle, CUstream on) {
    SIM_CALL();
    instance *self = (instance *)handle;
    sim_stream *stream;
    if (!sim_handle_exists(self)) return CUDA_ERROR_INVALID_VALUE;
    SIM_TRY(sim_stream_for_work(on, &stream));
    SIM_TRY(sim_capture_forbid(stream));
    if (self->last_stream && self->last_stream != stream)
        SIM_TRY(sim_submit_wait(stream, self->last_stream, self->last_ticket));
    for (const sim_work *node = self->graph->first; node; node = node->next)
        SIM_TRY(launch_node(self, stream, node));
    self->graph->references++;
    CUresult result = sim_submit(stream, &(sim_work){.graph = self->graph});
    if (result != CUDA_SUCCESS) self->graph->references--;
    stream->references++;
    if (self->last_stream) sim_stream_release(self->last_stream);
    self->last_stream = stream;
    self->last_ticket = sim_last_ticket();
    return result;
}

CUresult sim_graph_exec_destroy(CUgraphExec handle) {
    SIM_CALL();
    instance *self = (instance *)handle;
    if (!sim_handle_exists(self)) return CUDA_ERROR_INVALID_VALUE;
    sim_handle_remove(self);
    if (self->last_stream) sim_stream_release(self->last_stream);
    self->graph->is_instantiated = false;
    sim_graph_unref(self->graph);
    free(self);
    return CUDA_SUCCESS;
}

CUresult sim_graph_destroy(CUgraph graph) {
    SIM_CALL();
    if (!graph) return CUDA_ERROR_INVALID_VALUE;
    sim_graph_unref((sim_graph *)graph);
    return CUDA_SUCCESS;
}

static size_t *high_of(sim_device *device, CUgraphMem_attribute attribute) {
    if (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH) return &device->graph_high[0];
    return attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH ? &device->graph_high[1] : NULL;
}

/* As in the driver, memory counts as used until it is trimmed. */
CUresult sim_graph_memory_get(CUdevice ordinal, CUgraphMem_attribute attribute, void *value) {
    SIM_CALL();
    sim_device *device = sim_device_at(ordinal);
    if (!device) return CUDA_ERROR_INVALID_DEVICE;
    const size_t *high = high_of(device, attribute);
    *(cuuint64_t *)value = high ? *high : device->graph_reserved;
    return CUDA_SUCCESS;
}

CUresult sim_graph_memory_set(CUdevice ordinal, CUgraphMem_attribute attribute, void *value) {
    SIM_CALL();
    sim_device *device = sim_device_at(ordinal);
    if (!device) return CUDA_ERROR_INVALID_DEVICE;
    size_t *high = high_of(device, attribute);
    if (!high || *(cuuint64_t *)value) return CUDA_ERROR_INVALID_VALUE;
    *high = device->graph_reserved;
    return CUDA_SUCCESS;
}

CUresult sim_graph_memory_trim(CUdevice ordinal) {
    SIM_CALL();
    sim_device *device = sim_device_at(ordinal);
    if (!device) return CUDA_ERROR_INVALID_DEVICE;
    size_t needed = sim_round_up(device->graph_live, GRANULE);
    device->used -= device->graph_reserved - needed;
    device->graph_reserved = needed;
    return CUDA_SUCCESS;
}

CUresult sim_user_object_create(CUuserObject *handle, void *argument, CUhostFn destroy,
                                unsigned references, unsigned flags) {
    SIM_CALL();
    if (flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC || !references) return CUDA_ERROR_INVALID_VALUE;
    if (references != 1) return CUDA_ERROR_NOT_SUPPORTED;
    user_object *object = malloc(sizeof *object);
    if (!object) return CUDA_ERROR_OUT_OF_MEMORY;
    *object = (user_object){NULL, destroy, argument};
    *handle = (CUuserObject)object;
    return CUDA_SUCCESS;
}

CUresult sim_user_object_release(CUuserObject handle, unsigned count) {
    SIM_CALL();
    if (count != 1) return CUDA_ERROR_INVALID_VALUE;
    destroy_objects((user_object *)handle);
    return CUDA_SUCCESS;
}

CUresult sim_graph_retain_user_object(CUgraph graph, CUuserObject handle, unsigned count,
                                      unsigned flags) {
    SIM_CALL();
    if (count != 1 || flags != CU_GRAPH_USER_OBJECT_MOVE) return CUDA_ERROR_NOT_SUPPORTED;
    sim_graph *self = (sim_graph *)graph;
    ((user_object *)handle)->next = self->objects;
    self->objects = (user_object *)handle;
    return CUDA_SUCCESS;
}
