/* Graph memory. The driver takes it when a graph with allocation nodes is uploaded or launched, and
 * keeps it for all graphs of the device until it is trimmed. */
#include "hosts/run/engine/graph_needs.h"

#include <pthread.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t execs_lock = PTHREAD_MUTEX_INITIALIZER;
static run_table execs; /* those that allocate; the owner is what each needs */
static atomic_bool has_execs;
static atomic_size_t reserved[CUMR_MAX_DEVICES]; /* as it is counted; written under the lock */

static size_t ask_reserved(int device) {
    cuuint64_t bytes = reserved[device];
    RUN_RELAXED(
        cumr_driver.graph_memory_get(device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes));
    return bytes;
}

/* A trace has it as one block, which is replaced when it changes. */
static void count_reserved(int device) {
    size_t before = reserved[device], now = ask_reserved(device);
    run_block block = {(uintptr_t)&reserved[device], now, .device = device, .kind = RUN_GRAPHS},
              old;
    if (now == before) return;
    reserved[device] = now;
    cumr_footprint_adjust(device, (int64_t)now - (int64_t)before);
    run_ledger_take(block.key, RUN_GRAPHS, NULL, &old);
    if (now) run_ledger_add(block, NULL);
}

/* A launch may wait for its stream under the lock, and that for the caller. It counts afresh
 * itself. */
void run_graphs_refresh(int device) {
    if (!reserved[device] || pthread_mutex_trylock(&lock) != 0) return;
    count_reserved(device);
    pthread_mutex_unlock(&lock);
}

bool run_graphs_trim(int device) {
    size_t before = reserved[device];
    if (before) RUN_RELAXED(cumr_driver.graph_memory_trim(device));
    run_graphs_refresh(device);
    return reserved[device] < before;
}

typedef struct {
    CUgraphExec exec;
    CUstream stream;
    bool launches;
    run_graph_needs needs, precharged;
    int short_device; /* the one that a refusal is for */
} use;

static CUresult precharge_up_to(use *self, int device, size_t growth) {
    size_t *precharged = &self->precharged.bytes[device];
    if (growth <= *precharged) return CUDA_SUCCESS;
    self->short_device = device;
    if (cumr_footprint_precharge(device, growth - *precharged) != CUMR_OK)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *precharged = growth;
    return CUDA_SUCCESS;
}

static size_t beyond_reserved(int device, size_t bytes) {
    return bytes > reserved[device] ? bytes - reserved[device] : 0;
}

/* Whether a graph can use the memory that is reserved depends on what else is using it. An upload
 * shows that, and runs nothing, so it can still be undone. */
static CUresult upload_on_trial(use *self) {
    CUresult result = run_driver.upload(self->exec, self->stream);
    if (result != CUDA_SUCCESS) return run_abandon(self->short_device, 0, result);
    for (int device = 0; device < run_device_count && result == CUDA_SUCCESS; device++)
        if (self->needs.bytes[device])
            result = precharge_up_to(self, device, beyond_reserved(device, ask_reserved(device)));
    if (result != CUDA_SUCCESS) RUN_RELAXED(cumr_driver.stream_synchronize(self->stream));
    for (int device = 0; device < run_device_count && result != CUDA_SUCCESS; device++)
        if (self->needs.bytes[device]) RUN_RELAXED(cumr_driver.graph_memory_trim(device));
    return result;
}

static CUresult use_precharged(use *self) {
    bool is_tight = false;
    CUresult result = CUDA_SUCCESS;
    for (int device = 0; device < run_device_count && result == CUDA_SUCCESS; device++) {
        size_t bytes = self->needs.bytes[device];
        if (!bytes) continue;
        self->short_device = device;
        if (cumr_footprint_precharge_if_ample(device, bytes)) {
            self->precharged.bytes[device] = bytes;
        } else {
            is_tight = true;
            count_reserved(device);
            result = precharge_up_to(self, device, beyond_reserved(device, bytes));
        }
    }
    if (result == CUDA_SUCCESS && is_tight) result = upload_on_trial(self);
    if (result != CUDA_SUCCESS) return result;
    result = (self->launches ? run_driver.launch : run_driver.upload)(self->exec, self->stream);
    return run_abandon(self->short_device, 0, result);
}

