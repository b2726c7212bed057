/* What a group costs: memory from an idle neighbour, and many processes that join at once.
 * The children are forked before this process uses the driver, which it never does. */
#include "bench/bench.h"
#include "core/group/roster.h"

#include <cumr/cumr.h>

#include <sys/wait.h>
#include <unistd.h>

#define GROUP "bench"
#define SIZE ((size_t)4 << 30)

enum { ROUNDS = 7, JOINERS = 64 };

typedef struct {
    int orders, answers;
} worker;

/* Each order is a letter, and each answer the milliseconds that it took. */
static void obey(int orders, int answers) {
    cumr_resource *mr = NULL;
    cumr_group_usage usage = {.struct_size = sizeof usage};
    void *ptr = NULL;
    int count;
    must(cumr_group_join(GROUP, NULL));
    for (char order; read(orders, &order, 1) == 1 && order != 'q';) {
        double start = now_ns();
        if (order == 'd') must(cumr_device_count(&count));
        if (order == 'j') must(cumr_group_get_usage(0, &usage));
        if (order == 'c') must(cumr_caching_memory_resource_create(0, NULL, &mr));
        if (order == 'a') must(cumr_allocate(mr, SIZE, NULL, &ptr));
        if (order == 'f') must(cumr_deallocate(mr, ptr));
        if (order == 't') must(cumr_resource_trim(mr, 0));
        double took = (now_ns() - start) / 1e6;
        if (write(answers, &took, sizeof took) < 0) break;
    }
    exit(EXIT_SUCCESS);
}

static worker start_worker(void) {
    int orders[2], answers[2];
    if (pipe(orders) != 0 || pipe(answers) != 0) abort();
    if (fork() == 0) {
        close(orders[1]);
        obey(orders[0], answers[1]);
    }
    close(orders[0]);
    close(answers[1]);
    return (worker){orders[1], answers[0]};
}

/* Gives the time until the last has answered. */
static double order(const worker *workers, size_t count, char what) {
    double start = now_ns(), took;
    for (size_t i = 0; i < count; i++)
        if (write(workers[i].orders, &what, 1) != 1) abort();
    for (size_t i = 0; i < count; i++)
        if (read(workers[i].answers, &took, sizeof took) != sizeof took && what != 'q')
            exit(EXIT_FAILURE);
    return (now_ns() - start) / 1e6;
}

static void time_handover(void) {
    worker both[] = {start_worker(), start_worker()}, *taker = both, *giver = both + 1;
    double from_device[ROUNDS], from_neighbour[ROUNDS];
    order(both, 2, 'c');
    for (int round = 0; round < 2 * ROUNDS; round++) {
        for (const char *at = round % 2 ? "af" : ""; *at; at++) order(giver, 1, *at);
        usleep(100 * 1000);
        (round % 2 ? from_neighbour : from_device)[round / 2] = order(taker, 1, 'a');
        order(taker, 1, 'f');
        order(both, 2, 't');
    }
    order(both, 2, 'q');
    printf("from_device %f\nfrom_neighbour %f\n", median(from_device, ROUNDS),
           median(from_neighbour, ROUNDS));
}

/* The driver's own start takes far longer, and is not timed. */
static void time_joining(void) {
    worker all[JOINERS];
    for (size_t i = 0; i < JOINERS; i++) all[i] = start_worker();
    order(all, JOINERS, 'd');
    double took = order(all, JOINERS, 'j');
    order(all, JOINERS, 'q');
    printf("joining %f\n", took);
}

int main(void) {
    cumr_roster roster;
    setvbuf(stdout, NULL, _IONBF, 0);
    must(cumr_roster_open(&roster, GROUP, true));
    cumr_roster_set_budget(&roster, CUMR_ANY_DEVICE, cumr_budget_of_size(SIZE + (SIZE >> 6)));
    cumr_roster_close(&roster);
    time_handover();
    time_joining();
    while (wait(NULL) > 0) continue;
}
