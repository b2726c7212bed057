/* What every internal file needs: linkage, error helpers and a small lock. */
#ifndef CUMR_CORE_BASE_H
#define CUMR_CORE_BASE_H

#include <cumr/cumr.h>

#include <stdalign.h>
#include <stdatomic.h>

/* Exported for cumr's other libraries and its tests. It is no part of the public interface. */
#define CUMR_INTERNAL extern __attribute__((visibility("default")))

#define CUMR_CACHE_LINE 64
#define CUMR_APART 128 /* for what two threads write: processors fetch lines in pairs */
#define CUMR_ERROR_SIZE 1024
#define CUMR_MAX_SIZE ((size_t)PTRDIFF_MAX)

#define CUMR_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define CUMR_WARM_PATH __attribute__((flatten)) /* inlines all that is no slow path */
#define CUMR_NOT_INLINE __attribute__((noinline))
#define CUMR_SLOW_PATH __attribute__((noinline, cold))
#define CUMR_CONTAINER_OF(pointer, type, member)                                                   \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define CUMR_TRY(call)                                                                             \
    do {                                                                                           \
        cumr_status cumr_tried = (call);                                                           \
        if (CUMR_UNLIKELY(cumr_tried != CUMR_OK)) return cumr_tried;                               \
    } while (0)

/* An invariant. Builds with CUMR_ASSERTIONS, which the tests use, abort where one is broken; in the
 * others the condition is compiled but never evaluated. */
#ifndef CUMR_ASSERTIONS
#define CUMR_ASSERTIONS 0
#endif
#define CUMR_ASSERT(condition)                                                                     \
    (CUMR_ASSERTIONS && !(condition) ? cumr_assertion_failed(#condition, __FILE__, __LINE__)       \
                                     : (void)0)
CUMR_INTERNAL _Noreturn void cumr_assertion_failed(const char *condition, const char *file,
                                                   int line);

/* cumr_set_error, in a form whose result the compiler and the analyzer can see. */
#define CUMR_FAIL(status, ...) (cumr_set_error(status, __VA_ARGS__), (cumr_status)(status))
#define CUMR_NO_HOST_MEMORY_TEXT "out of host memory"
#define CUMR_NO_HOST_MEMORY()                                                                      \
    (cumr_error_set_no_host_memory(), (cumr_status)CUMR_ERROR_OUT_OF_MEMORY)
CUMR_INTERNAL void cumr_error_set_no_host_memory(void);
bool cumr_error_is_no_host_memory(void); /* the public status does not tell it from the device's */
#define CUMR_REQUIRE(argument)                                                                     \
    do {                                                                                           \
        if (CUMR_UNLIKELY(!(argument)))                                                            \
            return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "%s: %s is NULL", __func__, #argument);  \
    } while (0)

/* Sends a failure that has no caller to the report callback. It leaves cumr_last_error() alone. */
CUMR_INTERNAL void cumr_report(cumr_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
CUMR_INTERNAL bool cumr_has_report_callback(void);

/* A size as people read it, such as "1.50 GiB". */
typedef struct {
    char text[32];
} cumr_size_text;
CUMR_INTERNAL cumr_size_text cumr_format_size(size_t bytes);

/* Copies a caller's growable struct over a zeroed one of ours. NULL leaves ours zeroed. */
CUMR_INTERNAL cumr_status cumr_read_struct(const char *name, const void *theirs, void *ours,
                                           size_t our_size);

/* The other way, for a struct that cumr fills in: it leaves theirs' struct_size as it is. */
cumr_status cumr_write_struct(const char *name, const void *ours, size_t our_size, void *theirs);

/* Before a host's callback, to tell afterwards whether it explained its failure. */
CUMR_INTERNAL void cumr_error_clear(void);

/* Tells one failure of this thread from the next: each cumr_set_error changes it, and a restored
 * error gets its own back. It is 0 while there is no error. */
CUMR_INTERNAL unsigned cumr_error_serial(void);

/* Keeps a failure's text while the clean-up after it makes calls that can fail too. */
typedef struct {
    cumr_status status;
    unsigned serial;
    char text[CUMR_ERROR_SIZE];
} cumr_saved_error;
CUMR_INTERNAL void cumr_error_save(cumr_saved_error *saved, cumr_status status);
CUMR_INTERNAL cumr_status cumr_error_restore(const cumr_saved_error *saved);

/* The same for whatever text there is, around work that returns no status of its own. */
static inline void cumr_error_set_aside(cumr_saved_error *saved) {
    cumr_error_save(saved, CUMR_ERROR_DRIVER);
}

/* Under a lock, only those of a lower rank may be taken. */
typedef enum {
    CUMR_LOCK_LEAF,
    CUMR_LOCK_METER,
    CUMR_LOCK_OUTER_METER,
    CUMR_LOCK_ADAPTOR,
    CUMR_LOCK_SHARD,
    CUMR_LOCK_CACHE_STREAM,
    CUMR_LOCK_CACHE,
    CUMR_LOCK_OUTERMOST
} cumr_lock_rank;

/* A spin lock, for sections that are nearly always short. Under one, no script runs and no thread
 * sleeps or waits for a stream. Zeroed, it is a free leaf. */
typedef struct {
    atomic_bool taken;
    uint8_t rank;
} cumr_lock;

/* Only with assertions: a bit for each rank that this thread holds. */
CUMR_INTERNAL unsigned *cumr_held_ranks(void);
#define CUMR_ASSERT_NO_LOCK() CUMR_ASSERT(!*cumr_held_ranks())

CUMR_INTERNAL void cumr_sleep(long nanoseconds);

CUMR_INTERNAL void cumr_lock_contended(cumr_lock *lock);

/* Without the check of the order, for one of many that are always taken along a list. */
static inline void cumr_lock_acquire_next(cumr_lock *lock) {
    if (CUMR_UNLIKELY(atomic_exchange_explicit(&lock->taken, true, memory_order_acquire)))
        cumr_lock_contended(lock);
    if (CUMR_ASSERTIONS) *cumr_held_ranks() |= 1U << lock->rank;
}

static inline void cumr_lock_acquire(cumr_lock *lock) {
    CUMR_ASSERT(!(*cumr_held_ranks() & ((2U << lock->rank) - 1)));
    cumr_lock_acquire_next(lock);
}

static inline void cumr_lock_release(cumr_lock *lock) {
    CUMR_ASSERT(lock->taken);
    if (CUMR_ASSERTIONS) *cumr_held_ranks() &= ~(1U << lock->rank);
    atomic_store_explicit(&lock->taken, false, memory_order_release);
}

#endif
