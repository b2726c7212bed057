/* Making, opening and checking a state file. */
#include "core/group/roster_file.h"

#include "core/base/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* A budget's word has 47 bits of value, a flag, and 16 bits of checksum. */
#define NO_BUDGET ((UINT64_C(1) << 47) - 1)
#define UNSET (NO_BUDGET - 1)
#define IS_SHARE (UINT64_C(1) << 47)
#define VALUE_AND_FLAG (IS_SHARE | NO_BUDGET)
#define WHOLE_DEVICE 1e9

static cumr_budget_word seal(uint64_t value) {
    return value | (~(value * 0x9E3779B97F4A7C15U) & ~VALUE_AND_FLAG);
}

bool roster_budget_is_sound(cumr_budget_word word) {
    return word == seal(word & VALUE_AND_FLAG);
}

cumr_budget_word cumr_budget_of_size(size_t bytes) {
    return seal(bytes < UNSET ? bytes : NO_BUDGET);
}

cumr_budget_word cumr_budget_unset(void) {
    return seal(UNSET);
}

cumr_budget_word cumr_budget_of_share(double share) {
    return seal(IS_SHARE | (uint64_t)(share * WHOLE_DEVICE + 0.5));
}

double cumr_budget_share(cumr_budget_word word) {
    return word & IS_SHARE ? (double)(word & NO_BUDGET) / WHOLE_DEVICE : 0;
}

size_t cumr_budget_in_bytes(cumr_budget_word word, size_t total) {
    if (word & IS_SHARE) return (size_t)((double)total * cumr_budget_share(word));
    return (word & NO_BUDGET) >= UNSET ? CUMR_NO_LIMIT : word & NO_BUDGET;
}

static cumr_path path_of(const cumr_roster *self) {
    return cumr_folder_path(self->name, CUMR_GROUP_SUFFIX);
}

static cumr_status fail(const cumr_roster *self, const char *verb, int cause) {
    return CUMR_FAIL(CUMR_ERROR_IO, "cannot %s %s, the state of group %s: %s", verb,
                     path_of(self).text, self->name, strerror(cause));
}

static cumr_status damaged(const cumr_roster *self) {
    return CUMR_FAIL(CUMR_ERROR_IO,
                     "%s, the state of group %s, is damaged; remove it and set the budget again",
                     path_of(self).text, self->name);
}

typedef struct {
    char magic[sizeof ROSTER_MAGIC];
    uint32_t version;
    uint64_t budget;
    int64_t remade_at;
} heading;

_Static_assert(offsetof(heading, remade_at) == offsetof(struct cumr_roster_file, remade_at),
               "as there");

uint64_t roster_hash(const char *text) {
    uint64_t hash = 0xCBF29CE484222325U;
    for (; *text; text++) hash = (hash ^ (unsigned char)*text) * 0x100000001B3U;
    return hash ? hash : 1;
}

struct flock roster_byte_in_folder(const char *name, short type) {
    return (struct flock){.l_type = type, .l_start = (off_t)(roster_hash(name) >> 2), .l_len = 1};
}

static bool has_members(const cumr_roster *self) {
    struct flock byte = roster_byte_in_folder(self->name, F_WRLCK);
    return fcntl(self->folder_fd, F_OFD_GETLK, &byte) == 0 && byte.l_type != F_UNLCK;
}

void cumr_roster_remove_if_empty(cumr_roster *self) {
    for (int slot = 0; slot < CUMR_MOST_MEMBERS; slot++)
        if (self->file->slots[slot].owner) return;
    if (!has_members(self)) unlink(path_of(self).text);
}

