#include "core/sleep/lane.h"

#include "core/base/background.h"
#include "core/base/lock.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define SLOT_SIZE (CUMR_PIECE_SIZE / CUMR_RING_SLOTS)

enum { PIECES_FOR_A_TOUCHER = 4, NAP_NANOSECONDS = 50 * 1000 };

typedef struct cumr_ring_slot slot;

cumr_status cumr_lane_open(cumr_lane *self) {
    CUstream stream;
    CUMR_TRY(CUMR_DRIVER(stream_create, &stream, CU_STREAM_NON_BLOCKING));
    self->stream = stream;
    return CUMR_OK;
}

static bool touch_next(cumr_lane *self) {
    size_t index = self->next_fresh++;
    if (index < self->fresh_count) cumr_piece_touch(self->fresh[index]);
    return index < self->fresh_count;
}

static void *touch_all(void *self) {
    while (touch_next(self)) {
    }
    return NULL;
}

static void await_touch(cumr_lane *self, const cumr_piece *piece) {
    while (piece->memory && !piece->is_touched)
        if (self->toucher_count || !touch_next(self)) cumr_sleep(NAP_NANOSECONDS);
}

/* With no list, it only counts. */
static void list_fresh(cumr_lane *self, const cumr_copy_need *needs, size_t count) {
    self->fresh_count = 0;
    for (int kind = CUMR_ORDINARY; kind >= CUMR_PINNED; kind--)
        for (size_t i = 0; i < count; i++)
            for (cumr_piece *piece = *needs[i].copy; piece; piece = piece->next) {
                if ((int)piece->kind != kind || piece->is_touched) continue;
                if (self->fresh) self->fresh[self->fresh_count] = piece;
                self->fresh_count++;
            }
}

/* One processor is left to the thread that pins. */
cumr_status cumr_lane_prepare(cumr_lane *self, const cumr_copy_need *needs, size_t count) {
    cpu_set_t processors;
    list_fresh(self, needs, count);
    if (!self->fresh_count) return CUMR_OK;
    self->fresh = calloc(self->fresh_count, sizeof(cumr_piece *));
    if (!self->fresh) return CUMR_NO_HOST_MEMORY();
    list_fresh(self, needs, count);
    size_t wanted = cumr_min(self->fresh_count / PIECES_FOR_A_TOUCHER, CUMR_MOST_TOUCHERS);
    if (sched_getaffinity(0, sizeof processors, &processors) == 0)
        wanted = cumr_min(wanted, (size_t)CPU_COUNT(&processors) - 1);
    while (self->toucher_count < wanted &&
           cumr_create_thread(&self->touchers[self->toucher_count], touch_all, self) == 0)
        self->toucher_count++;
    return CUMR_OK;
}

static char *memory_of(const cumr_lane *self, const slot *own) {
    return self->ring->memory + (size_t)(own - self->slots) * SLOT_SIZE;
}

/* Waits until a slot's last copy is done, and passes on what that has brought. */
static cumr_status settle(cumr_lane *self, slot *own) {
    cumr_piece *piece = own->bound_for;
    if (own->copied) CUMR_TRY(CUMR_DRIVER(event_synchronize, own->copied));
    own->bound_for = NULL;
    if (!piece) return CUMR_OK;
    if (piece->file)
        return cumr_spill_write(piece->file, piece->offset + own->offset, memory_of(self, own),
                                own->size);
    await_touch(self, piece);
    memcpy(piece->memory + own->offset, memory_of(self, own), own->size);
    return CUMR_OK;
}

static cumr_status take_slot(cumr_lane *self, slot **own) {
    CUevent event;
    *own = &self->slots[self->turn++ % CUMR_RING_SLOTS];
    if (!self->ring) {
        CUMR_TRY(cumr_copies_take_ring(&self->ring));
        CUMR_TRY(cumr_piece_pin(self->ring, self->context));
    }
    if ((*own)->copied) return settle(self, *own);
    CUMR_TRY(CUMR_DRIVER(event_create, &event, CU_EVENT_DISABLE_TIMING));
    (*own)->copied = event;
    return CUMR_OK;
}