static CUresult attempt(use *self) {
    pthread_mutex_lock(&lock);
    CUresult result = use_precharged(self);
    for (int device = 0; device < run_device_count; device++) {
        if (!self->needs.bytes[device]) continue;
        count_reserved(device);
        cumr_footprint_cancel(device, self->precharged.bytes[device]);
        self->precharged.bytes[device] = 0;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

CUMR_NOT_INLINE static CUresult use_counted(CUgraphExec exec, CUstream stream, bool launches) {
    use self = {exec, stream, .launches = launches};
    pthread_mutex_lock(&execs_lock);
    const run_block *entry = run_table_find(&execs, (uintptr_t)exec);
    if (entry) self.needs = *(run_graph_needs *)entry->owner;
    pthread_mutex_unlock(&execs_lock);
    if (!entry) return (launches ? run_driver.launch : run_driver.upload)(exec, stream);
    return RUN_ALLOCATE(self.short_device, self.needs.bytes[self.short_device], stream,
                        attempt(&self));
}

static CUresult launch(CUgraphExec exec, CUstream stream) {
    return has_execs ? use_counted(exec, stream, true) : run_driver.launch(exec, stream);
}

static CUresult upload(CUgraphExec exec, CUstream stream) {
    return has_execs ? use_counted(exec, stream, false) : run_driver.upload(exec, stream);
}

/* It takes needs, which may be NULL. False without host memory. */
static bool set_needs(CUgraphExec exec, run_graph_needs *needs) {
    if (!needs && !has_execs) return true;
    pthread_mutex_lock(&execs_lock);
    run_block *entry =
        needs ? run_table_add(&execs, (uintptr_t)exec) : run_table_find(&execs, (uintptr_t)exec);
    bool is_set = entry || !needs;
    free(entry ? entry->owner : needs);
    if (entry && needs) entry->owner = needs;
    else if (entry) run_table_remove(&execs, entry);
    has_execs = execs.count != 0;
    pthread_mutex_unlock(&execs_lock);
    return is_set;
}

static CUresult exec_destroy(CUgraphExec exec) {
    set_needs(exec, NULL);
    return run_driver.exec_destroy(exec);
}

static CUresult note_needs(CUgraphExec exec, CUgraph graph) {
    run_graph_needs *needs;
    CUresult result = run_graph_measure(graph, &needs);
    return result == CUDA_SUCCESS && !set_needs(exec, needs) ? CUDA_ERROR_OUT_OF_MEMORY : result;
}

static CUresult instantiated(CUresult result, CUgraphExec *exec, CUgraph graph) {
    if (result != CUDA_SUCCESS) return result;
    result = note_needs(*exec, graph);
    if (result != CUDA_SUCCESS) exec_destroy(*exec);
    return result;
}

static CUresult instantiate_first(CUgraphExec *exec, CUgraph graph, CUgraphNode *node, char *log,
                                  size_t size) {
    return instantiated(run_driver.instantiate_first(exec, graph, node, log, size), exec, graph);
}

static CUresult instantiate_second(CUgraphExec *exec, CUgraph graph, CUgraphNode *node, char *log,
                                   size_t size) {
    return instantiated(run_driver.instantiate_second(exec, graph, node, log, size), exec, graph);
}

static CUresult instantiate(CUgraphExec *exec, CUgraph graph, unsigned long long flags) {
    return instantiated(run_driver.instantiate(exec, graph, flags), exec, graph);
}

/* An upload that it is asked for comes afterwards, under the limit. */
static CUresult instantiate_with(CUgraphExec *exec, CUgraph graph,
                                 CUDA_GRAPH_INSTANTIATE_PARAMS *options) {
    if (!options) return run_driver.instantiate_with(exec, graph, options);
    cuuint64_t flags = options->flags;
    options->flags &= ~(cuuint64_t)CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    CUresult result = instantiated(run_driver.instantiate_with(exec, graph, options), exec, graph);
    options->flags = flags;
    if (result != CUDA_SUCCESS || !(flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD)) return result;
    result = upload(*exec, options->hUploadStream);
    if (result == CUDA_SUCCESS) return result;
    exec_destroy(*exec);
    options->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    return result;
}

/* An update keeps the kinds of the nodes, so only a graph that allocated can have other needs. */
static CUresult exec_update(CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo *outcome) {
    CUresult result = run_driver.exec_update(exec, graph, outcome);
    return result == CUDA_SUCCESS && has_execs ? note_needs(exec, graph) : result;
}

void run_add_graph_calls(run_calls *calls) {
    calls->instantiate_first = instantiate_first;
    calls->instantiate_second = instantiate_second;
    calls->instantiate = instantiate;
    calls->instantiate_with = instantiate_with;
    calls->exec_update = exec_update;
    calls->exec_destroy = exec_destroy;
    calls->upload = upload;
    calls->launch = launch;
}
