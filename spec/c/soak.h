/* The threads of the soak test. They allocate and free at random through one resource, tell
 * spec/fixtures/soak_policy.lua which fault to commit, and check each outcome against that.
 *
 * An operation is one allocation or one release. */
#ifndef CUMR_SPEC_SOAK_H
#define CUMR_SPEC_SOAK_H

#include "c/script.h"

/* What cumr_sim_fail_call leaves in a message. */
#define SOAK_DRIVER_FAULT "CUDA_ERROR_UNKNOWN"

enum { SOAK_MOST_THREADS = 256 };

typedef enum {
    SOAK_OPERATIONS,
    SOAK_OVERRIDDEN,
    SOAK_FOREIGN_RELEASES,
    SOAK_SAMPLES,
    SOAK_REFUSALS,
    SOAK_EARLY_ALLOCATE_ERRORS,
    SOAK_LATE_ALLOCATE_ERRORS,
    SOAK_EARLY_DEALLOCATE_ERRORS,
    SOAK_LATE_DEALLOCATE_ERRORS,
    SOAK_EVICTIONS,
    SOAK_EXHAUSTIONS,
    SOAK_DRIVER_FAULTS,
    SOAK_EVENT_KINDS
} soak_event;

/* What the policy needs of the threads, as host functions. */
enum { SOAK_HOST_FUNCTIONS = 4 };
extern const cumr_host_function soak_host_functions[SOAK_HOST_FUNCTIONS];

/* The threads do nothing until they are allowed to. A limit counts from the start. */
void soak_start(cumr_resource *mr, size_t threads, uint32_t seed);
void soak_allow(size_t limit);
bool soak_has_reached(size_t limit); /* but for a few operations that are still to end */

/* Returns once every operation that is in progress now has ended. */
void soak_outwait_operations(void);

CUstream soak_stream(size_t thread);

/* Lets the threads finish what they were allowed, and releases the blocks that they left. */
void soak_stop(void);

/* After the stop. The streams last until the end, since resources remember them. */
size_t soak_count(soak_event event);
void soak_end(void);

/* Whether this thread is releasing a block whose override was told to raise before its base. */
bool soak_is_giving_up(void);

/* Any thread may complain. The first complaint is kept and halts the threads; "" is none. */
void soak_complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *soak_complaint(void);

void soak_nap(void);

#endif
