/* Many members that allocate at random, and are stopped and killed at random. What they hold is
 * counted at the simulator's door, apart from the group's own sums. */
#include "c/process.h"
#include "core/base/lock.h"
#include "core/group/roster.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define BUDGET (256 * MIB)
#define PAGE (2 * MIB) /* of a cache with the limit below */

#ifdef __SANITIZE_ADDRESS__
enum { KILLS = 24 };
#else
enum { KILLS = 96 };
#endif
enum { MEMBERS = 64, LIVES = MEMBERS + KILLS, SLOTS = 3 };

static struct {
    struct {
        atomic_size_t created, released;
        atomic_bool is_doomed;
    } lives[LIVES];
    atomic_size_t most, served, started;
} * shared;

static size_t life;
static PFN_cuMemCreate_v10020 create;
static PFN_cuMemRelease_v10020 release;

/* All that was created is read before all that was released, so it is never too much. */
static void add_up(void) {
    size_t created[LIVES], sum = 0;
    for (size_t i = 0; i < LIVES; i++) created[i] = shared->lives[i].created;
    for (size_t i = 0; i < LIVES; i++) {
        size_t held = cumr_less(created[i], shared->lives[i].released);
        if (!shared->lives[i].is_doomed) sum += held;
    }
    for (size_t most = shared->most; most < sum;)
        atomic_compare_exchange_weak(&shared->most, &most, sum);
}

static CUresult counted_create(CUmemGenericAllocationHandle *handle, size_t size,
                               const CUmemAllocationProp *properties, unsigned long long flags) {
    EXPECT(size == PAGE);
    CUresult result = create(handle, size, properties, flags);
    if (result == CUDA_SUCCESS) shared->lives[life].created += size;
    add_up();
    return result;
}

static CUresult counted_release(CUmemGenericAllocationHandle handle) {
    shared->lives[life].released += PAGE;
    return release(handle);
}

_Noreturn static void live(void) {
    unsigned seed = (unsigned)life;
    cumr_group_options terms = {sizeof terms, .share = life % 16 ? 0 : 4 * MIB, .wait_ms = 20};
    cumr_caching_memory_options options = {sizeof options, .limit = 64 * MIB};
    void *blocks[SLOTS] = {0};
    cumr_resource *mr;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setpriority(PRIO_PROCESS, 0, 15); /* other tests run beside this one */
    EXPECT_OK(cumr_backend_select("sim"));
    EXPECT_OK(cumr_group_join("chaos", &terms));
    EXPECT_OK(cumr_caching_memory_resource_create(0, &options, &mr));
    create = cumr_driver.physical_create;
    release = cumr_driver.physical_release;
    cumr_driver.physical_create = counted_create;
    cumr_driver.physical_release = counted_release;
    for (shared->started++;; cumr_sleep(rand_r(&seed) % (20 * 1000 * 1000))) {
        void **block = &blocks[rand_r(&seed) % SLOTS];
        if (*block) {
            EXPECT_OK(cumr_deallocate(mr, *block));
            *block = NULL;
            continue;
        }
        cumr_status status = cumr_allocate(mr, 1 + (size_t)rand_r(&seed) % (6 * MIB), NULL, block);
        EXPECT(status == CUMR_OK || strstr(cumr_last_error(), "group chaos has a budget of 256"));
        shared->served += status == CUMR_OK;
    }
}

typedef struct {
    pid_t pid;
    size_t life;
} member;

static member start(void) {
    pid_t pid = fork();
    if (pid == 0) live();
    assert_true(pid > 0);
    return (member){pid, life++};
}

static bool is_listed(pid_t pid, cumr_roster *roster, cumr_group_view *view) {
    bool is_found = false;
    cumr_roster_reap(roster);
    assert_true(cumr_roster_view(roster, 0, view));
    for (size_t i = 0; i < view->count; i++) is_found |= view->members[i].pid == pid;
    return is_found;
}

/* The kernel may drop a dead process's locks a moment after it has been waited for. */
static void end(const member *self, cumr_roster *roster, cumr_group_view *view) {
    int status;
    shared->lives[self->life].is_doomed = true;
    kill(self->pid, SIGKILL);
    assert_int_equal(waitpid(self->pid, &status, 0), self->pid);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    for (int naps = 0; is_listed(self->pid, roster, view); naps++) {
        assert_in_range(naps, 0, 1000);
        cumr_sleep(1000000);
    }
    assert_in_range(view->held, 0, BUDGET);
}

static void wait_until(const atomic_size_t *count, size_t least) {
    for (int naps = 0; *count < least; naps++) {
        assert_in_range(naps, 0, 60 * 1000);
        cumr_sleep(1000000);
    }
}

TEST(the_sum_never_passes_the_budget) {
    static cumr_group_view view;
    const char *given = getenv("CUMR_SPEC_SEED");
    unsigned seed = given ? (unsigned)strtoul(given, NULL, 10) : 1;
    member members[MEMBERS];
    cumr_roster roster;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ok(cumr_roster_open(&roster, "chaos", true));
    cumr_roster_set_budget(&roster, CUMR_ANY_DEVICE, cumr_budget_of_size(BUDGET));
    for (size_t i = 0; i < MEMBERS; i++) members[i] = start();
    wait_until(&shared->started, MEMBERS);
    for (size_t kills = 0; kills < KILLS; kills++) {
        member *victim = &members[rand_r(&seed) % MEMBERS];
        kill(victim->pid, SIGSTOP);
        wait_until(&shared->served, shared->served + 8); /* the others go on meanwhile */
        if (rand_r(&seed) % 2) {
            kill(victim->pid, SIGCONT);
            cumr_sleep(rand_r(&seed) % (1000 * 1000));
        }
        end(victim, &roster, &view);
        *victim = start();
    }
    for (size_t i = 0; i < MEMBERS; i++) end(&members[i], &roster, &view);
    assert_int_equal(view.held + view.shares + view.count, 0);
    assert_in_range(shared->most, BUDGET - 64 * MIB, BUDGET);
    cumr_roster_close(&roster);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_sum_never_passes_the_budget)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
