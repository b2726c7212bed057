/* Orders the release of a CPU tensor's memory after its non_blocking copies.
 *
 * DLPack has no way to name their streams, but PyTorch reports each such copy, of any memory, to
 * its allocator of pinned memory. cumr listens in by giving that object another table of methods,
 * which needs neither PyTorch's headers nor a compiler on the user's machine. */
#include "core/lifetime/buffer.h"
#include "hosts/python/native/native.h"

#include <dlfcn.h>
#include <dlpack/dlpack.h>
#include <link.h>
#include <search.h>
#include <string.h>

/* A buffer that has tensors on the CPU. */
typedef struct {
    uintptr_t start, end;
    cumr_buffer *buffer;
    size_t tensors;
    unsigned follower;
} watched;

typedef struct {
    DLManagedTensorVersioned managed, *original;
    watched *memory;
} watched_tensor;

/* c10::Stream. */
typedef struct {
    int8_t device_type, device;
    int64_t id;
} torch_stream;

typedef bool (*record_method)(void *self, void *ptr, void *context, torch_stream stream);

typedef struct {
    record_method **(*get_host_allocator)(int8_t device_type);
    cumr_cuda_stream (*get_handle)(const torch_stream *stream);
    const void *base_table; /* c10::Allocator's. The first method after its own is record_event. */
} torch_symbols;

/* A second call does nothing. */
CUMR_API void cumr_python_listen_to_copies(const torch_symbols *symbols);

/* Replaces a tensor of the buffer with one whose copies are followed. A failure deletes it. */
CUMR_API cumr_status cumr_python_watch_tensor(cumr_buffer *buffer,
                                              DLManagedTensorVersioned **tensor);

/* A table begins two words before its methods, and does not say where it ends. */
enum { TORCH_CUDA = 1, TABLE_PREFIX = 2, TABLE_ROOM = 64, FOLLOWERS = 8 };

static torch_symbols torch;
static record_method torch_record, table[TABLE_ROOM];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *by_address;
static unsigned last_follower;

/* A stream of cumr's waits for the copy, and the release for that stream. To wait for PyTorch's
 * own after the call that named it would take an event for the whole context. Buffers take turns
 * at several, so that a release does not wait for the next batch's copy. */
static _Atomic(cumr_stream *) followers[CUMR_MAX_DEVICES][FOLLOWERS];

static int compare(const void *first, const void *second) {
    const watched *a = first, *b = second;
    return (a->start >= b->end) - (a->end <= b->start);
}

/* A copy in a capture runs only at a launch, which its tensors must outlive in any case. */
static cumr_status follow(const watched *memory, int device, cumr_cuda_stream handle) {
    cumr_context *context;
    cumr_stream *stream;
    CUMR_TRY(cumr_context_get(device, &context));
    cumr_order copy = {cumr_bind_token(handle), NULL, context};
    bool is_capturing;
    CUMR_TRY(cumr_python_is_capturing(device, handle, &is_capturing));
    if (is_capturing) return CUMR_OK;
    CUMR_TRY(cumr_python_keep_stream(&followers[device][memory->follower], device, &stream));
    cumr_order follower = cumr_order_of_stream(stream);
    CUMR_TRY(cumr_order_wait(&follower, &copy, false));
    return cumr_buffer_record(memory->buffer, &follower);
}

static bool record_event(void *self, void *ptr, void *context, torch_stream stream) {
    bool is_torchs = torch_record(self, ptr, context, stream);
    if (is_torchs || cumr_is_forked) return is_torchs;
    pthread_mutex_lock(&lock);
    watched byte = {.start = (uintptr_t)ptr, .end = (uintptr_t)ptr + 1};
    watched **found = tfind(&byte, &by_address, compare), memory = found ? **found : byte;
    pthread_mutex_unlock(&lock);
    if (!found) return false;
    /* The tensor that is being copied keeps the buffer. */
    cumr_cuda_stream handle = torch.get_handle(&stream);
    if (follow(&memory, stream.device, handle) != CUMR_OK)
        cumr_driver.stream_synchronize(handle); /* which leaves nothing to follow */
    return true;
}

void cumr_python_listen_to_copies(const torch_symbols *symbols) {
    Dl_info library;
    const ElfW(Sym) *base = NULL;
    record_method **allocator = symbols->get_host_allocator(TORCH_CUDA);
    if (!allocator || cumr_is_forked) return;
    pthread_mutex_lock(&lock);
    if (!torch_record && dladdr1(symbols->base_table, &library, (void **)&base, RTLD_DL_SYMENT)) {
        torch = *symbols;
        memcpy(table, *allocator - TABLE_PREFIX, sizeof table);
        record_method *slot = &table[base->st_size / sizeof *table];
        torch_record = *slot;
        *slot = record_event;
        __atomic_store_n(allocator, table + TABLE_PREFIX, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&lock);
}

static void delete_tensor(DLManagedTensorVersioned *managed) {
    watched_tensor *self = (watched_tensor *)managed;
    if (cumr_is_forked) return;
    pthread_mutex_lock(&lock);
    if (!--self->memory->tensors) {
        tdelete(self->memory, &by_address, compare);
        free(self->memory);
    }
    pthread_mutex_unlock(&lock);
    self->original->deleter(self->original);
    free(self);
}

cumr_status cumr_python_watch_tensor(cumr_buffer *buffer, DLManagedTensorVersioned **tensor) {
    if (!buffer->size) return CUMR_OK;
    watched_tensor *self = malloc(sizeof *self);
    watched *made = malloc(sizeof *made), **found = NULL, *memory = NULL;
    pthread_mutex_lock(&lock);
    if (self && made) {
        *made = (watched){buffer->ptr, buffer->ptr + buffer->size, buffer, 0,
                          ++last_follower % FOLLOWERS};
        found = tsearch(made, &by_address, compare);
    }
    if (found) (memory = *found)->tensors++;
    pthread_mutex_unlock(&lock);
    if (memory != made) free(made);
    if (!memory) {
        free(self);
        (*tensor)->deleter(*tensor);
        return CUMR_NO_HOST_MEMORY();
    }
    *self = (watched_tensor){**tensor, *tensor, memory};
    self->managed.deleter = delete_tensor;
    *tensor = &self->managed;
    return CUMR_OK;
}
