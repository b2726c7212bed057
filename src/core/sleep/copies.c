#include "core/sleep/copies.h"

#include "core/base/values.h"
#include "core/sleep/host_room.h"
#include "core/stream/captures.h"

#include <cumr/sleep.h>

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#define HUGE_PAGE ((size_t)2 << 20)

enum { SMALL_PAGE = 4096, SIZES = CUMR_PARCEL_SIZE / HUGE_PAGE };

/* Its holder calls no driver, so it may be taken under a spin lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool frees_at_wake;
static size_t pinned_limit; /* 0 for the default */
static size_t half_of_host = CUMR_NO_LIMIT;
static char directory[PATH_MAX];
static cumr_parcel *idle[SIZES];
static atomic_size_t idle_bytes, claimed_bytes, untouched_bytes, bytes_of_kind[CUMR_PARCEL_KINDS];

static size_t rounded(size_t size) {
    return (size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
}

static size_t most_pinned(void) {
    return pinned_limit ? pinned_limit : half_of_host;
}

/* Under the lock. */
static cumr_parcel *take_idle(size_t size) {
    cumr_parcel **list = &idle[size / HUGE_PAGE - 1], *parcel = *list;
    if (!parcel) return NULL;
    *list = parcel->next;
    parcel->next = NULL;
    idle_bytes -= size;
    return parcel;
}

static void destroy(cumr_parcel *parcel) {
    if (parcel->memory) munmap(parcel->memory, parcel->size);
    if (parcel->memory && !parcel->is_touched) untouched_bytes -= parcel->size;
    if (parcel->file) cumr_copy_file_release(parcel->file, parcel->offset, parcel->size);
    if (parcel->kind != CUMR_PARCEL_KINDS) bytes_of_kind[parcel->kind] -= parcel->size;
    free(parcel);
}

static void keep(cumr_parcel *parcel) {
    cumr_parcel **list = &idle[parcel->size / HUGE_PAGE - 1];
    pthread_mutex_lock(&lock);
    parcel->next = *list;
    *list = parcel;
    idle_bytes += parcel->size;
    pthread_mutex_unlock(&lock);
}

void cumr_copies_give(cumr_parcel **copy) {
    while (*copy) {
        cumr_parcel *parcel = *copy;
        *copy = parcel->next;
        if (parcel->pinned_in) keep(parcel);
        else destroy(parcel);
    }
}

void cumr_copies_change_claim(size_t before, size_t after) {
    claimed_bytes += after - before;
}

/* An idle parcel that is too much, if that many bytes are to be pinned anew; or NULL. */
static cumr_parcel *take_surplus(size_t coming, bool is_host_short) {
    cumr_parcel *parcel = NULL;
    pthread_mutex_lock(&lock);
    size_t pinned = bytes_of_kind[CUMR_PINNED];
    if (is_host_short || pinned + coming > most_pinned() ||
        (!coming && (frees_at_wake || pinned > claimed_bytes)))
        for (size_t size = HUGE_PAGE; size <= CUMR_PARCEL_SIZE && !parcel; size += HUGE_PAGE)
            parcel = take_idle(size);
    pthread_mutex_unlock(&lock);
    return parcel;
}

/* Unpinning may wait for the device. */
static bool unpin(const cumr_parcel *parcel) {
    if (cumr_driver_is_down) return true;
    if (cumr_stream_any_capturing(parcel->pinned_in)) return false;
    cumr_status status =
        CUMR_IN_SCOPE(parcel->pinned_in, CUMR_DRIVER(host_unregister, parcel->memory));
    return status == CUMR_OK || cumr_driver_is_down;
}

static void free_surplus(size_t coming, bool is_host_short) {
    for (cumr_parcel *parcel; idle_bytes && (parcel = take_surplus(coming, is_host_short));) {
        bool is_unpinned;
        CUMR_KEEPING_ERROR(is_unpinned = unpin(parcel));
        if (!is_unpinned) {
            keep(parcel);
            return;
        }
        destroy(parcel);
    }
}

void cumr_copies_tidy(void) {
    free_surplus(0, false);
}

/* The parcels of several copies that have no place yet, and where they are to go. */
typedef struct {
    const cumr_copy_need *needs;
    size_t count;
    size_t fresh, bytes[CUMR_PARCEL_KINDS];
    char directory[PATH_MAX];
} plan;

static cumr_status list_parcels(plan *self, const cumr_copy_need *need) {
    cumr_parcel **link = need->copy;
    for (size_t left = rounded(need->size); left; left -= (*link)->size, link = &(*link)->next) {
        size_t size = cumr_min(left, CUMR_PARCEL_SIZE);
        pthread_mutex_lock(&lock);
        bool is_over = bytes_of_kind[CUMR_PINNED] - idle_bytes + size > most_pinned();
        *link = is_over ? NULL : take_idle(size);
        pthread_mutex_unlock(&lock);
        if (*link) continue;
        *link = malloc(sizeof **link);
        if (!*link) return CUMR_NO_HOST_MEMORY();
        **link = (cumr_parcel){.kind = CUMR_PARCEL_KINDS, .size = size};
        self->fresh += size;
    }
    return CUMR_OK;
}

static cumr_status refuse(size_t needed, size_t available) {
    return CUMR_FAIL(CUMR_ERROR_OUT_OF_MEMORY,
                     "out of memory: the copy needs %s more of the host's memory, and %s is "
                     "available; a directory for host copies would take it",
                     cumr_format_size(needed).text, cumr_format_size(available).text);
}

/* Under the lock, so that two sleeps do not count on the same room. */
static cumr_status choose_kinds(plan *self, size_t available) {
    cumr_parcel_kind other = *self->directory ? CUMR_IN_FILE : CUMR_ORDINARY;
    available = cumr_less(available, untouched_bytes);
    if (self->fresh > available &&
        (!*self->directory || cumr_copy_file_takes_memory(self->directory)))
        return refuse(self->fresh, available);
    for (size_t i = 0; i < self->count; i++)
        for (cumr_parcel *parcel = *self->needs[i].copy; parcel; parcel = parcel->next) {
            if (parcel->pinned_in) continue;
            bool fits = bytes_of_kind[CUMR_PINNED] + parcel->size <= most_pinned() &&
                        self->bytes[CUMR_PINNED] + parcel->size <= available;
            parcel->kind = fits ? CUMR_PINNED : other;
            bytes_of_kind[parcel->kind] += parcel->size;
            self->bytes[parcel->kind] += parcel->size;
        }
    untouched_bytes += self->bytes[CUMR_PINNED] + self->bytes[CUMR_ORDINARY];
    return CUMR_OK;
}

/* Huge pages are several times quicker to touch and to pin. */
static cumr_status map_memory(size_t size, char **memory) {
    char *start =
        mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return CUMR_FAIL(CUMR_ERROR_OUT_OF_MEMORY,
                         "out of memory: cannot map %s of the host's memory for the copy: %s",
                         cumr_format_size(size).text, strerror(errno));
    size_t before = -(uintptr_t)start % HUGE_PAGE;
    *memory = start + before;
    if (before) munmap(start, before);
    munmap(*memory + size, HUGE_PAGE - before);
    madvise(*memory, size, MADV_HUGEPAGE);
    madvise(*memory, size, MADV_DONTFORK);
    madvise(*memory, size, MADV_DONTDUMP);
    return CUMR_OK;
}

static cumr_status place(const plan *self) {
    size_t in_memory = self->bytes[CUMR_PINNED] + self->bytes[CUMR_ORDINARY], offset = 0;
    char *memory = NULL;
    cumr_copy_file *file = NULL;
    cumr_status status = in_memory ? map_memory(in_memory, &memory) : CUMR_OK;
    if (status == CUMR_OK && self->bytes[CUMR_IN_FILE])
        status = cumr_copy_file_open(self->directory, self->bytes[CUMR_IN_FILE], &file);
    if (status != CUMR_OK) {
        if (memory) munmap(memory, in_memory);
        untouched_bytes -= in_memory;
        return status;
    }
    for (size_t i = 0; i < self->count; i++)
        for (cumr_parcel *parcel = *self->needs[i].copy; parcel; parcel = parcel->next) {
            if (parcel->kind == CUMR_IN_FILE) {
                parcel->file = file;
                parcel->offset = offset;
                offset += parcel->size;
            } else if (!parcel->pinned_in) {
                parcel->memory = memory;
                memory += parcel->size;
            }
        }
    return CUMR_OK;
}

static cumr_status take(plan *self) {
    cumr_host_room room = cumr_host_room_read();
    pthread_mutex_lock(&lock);
    half_of_host = room.total / 2;
    memcpy(self->directory, directory, sizeof directory);
    pthread_mutex_unlock(&lock);
    for (size_t i = 0; i < self->count; i++) CUMR_TRY(list_parcels(self, &self->needs[i]));
    if (!self->fresh) return CUMR_OK;
    bool is_host_short = self->fresh > room.available;
    free_surplus(self->fresh, is_host_short);
    if (is_host_short) room = cumr_host_room_read();
    pthread_mutex_lock(&lock);
    cumr_status status = choose_kinds(self, room.available);
    pthread_mutex_unlock(&lock);
    return status == CUMR_OK ? place(self) : status;
}

cumr_status cumr_copies_take(const cumr_copy_need *needs, size_t count) {
    cumr_status status = count ? take(&(plan){.needs = needs, .count = count}) : CUMR_OK;
    for (size_t i = 0; i < count && status != CUMR_OK; i++) cumr_copies_give(needs[i].copy);
    return status;
}

cumr_status cumr_copies_take_ring(cumr_parcel **ring) {
    char *memory;
    pthread_mutex_lock(&lock);
    *ring = take_idle(CUMR_PARCEL_SIZE);
    pthread_mutex_unlock(&lock);
    if (*ring) return CUMR_OK;
    CUMR_TRY(map_memory(CUMR_PARCEL_SIZE, &memory));
    *ring = malloc(sizeof **ring);
    if (!*ring) {
        munmap(memory, CUMR_PARCEL_SIZE);
        return CUMR_NO_HOST_MEMORY();
    }
    **ring = (cumr_parcel){.size = CUMR_PARCEL_SIZE, .memory = memory, .is_touched = true};
    bytes_of_kind[CUMR_PINNED] += CUMR_PARCEL_SIZE;
    return CUMR_OK;
}

void cumr_parcel_touch(cumr_parcel *parcel) {
    volatile char *memory = parcel->memory;
    for (size_t offset = 0; offset < parcel->size; offset += SMALL_PAGE) memory[offset] = 0;
    untouched_bytes -= parcel->size;
    parcel->is_touched = true;
}

cumr_status cumr_parcel_pin(cumr_parcel *parcel, const cumr_context *context) {
    if (parcel->pinned_in) return CUMR_OK;
    CUresult result =
        cumr_driver.host_register(parcel->memory, parcel->size, CU_MEMHOSTREGISTER_PORTABLE);
    if (result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_NOT_SUPPORTED ||
        result == CUDA_ERROR_OPERATING_SYSTEM) {
        parcel->kind = CUMR_ORDINARY;
        bytes_of_kind[CUMR_PINNED] -= parcel->size;
        bytes_of_kind[CUMR_ORDINARY] += parcel->size;
        return CUMR_OK;
    }
    CUMR_TRY(cumr_driver_check(result, cumr_driver_name_host_register));
    parcel->pinned_in = context;
    return CUMR_OK;
}

/* The folder is stored as an absolute path, since the program may change its own. */
cumr_status cumr_host_copies_configure(const cumr_host_copies_options *options) {
    CUMR_REFUSE_IF_FORKED();
    cumr_host_copies_options own;
    char path[PATH_MAX] = "";
    CUMR_TRY(cumr_read_struct("options", options, &own, sizeof own));
    if (own.directory && !realpath(own.directory, path))
        return CUMR_FAIL(CUMR_ERROR_IO, "cannot keep sleeping memory in '%.512s': %s",
                         own.directory, strerror(errno));
    if (own.directory) CUMR_TRY(cumr_copy_file_try(path));
    cumr_watch_for_fork();
    pthread_mutex_lock(&lock);
    frees_at_wake = own.free_at_wake;
    pinned_limit = own.pinned_limit;
    memcpy(directory, path, sizeof directory);
    pthread_mutex_unlock(&lock);
    cumr_copies_tidy();
    return CUMR_OK;
}

cumr_status cumr_host_copies_get_usage(cumr_host_copies_usage *usage) {
    CUMR_REQUIRE(usage);
    cumr_host_copies_usage own = {0, bytes_of_kind[CUMR_PINNED], bytes_of_kind[CUMR_ORDINARY],
                                  bytes_of_kind[CUMR_IN_FILE]};
    return cumr_write_struct("usage", &own, sizeof own, usage);
}
