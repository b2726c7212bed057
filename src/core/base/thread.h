/* What cumr keeps for each thread, and the live counts that are sharded by it. */
#pragma once

#include "core/base/lock.h"
#include "core/base/status.h"

#include <stdlib.h>

enum {
    CUMR_LIVE_KINDS = CUMR_LIVE_IPC_DESCRIPTORS + 1,
    CUMR_THREAD_SLOTS = 256,
    CUMR_SHARED_SLOT = 0
};

typedef uint16_t cumr_tag_id;

typedef struct {
    uint64_t serial; /* never reused; 0 until the thread's first call */
    uint16_t slot;   /* its own while it lives, or CUMR_SHARED_SLOT */
    cumr_tag_id tag;
    uint16_t injected_faults; /* it wraps: only a change matters */
    uint16_t group_refusals;  /* likewise */
    struct cumr_loan *loans;  /* the host's streams that calls on its stack were given */
    const void *script;       /* the Lua state whose code made the call in progress */
    struct cumr_raw_release *raw_release;    /* a loose one, whose override it is in */
    struct cumr_postponed_report *postponed; /* oldest first */
    uint16_t parked_nesting; /* callbacks on its stack that wait for an unlocked host function */
    uint16_t routed_depth;   /* the adaptors behind routers that its request has gone into */
    uint8_t scripts_locked;  /* the policies whose locks it has */
    bool postpones_reports;
    bool works_in_background;
} cumr_thread;

/* Initial-exec makes it quick to reach. It also puts every thread-local of the library into the
 * 1.6 KiB that glibc has for all libraries loaded by dlopen, so anything large goes on the heap. */
CUMR_INTERNAL _Thread_local cumr_thread cumr_thread_state
    __attribute__((tls_model("initial-exec")));

CUMR_INTERNAL void cumr_thread_start(void);

static inline cumr_thread *cumr_this_thread(void) {
    if (CUMR_UNLIKELY(!cumr_thread_state.serial)) cumr_thread_start();
    return &cumr_thread_state;
}

typedef enum { CUMR_SPARE_BLOCK, CUMR_SPARE_BUFFER, CUMR_SPARE_KINDS } cumr_spare_kind;

/* The last time that a thread's group had no room. It only guides the wait, so threads that have
 * the shared slot may mix theirs up. */
typedef struct {
    atomic_int device;
    atomic_size_t total;                   /* that the process would have held of it */
    _Atomic int64_t silent_at, silent_for; /* the last ask that timed out, and its streak's sum */
    _Atomic int64_t deadline, gave_up_at;
    atomic_size_t gave_up_size;
} cumr_group_shortage;

typedef struct {
    alignas(CUMR_APART) atomic_long counts[CUMR_LIVE_KINDS];
    atomic_bool taken;
    void *spares[CUMR_SPARE_KINDS];
    cumr_group_shortage shortage;
} cumr_live_slot;

extern __attribute__((visibility("hidden"))) cumr_live_slot cumr_live_slots[CUMR_THREAD_SLOTS];

static inline cumr_group_shortage *cumr_thread_shortage(void) {
    return &cumr_live_slots[cumr_this_thread()->slot].shortage;
}

static inline void cumr_thread_note_group_refusal(int device, size_t total) {
    cumr_thread_state.group_refusals++;
    cumr_thread_shortage()->device = device;
    cumr_thread_shortage()->total = total;
}

static inline void cumr_live_add(cumr_live_kind kind, long change) {
    unsigned slot = cumr_this_thread()->slot;
    atomic_long *count = &cumr_live_slots[slot].counts[kind];
    if (CUMR_UNLIKELY(slot == CUMR_SHARED_SLOT))
        atomic_fetch_add_explicit(count, change, memory_order_relaxed);
    else
        atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + change,
                              memory_order_relaxed);
}

/* Each thread keeps the last record of each kind that it freed, which saves most pairs their calls
 * to malloc. Not under AddressSanitizer, which should see every record end. */
static inline void **cumr_spare(cumr_spare_kind kind) {
    unsigned slot = cumr_thread_state.slot;
#ifdef __SANITIZE_ADDRESS__
    slot = CUMR_SHARED_SLOT;
#endif
    return slot == CUMR_SHARED_SLOT ? NULL : &cumr_live_slots[slot].spares[kind];
}

static inline void *cumr_spare_take(cumr_spare_kind kind, size_t size) {
    void **spare = cumr_spare(kind);
    if (!spare || !*spare) return malloc(size);
    void *record = *spare;
    *spare = NULL;
    return record;
}

static inline void cumr_spare_give(cumr_spare_kind kind, void *record) {
    void **spare = cumr_spare(kind);
    if (spare && !*spare) *spare = record;
    else free(record);
}

/* Set in a child forked after cumr was in use. Its locks may be held by threads that are gone, and
 * the driver's state is the parent's, so releases do nothing there and all else is refused. */
CUMR_INTERNAL bool cumr_is_forked;
void cumr_watch_for_fork(void);

#define CUMR_REFUSE_IF_FORKED()                                                                    \
    do {                                                                                           \
        if (CUMR_UNLIKELY(cumr_is_forked))                                                         \
            return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,                                             \
                             "cumr cannot be used in a child forked after its first use");         \
    } while (0)
