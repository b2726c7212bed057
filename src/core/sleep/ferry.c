#include "core/sleep/ferry.h"

#include "core/base/background.h"
#include "core/base/lock.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define SLOT_SIZE (CUMR_PARCEL_SIZE / CUMR_RING_SLOTS)

enum { PARCELS_FOR_A_TOUCHER = 4, NAP_NANOSECONDS = 50 * 1000 };

typedef struct cumr_ring_slot slot;

cumr_status cumr_ferry_open(cumr_ferry *self) {
    CUstream stream;
    CUMR_TRY(CUMR_DRIVER(stream_create, &stream, CU_STREAM_NON_BLOCKING));
    self->stream = stream;
    return CUMR_OK;
}

static bool touch_next(cumr_ferry *self) {
    size_t index = self->next_fresh++;
    if (index < self->fresh_count) cumr_parcel_touch(self->fresh[index]);
    return index < self->fresh_count;
}

static void *touch_all(void *self) {
    while (touch_next(self)) {
    }
    return NULL;
}

static void await_touch(cumr_ferry *self, const cumr_parcel *parcel) {
    while (parcel->memory && !parcel->is_touched)
        if (self->toucher_count || !touch_next(self)) cumr_sleep(NAP_NANOSECONDS);
}

/* With no list, it only counts. */
static void list_fresh(cumr_ferry *self, const cumr_copy_need *needs, size_t count) {
    self->fresh_count = 0;
    for (int kind = CUMR_ORDINARY; kind >= CUMR_PINNED; kind--)
        for (size_t i = 0; i < count; i++)
            for (cumr_parcel *parcel = *needs[i].copy; parcel; parcel = parcel->next) {
                if ((int)parcel->kind != kind || parcel->is_touched) continue;
                if (self->fresh) self->fresh[self->fresh_count] = parcel;
                self->fresh_count++;
            }
}

/* One processor is left to the thread that pins. */
cumr_status cumr_ferry_prepare(cumr_ferry *self, const cumr_copy_need *needs, size_t count) {
    cpu_set_t processors;
    list_fresh(self, needs, count);
    if (!self->fresh_count) return CUMR_OK;
    self->fresh = calloc(self->fresh_count, sizeof(cumr_parcel *));
    if (!self->fresh) return CUMR_NO_HOST_MEMORY();
    list_fresh(self, needs, count);
    size_t wanted = cumr_min(self->fresh_count / PARCELS_FOR_A_TOUCHER, CUMR_MOST_TOUCHERS);
    if (sched_getaffinity(0, sizeof processors, &processors) == 0)
        wanted = cumr_min(wanted, (size_t)CPU_COUNT(&processors) - 1);
    while (self->toucher_count < wanted &&
           cumr_create_thread(&self->touchers[self->toucher_count], touch_all, self) == 0)
        self->toucher_count++;
    return CUMR_OK;
}

static char *memory_of(const cumr_ferry *self, const slot *own) {
    return self->ring->memory + (size_t)(own - self->slots) * SLOT_SIZE;
}

/* Waits until a slot's last copy is done, and passes on what that has brought. */
static cumr_status settle(cumr_ferry *self, slot *own) {
    cumr_parcel *parcel = own->bound_for;
    if (own->copied) CUMR_TRY(CUMR_DRIVER(event_synchronize, own->copied));
    own->bound_for = NULL;
    if (!parcel) return CUMR_OK;
    if (parcel->file)
        return cumr_copy_file_write(parcel->file, parcel->offset + own->offset,
                                    memory_of(self, own), own->size);
    await_touch(self, parcel);
    memcpy(parcel->memory + own->offset, memory_of(self, own), own->size);
    return CUMR_OK;
}

static cumr_status take_slot(cumr_ferry *self, slot **own) {
    CUevent event;
    *own = &self->slots[self->turn++ % CUMR_RING_SLOTS];
    if (!self->ring) {
        CUMR_TRY(cumr_copies_take_ring(&self->ring));
        CUMR_TRY(cumr_parcel_pin(self->ring, self->context));
    }
    if ((*own)->copied) return settle(self, *own);
    CUMR_TRY(CUMR_DRIVER(event_create, &event, CU_EVENT_DISABLE_TIMING));
    (*own)->copied = event;
    return CUMR_OK;
}

static cumr_status stage(cumr_ferry *self, CUdeviceptr start, size_t size, cumr_parcel *parcel,
                         bool is_saving) {
    for (size_t offset = 0; offset < size; offset += SLOT_SIZE) {
        size_t part = cumr_min(size - offset, SLOT_SIZE);
        slot *own;
        CUMR_TRY(take_slot(self, &own));
        char *staged = memory_of(self, own);
        if (is_saving) *own = (slot){own->copied, parcel, offset, part};
        else if (parcel->memory) memcpy(staged, parcel->memory + offset, part);
        else CUMR_TRY(cumr_copy_file_read(parcel->file, parcel->offset + offset, staged, part));
        CUMR_TRY(CUMR_DRIVER(copy, is_saving ? (uintptr_t)staged : start + offset,
                             is_saving ? start + offset : (uintptr_t)staged, part, self->stream));
        CUMR_TRY(CUMR_DRIVER(event_record, own->copied, self->stream));
    }
    return CUMR_OK;
}

cumr_status cumr_ferry_save_staged(cumr_ferry *self, CUdeviceptr start, size_t size,
                                   cumr_parcel *copy) {
    for (size_t done = 0; copy; done += copy->size, copy = copy->next)
        if (copy->kind != CUMR_PINNED)
            CUMR_TRY(stage(self, start + done, cumr_min(copy->size, size - done), copy, true));
    return CUMR_OK;
}

/* One sleep stages all its parcels to one file, or none. */
cumr_status cumr_ferry_flush(cumr_ferry *self) {
    cumr_copy_file *file = NULL;
    for (slot *own = self->slots; own < self->slots + CUMR_RING_SLOTS; own++) {
        if (own->bound_for) file = own->bound_for->file;
        CUMR_TRY(settle(self, own));
    }
    return file ? cumr_copy_file_flush(file) : CUMR_OK;
}

cumr_status cumr_ferry_save_pinned(cumr_ferry *self, CUdeviceptr start, size_t size,
                                   cumr_parcel *copy) {
    for (size_t done = 0; copy; done += copy->size, copy = copy->next) {
        if (copy->kind != CUMR_PINNED) continue;
        await_touch(self, copy);
        CUMR_TRY(cumr_parcel_pin(copy, self->context));
        CUMR_TRY(CUMR_DRIVER(copy, (uintptr_t)copy->memory, start + done,
                             cumr_min(copy->size, size - done), self->stream));
    }
    return CUMR_OK;
}

cumr_status cumr_ferry_load(cumr_ferry *self, CUdeviceptr start, size_t size, cumr_parcel *copy) {
    for (size_t done = 0; copy; done += copy->size, copy = copy->next) {
        size_t part = cumr_min(copy->size, size - done);
        CUMR_TRY(copy->pinned_in
                     ? CUMR_DRIVER(copy, start + done, (uintptr_t)copy->memory, part, self->stream)
                     : stage(self, start + done, part, copy, false));
    }
    return CUMR_OK;
}

cumr_status cumr_ferry_close(cumr_ferry *self, cumr_status status) {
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
