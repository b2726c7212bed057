/* Entries are never unlinked, so nothing here needs a lock. Two threads that meet a new stack at
 * once may each give it a number. */
#include "core/base/stacks.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BUCKETS = 8192 };

typedef struct entry {
    struct entry *next;
    cumr_stack_id id;
    size_t size;
    char bytes[]; /* the frames, and then the text */
} entry;

cumr_stack_source cumr_host_stack;
atomic_uint cumr_stack_users;

static _Atomic(entry *) buckets[BUCKETS];
static entry *entries[UINT16_MAX + 1];
static atomic_uint last_id;

static _Atomic(entry *) *bucket_of(const char *bytes, size_t size) {
    uint64_t hash = 0, word;
    for (size_t i = 0; i + sizeof word <= size; i += sizeof word) {
        memcpy(&word, bytes + i, sizeof word);
        hash = ((hash << 5 | hash >> 59) ^ word) * 0x9E3779B97F4A7C15U;
    }
    return &buckets[(hash >> 32) % BUCKETS];
}

static size_t write_frames(const char *frames, size_t count, size_t frame_size,
                           cumr_frame_writer write, char *text) {
    size_t length = 0, room = CUMR_LONGEST_STACK - CUMR_LONGEST_FRAME - sizeof CUMR_BETWEEN_FRAMES;
    for (size_t i = 0; i < count && length < room; i++) {
        char frame[CUMR_LONGEST_FRAME] = "";
        write(frames + i * frame_size, frame, sizeof frame);
        if (*frame)
            length += (size_t)snprintf(text + length, CUMR_LONGEST_STACK - length, "%s%s",
                                       length ? CUMR_BETWEEN_FRAMES : "", frame);
    }
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)text[i] < ' ') text[i] = ' ';
    text[length] = '\0';
    return length;
}

cumr_stack_id cumr_stack_intern(const void *frames, size_t count, size_t frame_size,
                                cumr_frame_writer write) {
    size_t size = count * frame_size;
    _Atomic(entry *) *bucket = bucket_of(frames, size);
    for (const entry *at = *bucket; at; at = at->next)
        if (at->size == size && memcmp(at->bytes, frames, size) == 0) return at->id;
    if (last_id >= UINT16_MAX) return CUMR_NO_STACK;
    char text[CUMR_LONGEST_STACK];
    size_t length = write_frames(frames, count, frame_size, write, text);
    entry *self = malloc(sizeof *self + size + length + 1);
    unsigned id = self ? ++last_id : 0;
    if (!id || id > UINT16_MAX) {
        free(self);
        return CUMR_NO_STACK;
    }
    *self = (entry){*bucket, (cumr_stack_id)id, size};
    memcpy(self->bytes, frames, size);
    memcpy(self->bytes + size, text, length + 1);
    entries[id] = self;
    while (!atomic_compare_exchange_weak(bucket, &self->next, self)) {
    }
    return self->id;
}

const char *cumr_stack_text(cumr_stack_id stack) {
    return stack ? entries[stack]->bytes + entries[stack]->size : NULL;
}

static bool is_plumbing(const char *file) {
    static const char *const prefixes[] = {"libcumr", "cumr.so", "liblua", "libasan", "libtsan"};
    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++)
        if (strncmp(file, prefixes[i], strlen(prefixes[i])) == 0) return true;
    return false;
}

/* A process that has C++ names also has the library that reads them. The caller frees it. */
static char *demangle(const char *name) {
    char *(*function)(const char *, char *, size_t *, int *);
    void *found =
        name && strncmp(name, "_Z", 2) == 0 ? dlsym(RTLD_DEFAULT, "__cxa_demangle") : NULL;
    memcpy(&function, &found, sizeof found);
    return found ? function(name, NULL, NULL, NULL) : NULL;
}

/* addr2line takes the address that the call was linked at. Only where the code is position
 * independent is that its offset from the start of the file. */
void cumr_write_native_frame(const void *frame, char *text, size_t size) {
    Dl_info place;
    struct link_map *object;
    const char *call = *(const char *const *)frame - 1;
    if (!dladdr1(call, &place, (void **)&object, RTLD_DL_LINKMAP) ||
        is_plumbing(basename(place.dli_fname)))
        return;
    char *plain = demangle(place.dli_sname);
    const char *name = plain ? plain : place.dli_sname;
    snprintf(text, size, "%s+0x%" PRIxPTR "%s%.200s", basename(place.dli_fname),
             (uintptr_t)call - object->l_addr, name ? " " : "", name ? name : "");
    free(plain);
}

CUMR_NOT_INLINE cumr_stack_id cumr_stack_of_caller(void) {
    void *frames[CUMR_MOST_FRAMES];
    cumr_stack_id stack = cumr_host_stack ? cumr_host_stack() : CUMR_NO_STACK;
    return stack ? stack
                 : cumr_stack_intern(frames, (size_t)backtrace(frames, CUMR_MOST_FRAMES),
                                     sizeof *frames, cumr_write_native_frame);
}