static cumr_status stage(cumr_lane *self, CUdeviceptr start, size_t size, cumr_piece *piece,
                         bool is_saving) {
    for (size_t offset = 0; offset < size; offset += SLOT_SIZE) {
        size_t part = cumr_min(size - offset, SLOT_SIZE);
        slot *own;
        CUMR_TRY(take_slot(self, &own));
        char *staged = memory_of(self, own);
        if (is_saving) *own = (slot){own->copied, piece, offset, part};
        else if (piece->memory) memcpy(staged, piece->memory + offset, part);
        else CUMR_TRY(cumr_spill_read(piece->file, piece->offset + offset, staged, part));
        CUMR_TRY(CUMR_DRIVER(copy, is_saving ? (uintptr_t)staged : start + offset,
                             is_saving ? start + offset : (uintptr_t)staged, part, self->stream));
        CUMR_TRY(CUMR_DRIVER(event_record, own->copied, self->stream));
    }
    return CUMR_OK;
}

cumr_status cumr_lane_save_staged(cumr_lane *self, CUdeviceptr start, size_t size,
                                  cumr_piece *copy) {
    for (size_t done = 0; copy; done += copy->size, copy = copy->next)
        if (copy->kind != CUMR_PINNED)
            CUMR_TRY(stage(self, start + done, cumr_min(copy->size, size - done), copy, true));
    return CUMR_OK;
}

/* One sleep stages all its pieces to one file, or none. */
cumr_status cumr_lane_flush(cumr_lane *self) {
    cumr_spill *file = NULL;
    for (slot *own = self->slots; own < self->slots + CUMR_RING_SLOTS; own++) {
        if (own->bound_for) file = own->bound_for->file;
        CUMR_TRY(settle(self, own));
    }
    return file ? cumr_spill_flush(file) : CUMR_OK;
}

cumr_status cumr_lane_save_pinned(cumr_lane *self, CUdeviceptr start, size_t size,
                                  cumr_piece *copy) {
    for (size_t done = 0; copy; done += copy->size, copy = copy->next) {
        if (copy->kind != CUMR_PINNED) continue;
        await_touch(self, copy);
        CUMR_TRY(cumr_piece_pin(copy, self->context));
        CUMR_TRY(CUMR_DRIVER(copy, (uintptr_t)copy->memory, start + done,
                             cumr_min(copy->size, size - done), self->stream));
    }
    return CUMR_OK;
}

cumr_status cumr_lane_load(cumr_lane *self, CUdeviceptr start, size_t size, cumr_piece *copy) {
    for (size_t done = 0; copy; done += copy->size, copy = copy->next) {
        size_t part = cumr_min(copy->size, size - done);
        CUMR_TRY(copy->pinned_in
                     ? CUMR_DRIVER(copy, start + done, (uintptr_t)copy->memory, part, self->stream)
                     : stage(self, start + done, part, copy, false));
    }
    return CUMR_OK;
}

cumr_status cumr_lane_close(cumr_lane *self, cumr_status status) {
    cumr_saved_error first;
    cumr_error_save(&first, status);
    self->next_fresh = self->fresh_count;
    while (self->toucher_count) pthread_join(self->touchers[--self->toucher_count], NULL);
    free(self->fresh);
    if (self->stream) {
        status = CUMR_DRIVER(stream_synchronize, self->stream);
        if (first.status == CUMR_OK) cumr_error_save(&first, status);
        cumr_driver_destroyed(CUMR_DRIVER(stream_destroy, self->stream), "a stream");
    }
    for (size_t i = 0; i < CUMR_RING_SLOTS && self->slots[i].copied; i++)
        cumr_driver_destroyed(CUMR_DRIVER(event_destroy, self->slots[i].copied), "an event");
    cumr_copies_give(&self->ring);
    return cumr_error_restore(&first);
}
