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

enum { SMALL_PAGE = 4096, SIZES = CUMR_PIECE_SIZE / HUGE_PAGE };

/* Its holder calls no driver, so it may be taken under a spin lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool frees_at_wake;
static size_t pinned_limit; /* 0 for the default */
static size_t half_of_host = CUMR_NO_LIMIT;
static char directory[PATH_MAX];
static cumr_piece *idle[SIZES];
static atomic_size_t idle_bytes, claimed_bytes, untouched_bytes, bytes_of_kind[CUMR_PIECE_KINDS];

static size_t rounded(size_t size) {
    return (size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
}

static size_t most_pinned(void) {
    return pinned_limit ? pinned_limit : half_of_host;
}

/* Under the lock. */
static cumr_piece *take_idle(size_t size) {
    cumr_piece **list = &idle[size / HUGE_PAGE - 1], *piece = *list;
    if (!piece) return NULL;
    *list = piece->next;
    piece->next = NULL;
    idle_bytes -= size;
    return piece;
}

static void destroy(cumr_piece *piece) {
    if (piece->memory) munmap(piece->memory, piece->size);
    if (piece->memory && !piece->is_touched) untouched_bytes -= piece->size;
    if (piece->file) cumr_spill_release(piece->file, piece->offset, piece->size);
    if (piece->kind != CUMR_PIECE_KINDS) bytes_of_kind[piece->kind] -= piece->size;
    free(piece);
}

static void keep(cumr_piece *piece) {
    cumr_piece **list = &idle[piece->size / HUGE_PAGE - 1];
    pthread_mutex_lock(&lock);
    piece->next = *list;
    *list = piece;
    idle_bytes += piece->size;
    pthread_mutex_unlock(&lock);
}

void cumr_copies_give(cumr_piece **copy) {
    while (*copy) {
        cumr_piece *piece = *copy;
        *copy = piece->next;
        if (piece->pinned_in) keep(piece);
        else destroy(piece);
    }
}

void cumr_copies_change_claim(size_t before, size_t after) {
    claimed_bytes += after - before;
}

/* An idle piece that is too much, if that many bytes are to be pinned anew; or NULL. */
static cumr_piece *take_surplus(size_t coming, bool is_host_short) {
    cumr_piece *piece = NULL;
    pthread_mutex_lock(&lock);
    size_t pinned = bytes_of_kind[CUMR_PINNED];
    if (is_host_short || pinned + coming > most_pinned() ||
        (!coming && (frees_at_wake || pinned > claimed_bytes)))
        for (size_t size = HUGE_PAGE; size <= CUMR_PIECE_SIZE && !piece; size += HUGE_PAGE)
            piece = take_idle(size);
    pthread_mutex_unlock(&lock);
    return piece;
}

/* Unpinning may wait for the device. */
static bool unpin(const cumr_piece *piece) {
    if (cumr_driver_is_down) return true;
    if (cumr_stream_any_capturing(piece->pinned_in)) return false;
    cumr_status status =
        CUMR_IN_SCOPE(piece->pinned_in, CUMR_DRIVER(host_unregister, piece->memory));
    return status == CUMR_OK || cumr_driver_is_down;
}

static void free_surplus(size_t coming, bool is_host_short) {
    for (cumr_piece *piece; idle_bytes && (piece = take_surplus(coming, is_host_short));) {
        bool is_unpinned;
        CUMR_KEEPING_ERROR(is_unpinned = unpin(piece));
        if (!is_unpinned) {
            keep(piece);
            return;
        }
        destroy(piece);
    }
}

void cumr_copies_tidy(void) {
    free_surplus(0, false);
}

/* The pieces of several copies that have no place yet, and where they are to go. */
typedef struct {
    const cumr_copy_need *needs;
    size_t count;
    size_t fresh, bytes[CUMR_PIECE_KINDS];
    char directory[PATH_MAX];
} plan;

static cumr_status list_pieces(plan *self, const cumr_copy_need *need) {
    cumr_piece **link = need->copy;
    for (size_t left = rounded(need->size); left; left -= (*link)->size, link = &(*link)->next) {
        size_t size = cumr_min(left, CUMR_PIECE_SIZE);
        pthread_mutex_lock(&lock);
        bool is_over = bytes_of_kind[CUMR_PINNED] - idle_bytes + size > most_pinned();
        *link = is_over ? NULL : take_idle(size);
        pthread_mutex_unlock(&lock);
        if (*link) continue;
        *link = malloc(sizeof **link);
        if (!*link) return CUMR_NO_HOST_MEMORY();
        **link = (cumr_piece){.kind = CUMR_PIECE_KINDS, .size = size};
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
    cumr_piece_kind other = *self->directory ? CUMR_IN_FILE : CUMR_ORDINARY;
    available = cumr_less(available, untouched_bytes);
    if (self->fresh > available && (!*self->directory || cumr_spill_takes_memory(self->directory)))
        return refuse(self->fresh, available);
    for (size_t i = 0; i < self->count; i++)
        for (cumr_piece *piece = *self->needs[i].copy; piece; piece = piece->next) {
            if (piece->pinned_in) continue;
            bool fits = bytes_of_kind[CUMR_PINNED] + piece->size <= most_pinned() &&
                        self->bytes[CUMR_PINNED] + piece->size <= available;
            piece->kind = fits ? CUMR_PINNED : other;
            bytes_of_kind[piece->kind] += piece->size;
            self->bytes[piece->kind] += piece->size;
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
    cumr_spill *file = NULL;
    cumr_status status = in_memory ? map_memory(in_memory, &memory) : CUMR_OK;
    if (status == CUMR_OK && self->bytes[CUMR_IN_FILE])
        status = cumr_spill_open(self->directory, self->bytes[CUMR_IN_FILE], &file);
    if (status != CUMR_OK) {
        if (memory) munmap(memory, in_memory);
        untouched_bytes -= in_memory;
        return status;
    }
    for (size_t i = 0; i < self->count; i++)
        for (cumr_piece *piece = *self->needs[i].copy; piece; piece = piece->next) {
            if (piece->kind == CUMR_IN_FILE) {
                piece->file = file;
                piece->offset = offset;
                offset += piece->size;
            } else if (!piece->pinned_in) {
                piece->memory = memory;
                memory += piece->size;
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
    for (size_t i = 0; i < self->count; i++) CUMR_TRY(list_pieces(self, &self->needs[i]));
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

cumr_status cumr_copies_take_ring(cumr_piece **ring) {
    char *memory;
    pthread_mutex_lock(&lock);
    *ring = take_idle(CUMR_PIECE_SIZE);
    pthread_mutex_unlock(&lock);
    if (*ring) return CUMR_OK;
    CUMR_TRY(map_memory(CUMR_PIECE_SIZE, &memory));
    *ring = malloc(sizeof **ring);
    if (!*ring) {
        munmap(memory, CUMR_PIECE_SIZE);
        return CUMR_NO_HOST_MEMORY();
    }
    **ring = (cumr_piece){.size = CUMR_PIECE_SIZE, .memory = memory, .is_touched = true};
    bytes_of_kind[CUMR_PINNED] += CUMR_PIECE_SIZE;
    return CUMR_OK;
}

void cumr_piece_touch(cumr_piece *piece) {
    volatile char *memory = piece->memory;
    for (size_t offset = 0; offset < piece->size; offset += SMALL_PAGE) memory[offset] = 0;
    untouched_bytes -= piece->size;
    piece->is_touched = true;
}

cumr_status cumr_piece_pin(cumr_piece *piece, const cumr_context *context) {
    if (piece->pinned_in) return CUMR_OK;
    CUresult result =
        cumr_driver.host_register(piece->memory, piece->size, CU_MEMHOSTREGISTER_PORTABLE);
    if (result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_NOT_SUPPORTED ||
        result == CUDA_ERROR_OPERATING_SYSTEM) {
        piece->kind = CUMR_ORDINARY;
        bytes_of_kind[CUMR_PINNED] -= piece->size;
        bytes_of_kind[CUMR_ORDINARY] += piece->size;
        return CUMR_OK;
    }
    CUMR_TRY(cumr_driver_check(result, cumr_driver_name_host_register));
    piece->pinned_in = context;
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
    if (own.directory) CUMR_TRY(cumr_spill_try(path));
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
