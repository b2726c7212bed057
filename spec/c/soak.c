#include "c/soak.h"

#include "c/occupancy.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SLOTS_EACH = 48, BATCH = 16, FAULT_ODDS = 64, LARGE_ODDS = 32, MOST_EVICTED = 16 };

/* So that the bookkeeping orders nothing, and hides no race. */
#define PEEK(place) atomic_load_explicit(&(place), memory_order_relaxed)
#define ADD(place, amount) atomic_fetch_add_explicit(&(place), amount, memory_order_relaxed)

/* The policy knows them by these names. */
typedef enum { NO_FAULT, RAISE_BEFORE, RAISE_AFTER, REFUSE, RAISE_AND_DROP } fault;
static const char *const fault_names[] = {NULL, "before", "after", "refuse", "drop"};

/* One call into cumr, and what the policy's overrides said of it. */
typedef struct {
    fault fault;
    bool is_release, was_exhausted;
    int overrides_run;
    int64_t generation; /* 0 if none ran */
} call;

typedef struct {
    alignas(128) pthread_t thread;
    cumr_stream *own_stream;
    CUstream stream;
    uint32_t seed;
    atomic_size_t pulse;
    size_t counts[SOAK_EVENT_KINDS];
} worker;

typedef struct {
    void *ptr;
    cumr_buffer *buffer; /* NULL for a raw pointer */
    size_t size;
    const worker *maker;
    int64_t generation;
    uint32_t stamp; /* at both ends; 0 if it was not sampled */
} block;

static struct {
    worker workers[SOAK_MOST_THREADS];
    atomic_size_t reserved; /* operations that threads have taken on */
    _Atomic(block *) slots[SOAK_MOST_THREADS * SLOTS_EACH];
    cumr_resource *mr;
    size_t threads, running;
    uint32_t sample_odds;
    atomic_size_t allowed;
    atomic_bool must_stop, has_complaint;
} soak;

static pthread_mutex_t complaint_lock = PTHREAD_MUTEX_INITIALIZER;
static char complaint[1024];

static _Thread_local worker *self;
static _Thread_local call *current;

void soak_complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&complaint_lock);
    if (!soak.has_complaint) vsnprintf(complaint, sizeof complaint, format, arguments);
    soak.has_complaint = true;
    pthread_mutex_unlock(&complaint_lock);
    va_end(arguments);
}

const char *soak_complaint(void) {
    return soak.has_complaint ? complaint : "";
}

void soak_nap(void) {
    usleep(100);
}

static size_t below(size_t bound) {
    return (next_random(&self->seed) >> 4) % bound;
}

static bool is_driver_fault(cumr_status status) {
    bool is_fault = (status == CUMR_ERROR_DRIVER || status == CUMR_ERROR_SCRIPT) &&
                    gate_is_simulated() && strstr(cumr_last_error(), SOAK_DRIVER_FAULT);
    self->counts[SOAK_DRIVER_FAULTS] += is_fault;
    return is_fault;
}

