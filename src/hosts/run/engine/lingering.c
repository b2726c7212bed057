/* Plain blocks that were freed in stream order. The driver keeps such a block until the host has
 * waited for its stream, and knows the address until then, so it stays charged for as long. */
#include "hosts/run/engine/engine.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct lingering {
    struct lingering *next;
    run_block block;
    unsigned long long id; /* the driver's, which tells it from a later block at that address */
} lingering;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static lingering *oldest, **end = &oldest;
static atomic_bool has_any;

static unsigned long long id_at(uintptr_t ptr) {
    unsigned long long id = 0;
    cumr_driver.pointer_get_attribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, ptr);
    return id;
}

CUresult run_free_lingering(const run_block *block, CUstream stream) {
    lingering *self = malloc(sizeof *self);
    if (!self) return CUDA_ERROR_OUT_OF_MEMORY;
    *self = (lingering){NULL, *block, id_at(block->key)};
    CUresult result = run_driver.free_async(block->key, stream);
    if (result != CUDA_SUCCESS) {
        free(self);
        return result;
    }
    pthread_mutex_lock(&lock);
    *end = self;
    end = &self->next;
    has_any = true;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

bool run_sweep_lingering(bool is_thorough) {
    bool has_refunded = false;
    if (!has_any) return false;
    pthread_mutex_lock(&lock);
    for (lingering **link = &oldest, *self; (self = *link);) {
        if (self->id && id_at(self->block.key) == self->id) {
            if (!is_thorough) break;
            link = &self->next;
            continue;
        }
        *link = self->next;
        if (!*link) end = link;
        run_refund(&self->block);
        free(self);
        has_refunded = true;
    }
    has_any = oldest != NULL;
    pthread_mutex_unlock(&lock);
    return has_refunded;
}
