/* Stands in for PyTorch above src/hosts/torch: its calls, in its order, on device 0. */
#ifndef CUMR_SPEC_TORCH_HOST_H
#define CUMR_SPEC_TORCH_HOST_H

#include "c/script.h"
#include "hosts/instance.h"
#include "hosts/torch/allocator.h"

#define EXAMPLE(name) SOURCE_DIR "/examples/" name ".lua"
#define POOL(number) ((cumr_torch_pool_id){number, 0})

#define TORCH(test) cmocka_unit_test_setup_teardown(test, torch_setup, torch_teardown)
#define TORCH_WITH(test, label, value)                                                             \
    { #test " (" label ")", test, torch_setup, torch_teardown, (void *)(value) }

/* Two streams that last, as PyTorch's do. */
extern CUstream main_stream, side_stream;
extern cumr_instance *installed;

/* What observe does, once cumr_torch_set_observed is on. */
extern void (*torch_observer)(cumr_torch_action action, const cumr_torch_extent *extent);

/* A MemPool's own allocator, over cuMemAlloc. */
typedef struct {
    int segments, drops;
    bool is_empty;
} torch_source;

/* The teardown closes the policy, and fails if a block or a pool is left. */
int torch_setup(void **state);
int torch_teardown(void **state);

/* A NULL path is the plain cache, and a NULL name no setting. */
void torch_open(const char *path, const char *name, const char *value);
cumr_resource *torch_resource(void);

void *torch_get(size_t size, CUstream stream);
cumr_status torch_try(size_t size, CUstream stream); /* it frees what it got */
void torch_drop(void *ptr);
void torch_empty_cache(void);

cumr_torch_gauge torch_gauge(cumr_torch_gauge_kind kind);
int64_t torch_counter(cumr_torch_counter counter);

/* What the policy has out, in all or under a tag. */
size_t policy_bytes(const char *tag);

/* The first is queued. The second waits for the device, and fails unless both ends have the byte.
 */
void torch_fill(void *ptr, size_t size, unsigned char byte, CUstream stream);
void torch_assert_filled(void *ptr, size_t size, unsigned char byte);

/* As use_mem_pool does. The end gives up the route's use of the pool. */
void torch_pool_enter(cumr_torch_pool_id pool);
void torch_pool_leave(cumr_torch_pool_id pool);

typedef struct {
    CUgraphExec exec;
    cumr_torch_pool_id pool;
} torch_graph;

void torch_capture_begin(cumr_torch_pool_id pool, CUstream stream);
torch_graph torch_capture_end(cumr_torch_pool_id pool);
void torch_graph_replay(torch_graph graph, CUstream stream);
void torch_graph_destroy(torch_graph graph);

#endif