/* For a call of the test's own. No operation meets more than one injected fault. */
#define INSIST(expression)                                                                         \
    do {                                                                                           \
        cumr_status outcome = (expression);                                                        \
        if (is_driver_fault(outcome)) outcome = (expression);                                      \
        if (outcome != CUMR_OK) soak_complain("%s: %s", #expression, cumr_last_error());           \
    } while (0)

static soak_event event_of(const call *made) {
    if (made->fault == REFUSE) return SOAK_REFUSALS;
    if (made->fault == RAISE_BEFORE)
        return made->is_release ? SOAK_EARLY_DEALLOCATE_ERRORS : SOAK_EARLY_ALLOCATE_ERRORS;
    return made->is_release ? SOAK_LATE_DEALLOCATE_ERRORS : SOAK_LATE_ALLOCATE_ERRORS;
}

static void check_outcome(const call *made, cumr_status status) {
    cumr_status expected = !made->overrides_run || !made->fault ? CUMR_OK
                           : made->fault == REFUSE              ? CUMR_ERROR_REFUSED
                                                                : CUMR_ERROR_SCRIPT;
    self->counts[SOAK_OVERRIDDEN] += made->overrides_run > 0;
    if (is_driver_fault(status) || (status == CUMR_OK && expected == CUMR_OK)) return;
    if (status == CUMR_ERROR_OUT_OF_MEMORY && made->was_exhausted) self->counts[SOAK_EXHAUSTIONS]++;
    else if (status == expected && strstr(cumr_last_error(), "on purpose"))
        self->counts[event_of(made)]++;
    else
        soak_complain("%s gave %s, not %s: %s", made->is_release ? "a release" : "an allocation",
                      cumr_status_name(status), cumr_status_name(expected),
                      status == CUMR_OK ? "no error" : cumr_last_error());
}

/* The 4 bytes at the start or the end of a block. */
static cumr_buffer *view_end(const block *of, size_t end) {
    cumr_buffer *view;
    char *ptr = (char *)of->ptr + end * (of->size - sizeof of->stamp);
    INSIST(cumr_buffer_from_handle(ptr, sizeof of->stamp, NULL, NULL, self->stream, &view));
    return view;
}

/* The writes wait for the stream, so that any stream may use the block afterwards. */
static void stamp(block *made) {
    made->stamp = next_random(&self->seed);
    for (size_t end = 0; end < 2; end++) {
        cumr_buffer *view = view_end(made, end);
        INSIST(cumr_buffer_write(view, 0, &made->stamp, sizeof made->stamp, self->stream));
        cumr_buffer_release(view);
    }
}

static void check_stamp(const block *stamped) {
    for (size_t end = 0; end < 2; end++) {
        uint32_t found = 0;
        cumr_buffer *view = view_end(stamped, end);
        INSIST(cumr_buffer_read(view, 0, &found, sizeof found, self->stream));
        if (found != stamped->stamp)
            soak_complain("the block of %zu bytes at %p was overwritten", stamped->size,
                          stamped->ptr);
        /* Nobody waits for this, so it ruins the stamp of an owner who comes too early. */
        if (end) INSIST(cumr_buffer_fill(view, "x", 1, self->stream));
        cumr_buffer_release(view);
    }
    self->counts[SOAK_SAMPLES]++;
}

static cumr_status request(block *made) {
    size_t way = below(16);
    if (way > 4) return cumr_allocate(soak.mr, made->size, self->stream, &made->ptr);
    if (!way) return cumr_allocate_aligned(soak.mr, made->size, 4 * KIB, self->stream, &made->ptr);
    cumr_status status = cumr_buffer_allocate(soak.mr, made->size, self->stream, &made->buffer);
    made->ptr = cumr_buffer_ptr(made->buffer);
    return status;
}

/* NULL if the allocation failed. */
static block *take(void) {
    block *made = calloc(1, sizeof *made);
    if (!made) abort();
    made->size = below(LARGE_ODDS) ? 8 + below(64 * KIB >> below(10)) : MIB + below(5 * MIB);
    made->maker = self;
    call allocation = {.fault = below(FAULT_ODDS) ? NO_FAULT : (fault)(1 + below(RAISE_AND_DROP))};
    current = &allocation;
    cumr_status status = request(made);
    current = NULL;
    check_outcome(&allocation, status);
    if (allocation.overrides_run > 1) soak_complain("allocate ran twice for one call");
    if (status != CUMR_OK) {
        if (made->ptr) soak_complain("a failed allocation gave a pointer");
        free(made);
        return NULL;
    }
    made->generation = allocation.generation;
    if (!occupy(made->ptr, made->size))
        soak_complain("%zu bytes at %p overlap a live block", made->size, made->ptr);
    if (!below(soak.sample_odds)) stamp(made);
    return made;
}

static cumr_status let_go(const block *old) {
    if (!old->stamp)
        return old->buffer ? cumr_buffer_release(old->buffer) : cumr_deallocate(soak.mr, old->ptr);
    return old->buffer ? cumr_buffer_release_on(old->buffer, self->stream)
                       : cumr_deallocate_on(soak.mr, old->ptr, self->stream);
}

static void give(block *old) {
    if (!old) return;
    if (old->stamp) check_stamp(old);
    vacate(old->ptr, old->size);
    call *evicting = current;
    call release = {.fault = below(FAULT_ODDS) ? NO_FAULT : (fault)(1 + below(RAISE_AFTER)),
                    .is_release = true};
    current = &release;
    cumr_status status = let_go(old);
    current = evicting;
    check_outcome(&release, status);
    if (release.generation != old->generation || release.overrides_run > 1)
        soak_complain("a block of generation %" PRId64 " met %d overrides, the last of %" PRId64
                      " (%s)",
                      old->generation, release.overrides_run, release.generation,
                      status == CUMR_OK ? "no error" : cumr_last_error());
    self->counts[SOAK_FOREIGN_RELEASES] += old->maker != self;
    free(old);
}

/* Mostly one of the thread's own. */
static _Atomic(block *) *pick_slot(void) {
    size_t owner = below(4) ? (size_t)(self - soak.workers) : below(soak.threads);
    return &soak.slots[owner * SLOTS_EACH + below(SLOTS_EACH)];
}

static void operate(void) {
    _Atomic(block *) *slot = pick_slot();
    block *old = atomic_exchange(slot, NULL);
    give(old ? old : atomic_exchange(slot, take()));
    self->counts[SOAK_OPERATIONS]++;
}

static bool wait_for_turn(size_t operation) {
    for (;; soak_nap()) {
        ADD(self->pulse, 1);
        if (operation < PEEK(soak.allowed) && !PEEK(soak.has_complaint)) return true;
        if (soak.must_stop) return operation < soak.allowed && !soak.has_complaint;
    }
}

static void *work(void *argument) {
    self = argument;
    for (;;)
        for (size_t next = ADD(soak.reserved, BATCH), end = next + BATCH; next < end; next++) {
            if (!wait_for_turn(next)) return NULL;
            operate();
        }
}

/* env.host.witness(generation) gives the fault that the running override is to commit. */
static cumr_status witness(void *user, const cumr_value *arguments, size_t count,
                           cumr_value *result) {
    (void)user, (void)count;
    if (!current) {
        soak_complain("an override ran for a caller's block outside that caller's call");
        return CUMR_OK;
    }
    current->overrides_run++;
    current->generation = arguments[0].as.integer;
    if (current->fault)
        *result = (cumr_value){CUMR_VALUE_STRING, {.string = fault_names[current->fault]}};
    return CUMR_OK;
}

static cumr_status evict(void *user, const cumr_value *arguments, size_t count,
                         cumr_value *result) {
    (void)user, (void)arguments, (void)count, (void)result;
    current->was_exhausted = true;
    for (size_t i = 0; i < MOST_EVICTED; i++) {
        block *victim = atomic_exchange(pick_slot(), NULL);
        self->counts[SOAK_EVICTIONS] += victim != NULL;
        give(victim);
    }
    return CUMR_OK;
}

static cumr_status complain(void *user, const cumr_value *arguments, size_t count,
                            cumr_value *result) {
    (void)user, (void)count, (void)result;
    soak_complain("%s", arguments[0].as.string);
    return CUMR_OK;
}

const cumr_host_function soak_host_functions[] = {
    {"witness", witness, NULL, 0},
    {"complain", complain, NULL, 0},
    {"evict", evict, NULL, 0},
    {"evict_unlocked", evict, NULL, CUMR_HOST_FUNCTION_UNLOCKED}};

bool soak_is_giving_up(void) {
    return current && current->is_release && current->fault == RAISE_BEFORE;
}

/* Waiting for the legacy stream among threads that use a pool has hung a real driver. */
static void choose_stream(worker *member, size_t index) {
    if (index % 2 == 0) {
        assert_ok(cumr_stream_create(0, &member->own_stream));
        member->stream = cumr_stream_handle(member->own_stream);
    } else if (index != 3 || !gate_is_simulated()) {
        member->stream = host_stream_create();
    }
}

void soak_start(cumr_resource *mr, size_t threads, uint32_t seed) {
    soak.mr = mr;
    soak.threads = threads;
    soak.sample_odds = gate_is_simulated() ? 16 : 512;
    for (; soak.running < threads; soak.running++) {
        worker *member = &soak.workers[soak.running];
        member->seed = (seed * SOAK_MOST_THREADS + (uint32_t)soak.running) * 2654435761U | 1;
        choose_stream(member, soak.running);
        assert_int_equal(pthread_create(&member->thread, NULL, work, member), 0);
    }
}

void soak_allow(size_t limit) {
    atomic_store_explicit(&soak.allowed, limit, memory_order_relaxed);
}

/* A thread that waits at the limit has reserved a batch beyond it. */
bool soak_has_reached(size_t limit) {
    return PEEK(soak.reserved) >= limit + (soak.threads - 1) * BATCH;
}

void soak_outwait_operations(void) {
    size_t pulses[SOAK_MOST_THREADS] = {0};
    for (size_t i = 0; i < soak.threads; i++) pulses[i] = PEEK(soak.workers[i].pulse);
    for (size_t i = 0; i < soak.threads; i++)
        while (PEEK(soak.workers[i].pulse) == pulses[i]) soak_nap();
}

CUstream soak_stream(size_t thread) {
    return soak.workers[thread].stream;
}

void soak_stop(void) {
    soak.must_stop = true;
    while (soak.running) pthread_join(soak.workers[--soak.running].thread, NULL);
    self = soak.workers;
    for (size_t i = 0; i < soak.threads * SLOTS_EACH; i++)
        give(atomic_exchange(&soak.slots[i], NULL));
}

size_t soak_count(soak_event event) {
    size_t count = 0;
    for (size_t i = 0; i < soak.threads; i++) count += soak.workers[i].counts[event];
    return count;
}

void soak_end(void) {
    for (size_t i = 0; i < soak.threads; i++) {
        const worker *member = &soak.workers[i];
        if (member->own_stream) cumr_stream_release(member->own_stream);
        else if (member->stream) host_stream_destroy(member->stream);
    }
}
