#include "hosts/torch/pending.h"

#include "core/stream/stream.h"

typedef struct torch_use {
    struct torch_use *next; /* of its block, and then in its queue */
    torch_block *block;
    CUstream stream;
    int stream_device;
    CUevent event; /* NULL until the stream could take one: a capturing stream cannot */

    /* The oldest use of a stream stands for its queue. */
    struct torch_use *last, *next_queue;
} use;

typedef struct {
    pthread_mutex_t lock;
    use *queues;
} waiting_room;

atomic_size_t torch_pending_counts[CUMR_MAX_DEVICES];

static waiting_room rooms[CUMR_MAX_DEVICES] = {{.lock = PTHREAD_MUTEX_INITIALIZER}};

cumr_status torch_pending_record(torch_block *block, int stream_device, cumr_cuda_stream stream) {
    if (stream == block->extent.stream && stream_device == block->extent.device) return CUMR_OK;
    for (const use *at = block->uses; at; at = at->next)
        if (at->stream == stream && at->stream_device == stream_device) return CUMR_OK;
    use *made = malloc(sizeof *made);
    if (!made) return CUMR_NO_HOST_MEMORY();
    *made = (use){
        .next = block->uses, .block = block, .stream = stream, .stream_device = stream_device};
    block->uses = made;
    return CUMR_OK;
}

static bool enter(cumr_scope *scope, const use *self) {
    cumr_context *context;
    return cumr_context_get(self->stream_device, &context) == CUMR_OK &&
           cumr_scope_enter(scope, context) == CUMR_OK;
}

/* Inside a scope. After a failure the next poll tries again, so nothing is lost or reported. */
static bool mark(use *self) {
    bool is_capturing;
    CUevent event;
    if (self->event) return true;
    if (cumr_handle_is_capturing(self->stream, &is_capturing) != CUMR_OK || is_capturing ||
        cumr_driver.event_create(&event, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS)
        return false;
    if (cumr_driver.event_record(event, self->stream) == CUDA_SUCCESS) self->event = event;
    else cumr_driver.event_destroy(event);
    return self->event;
}

static void enqueue(waiting_room *room, use *self) {
    use *head = room->queues;
    while (head && (head->stream != self->stream || head->stream_device != self->stream_device))
        head = head->next_queue;
    self->next = NULL;
    if (head) {
        head->last = head->last->next = self;
        return;
    }
    self->last = self;
    self->next_queue = room->queues;
    room->queues = self;
}

void torch_pending_add(torch_block *block) {
    int device = block->extent.device;
    unsigned count = 0;
    cumr_scope scope;
    for (use *at = block->uses; at; at = at->next, count++) {
        if (!enter(&scope, at)) continue;
        mark(at);
        cumr_scope_leave(&scope, CUMR_OK);
    }
    block->waits = count;
    pthread_mutex_lock(&rooms[device].lock);
    for (use *at = block->uses, *next; at; at = next) {
        next = at->next;
        enqueue(&rooms[device], at);
    }
    torch_pending_counts[device] += count;
    pthread_mutex_unlock(&rooms[device].lock);
}

/* Inside a scope. The uses that a capture left without an event all get one at once. */
static bool mark_queue(use *head) {
    if (head->event) return true;
    for (use *at = head; at && mark(at);) at = at->next;
    return head->event;
}

static bool is_done(use *self, bool may_wait) {
    if (!mark_queue(self)) return false;
    return (may_wait ? cumr_driver.event_synchronize(self->event)
                     : cumr_driver.event_query(self->event)) == CUDA_SUCCESS;
}

/* Moves to *taken the oldest uses of the queue at *link that are done. Returns the link to the next
 * queue. */
static use **take_from(use **link, bool may_wait, use **taken) {
    use *head = *link, *last = head->last, *next_queue = head->next_queue;
    cumr_scope scope;
    if (!enter(&scope, head)) return &head->next_queue;
    while (head && is_done(head, may_wait)) {
        use *next = head->next;
        cumr_driver.event_destroy(head->event);
        head->next = *taken;
        *taken = head;
        head = next;
    }
    cumr_scope_leave(&scope, CUMR_OK);
    *link = head ? head : next_queue;
    if (!head) return link;
    head->last = last;
    head->next_queue = next_queue;
    return &head->next_queue;
}

/* It waits under the lock, so that another thread that is short of memory waits as well. */
bool torch_pending_collect(int device, bool may_wait, torch_finisher finish) {
    waiting_room *room = &rooms[device];
    use *taken = NULL;
    bool has_finished = false;
    if (may_wait) pthread_mutex_lock(&room->lock);
    else if (pthread_mutex_trylock(&room->lock) != 0) return false;
    for (use **link = &room->queues; *link;) link = take_from(link, may_wait, &taken);
    pthread_mutex_unlock(&room->lock);

    for (use *next; taken; taken = next) {
        next = taken->next;
        torch_pending_counts[device]--;
        if (atomic_fetch_sub(&taken->block->waits, 1) == 1) {
            finish(taken->block);
            has_finished = true;
        }
        free(taken);
    }
    return has_finished;
}
