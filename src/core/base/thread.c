#include "core/base/thread.h"

#include <pthread.h>

_Thread_local cumr_thread cumr_thread_state __attribute__((tls_model("initial-exec")));
cumr_live_slot cumr_live_slots[CUMR_THREAD_SLOTS];
bool cumr_is_forked;

static pthread_key_t thread_end;
static bool has_thread_end;

/* The counts stay in the slot for its next thread. Later destructors may still call cumr. */
static void give_up_slot(void *slot) {
    cumr_thread_state.slot = CUMR_SHARED_SLOT;
    atomic_store(&((cumr_live_slot *)slot)->taken, false);
}

static void note_fork(void) {
    cumr_is_forked = true;
}

static void register_fork_handler(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

void cumr_watch_for_fork(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handler);
}

static void create_key(void) {
    has_thread_end = pthread_key_create(&thread_end, give_up_slot) == 0;
}

CUMR_SLOW_PATH void cumr_thread_start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static _Atomic uint64_t last_serial;
    cumr_thread_state.serial = atomic_fetch_add(&last_serial, 1) + 1;
    pthread_once(&once, create_key);
    for (unsigned i = CUMR_SHARED_SLOT + 1; has_thread_end && i < CUMR_THREAD_SLOTS; i++) {
        cumr_live_slot *slot = &cumr_live_slots[i];
        if (atomic_load(&slot->taken) || atomic_exchange(&slot->taken, true)) continue;
        if (pthread_setspecific(thread_end, slot) == 0) cumr_thread_state.slot = (uint16_t)i;
        else atomic_store(&slot->taken, false);
        return;
    }
}

size_t cumr_live_count(cumr_live_kind kind) {
    if ((unsigned)kind >= CUMR_LIVE_KINDS) return 0;
    long sum = 0;
    for (unsigned i = 0; i < CUMR_THREAD_SLOTS; i++)
        sum += atomic_load_explicit(&cumr_live_slots[i].counts[kind], memory_order_relaxed);
    return sum > 0 ? (size_t)sum : 0;
}
