/* Linkage, hints to the compiler, and assertions. */
#pragma once

#include <cumr/status.h>

#include <stdalign.h>
#include <stdatomic.h>

/* Exported for cumr's other libraries and its tests. It is no part of the public interface. */
#define CUMR_INTERNAL extern __attribute__((visibility("default")))

#define CUMR_CACHE_LINE 64
#define CUMR_APART 128 /* for what two threads write: processors fetch lines in pairs */
#define CUMR_MAX_SIZE ((size_t)PTRDIFF_MAX)

#define CUMR_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define CUMR_WARM_PATH __attribute__((flatten)) /* inlines all that is no slow path */
#define CUMR_NOT_INLINE __attribute__((noinline))
#define CUMR_SLOW_PATH __attribute__((noinline, cold))
#define CUMR_CONTAINER_OF(pointer, type, member)                                                   \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

static inline size_t cumr_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t cumr_max(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline size_t cumr_less(size_t bytes, size_t taken) {
    return bytes > taken ? bytes - taken : 0;
}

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