/* Its blocks are taken now, since a full disk would show as a crash in a mapping. */
static cumr_status make(cumr_roster *self) {
    const heading start = {ROSTER_MAGIC, ROSTER_VERSION, cumr_budget_unset(),
                           has_members(self) ? cumr_now() : 0};
    struct sockaddr_un draft = cumr_folder_address(cumr_new_id(), CUMR_UNFINISHED_SUFFIX);
    int fd = open(draft.sun_path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0) return fail(self, "make", errno);
    int cause = posix_fallocate(fd, 0, sizeof *self->file);
    if (!cause && pwrite(fd, &start, sizeof start, 0) != sizeof start) cause = errno;
    if (!cause && link(draft.sun_path, path_of(self).text) != 0) cause = errno;
    unlink(draft.sun_path);
    close(fd);
    return cause && cause != EEXIST ? fail(self, "make", cause) : CUMR_OK;
}

static cumr_status check_heading(const cumr_roster *self, const heading *start, off_t size) {
    if (memcmp(start->magic, ROSTER_MAGIC, sizeof start->magic) != 0) return damaged(self);
    if (start->version != ROSTER_VERSION)
        return CUMR_FAIL(
            CUMR_ERROR_NOT_SUPPORTED,
            "%s, the state of group %s, has version %u, and this cumr has version %d; "
            "use one cumr for the group, or remove the file once its members have ended",
            path_of(self).text, self->name, start->version, ROSTER_VERSION);
    return size == sizeof *self->file ? CUMR_OK : damaged(self);
}

cumr_status cumr_roster_check(const cumr_roster *self, bool *is_removed) {
    struct stat found;
    heading start = {0};
    *is_removed = false;
    if (fstat(self->fd, &found) != 0) return fail(self, "read", errno);
    *is_removed = !found.st_nlink;
    if (*is_removed) return CUMR_OK;
    if (found.st_size == sizeof *self->file) memcpy(&start, self->file, offsetof(heading, budget));
    else if (pread(self->fd, &start, sizeof start, 0) < 0) return fail(self, "read", errno);
    CUMR_TRY(check_heading(self, &start, found.st_size));
    bool is_sound = roster_budget_is_sound(self->file->budget);
    for (int i = 0; i < CUMR_GROUP_DEVICES && self->file->devices[i].key; i++) {
        cumr_budget_word own = self->file->devices[i].budget;
        is_sound &= !own || roster_budget_is_sound(own);
    }
    return is_sound ? CUMR_OK : damaged(self);
}

/* A child must not inherit the mapping, which would keep its parent's record lock. */
static cumr_status map(cumr_roster *self) {
    void *file = mmap(NULL, sizeof *self->file, PROT_READ | PROT_WRITE, MAP_SHARED, self->fd, 0);
    if (file == MAP_FAILED) return fail(self, "map", errno);
    madvise(file, sizeof *self->file, MADV_DONTFORK);
    self->file = file;
    return CUMR_OK;
}

static cumr_status open_file(cumr_roster *self, bool may_make) {
    const int flags = O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    bool is_removed;
    CUMR_TRY(cumr_folder_prepare());
    self->folder_fd = open(cumr_folder(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    self->fd = open(path_of(self).text, flags);
    if (self->fd < 0 && errno == ENOENT) {
        if (!may_make)
            return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "there is no group %s", self->name);
        CUMR_TRY(make(self));
        self->fd = open(path_of(self).text, flags);
    }
    if (self->fd < 0) return fail(self, "open", errno);
    CUMR_TRY(map(self));
    CUMR_TRY(cumr_roster_check(self, &is_removed));
    return is_removed ? fail(self, "open", ENOENT) : CUMR_OK;
}

cumr_status cumr_roster_open(cumr_roster *self, const char *name, bool may_make) {
    *self = (cumr_roster)CUMR_CLOSED_ROSTER;
    snprintf(self->name, sizeof self->name, "%s", name);
    cumr_status status = open_file(self, may_make);
    if (status != CUMR_OK) cumr_roster_close(self);
    return status;
}

void cumr_roster_close(cumr_roster *self) {
    if (self->file) munmap(self->file, sizeof *self->file);
    if (self->fd >= 0) close(self->fd);
    if (self->folder_fd >= 0) close(self->folder_fd);
    *self = (cumr_roster)CUMR_CLOSED_ROSTER;
}
