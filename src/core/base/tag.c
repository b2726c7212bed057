/* The names of tags. Entries are never unlinked, so a reader needs no lock. */
#include "core/base/tag.h"

#include "core/base/status.h"

#include <cumr/tag.h>

#include <pthread.h>
#include <string.h>

enum { BUCKETS = 4096 };

typedef struct entry {
    struct entry *next;
    cumr_tag_id id, parent;
    char name[];
} entry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(entry *) buckets[BUCKETS];
static entry *entries[UINT16_MAX + 1];
static _Atomic cumr_tag_id last_id;

static _Atomic(entry *) *bucket_of(const char *name, size_t length) {
    uint32_t hash = 2166136261U; /* FNV-1a */
    for (size_t i = 0; i < length; i++) hash = (hash ^ (unsigned char)name[i]) * 16777619U;
    return &buckets[hash % BUCKETS];
}

static cumr_tag_id find(const char *name, size_t length) {
    const entry *at = *bucket_of(name, length);
    while (at && (strncmp(at->name, name, length) != 0 || at->name[length])) at = at->next;
    return at ? at->id : CUMR_NO_TAG;
}

static cumr_status check(const char *name, size_t length) {
    const char *cause = NULL;
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)name[i] < ' ' || name[i] == '\x7f')
            return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "a tag cannot have control characters");
    if (length > CUMR_LONGEST_TAG) cause = "is longer than 255 bytes";
    else if (name[0] == '/' || name[length - 1] == '/' || strstr(name, "//"))
        cause = "has an empty part; write it as \"tenant/model\"";
    return cause ? CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the tag \"%.64s\" %s", name, cause)
                 : CUMR_OK;
}

/* Under the lock. *tag is the parent before, and the new one after. */
static cumr_status add(const char *name, size_t length, cumr_tag_id *tag) {
    if (last_id == UINT16_MAX)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "no room for the tag \"%.64s\": a process can have %d, so tag tenants or "
                         "phases and not single requests",
                         name, UINT16_MAX);
    entry *self = calloc(1, sizeof *self + length + 1);
    if (!self) return CUMR_NO_HOST_MEMORY();
    _Atomic(entry *) *bucket = bucket_of(name, length);
    self->next = *bucket;
    self->parent = *tag;
    *tag = self->id = ++last_id;
    memcpy(self->name, name, length);
    entries[self->id] = self;
    *bucket = self;
    return CUMR_OK;
}

static cumr_status add_path(const char *name, size_t length, cumr_tag_id *tag) {
    for (size_t end = 1; end <= length; end++) {
        if (end < length && name[end] != '/') continue;
        cumr_tag_id known = find(name, end);
        if (known) *tag = known;
        else CUMR_TRY(add(name, end, tag));
    }
    return CUMR_OK;
}

cumr_status cumr_tag_check(const char *name) {
    return *name ? check(name, strlen(name)) : CUMR_OK;
}

cumr_status cumr_tag_intern(const char *name, cumr_tag_id *tag) {
    size_t length = name ? strlen(name) : 0;
    *tag = length ? find(name, length) : CUMR_NO_TAG;
    if (*tag || !length) return CUMR_OK;
    CUMR_REFUSE_IF_FORKED();
    CUMR_TRY(check(name, length));
    cumr_watch_for_fork();
    pthread_mutex_lock(&lock);
    cumr_status status = add_path(name, length, tag);
    pthread_mutex_unlock(&lock);
    return status;
}

cumr_status cumr_tag_find_nearest(const char *name, cumr_tag_id *tag, bool *is_exact) {
    size_t length = name ? strlen(name) : 0, end = length;
    *tag = CUMR_NO_TAG;
    if (length) CUMR_TRY(check(name, length));
    for (; end; end--) {
        if (end == length || name[end] == '/') *tag = find(name, end);
        if (*tag) break;
    }
    *is_exact = end == length;
    return CUMR_OK;
}

const char *cumr_tag_name(cumr_tag_id tag) {
    return tag ? entries[tag]->name : NULL;
}

cumr_tag_id cumr_tag_last(void) {
    return last_id;
}

cumr_tag_id cumr_tag_parent(cumr_tag_id tag) {
    return entries[tag]->parent;
}

bool cumr_tag_is_within(cumr_tag_id tag, cumr_tag_id ancestor) {
    while (tag && tag != ancestor) tag = cumr_tag_parent(tag);
    return tag == ancestor;
}

cumr_status cumr_tag_set(const char *tag) {
    cumr_tag_id id;
    CUMR_TRY(cumr_tag_intern(tag, &id));
    cumr_thread_state.tag = id;
    return CUMR_OK;
}

const char *cumr_tag_get(void) {
    return cumr_tag_name(cumr_thread_state.tag);
}
