/* A threaded server whose GPU memory a script governs: server examples/server_policy.lua
 *
 * Edit the script and send SIGHUP to reload it while requests are being served. SIGINT or SIGTERM
 * ends the server. */
#include <cumr/cumr.h>
#include <cumr/policy.h>

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { WORKERS = 4, LARGEST_REQUEST = 1 << 20 };

typedef struct {
    pthread_t thread;
    cumr_resource *mr; /* stays good across reloads, so a worker need not know of them */
    cumr_stream *stream;
    unsigned seed;
    size_t served, rejected;
} worker;

static atomic_bool must_stop;

static void check(cumr_status status) {
    if (status == CUMR_OK) return;
    fprintf(stderr, "%s\n", cumr_last_error());
    exit(EXIT_FAILURE);
}

/* Stands in for the network: the size of the next request. */
static size_t receive(worker *self) {
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    return 1 + (size_t)rand_r(&self->seed) % LARGEST_REQUEST;
}

/* The fill stands in for a kernel. The release is ordered after it, so nothing has to wait. */
static cumr_status serve(worker *self, size_t size) {
    cumr_cuda_stream stream = cumr_stream_handle(self->stream);
    cumr_buffer *scratch;
    cumr_status status = cumr_buffer_allocate(self->mr, size, stream, &scratch);
    if (status != CUMR_OK) return status;
    status = cumr_buffer_fill(scratch, "x", 1, stream);
    cumr_status released = cumr_buffer_release(scratch);
    return status != CUMR_OK ? status : released;
}

/* A bug in the script fails one request, and not the server. */
static void *work(void *argument) {
    worker *self = argument;
    while (!must_stop) {
        cumr_status status = serve(self, receive(self));
        if (status == CUMR_OK) self->served++;
        else if (status == CUMR_ERROR_REFUSED || status == CUMR_ERROR_OUT_OF_MEMORY)
            self->rejected++;
        else fprintf(stderr, "a request failed: %s\n", cumr_last_error());
    }
    check(cumr_stream_sync(self->stream));
    return NULL;
}

static void reload(cumr_policy *policy, const char *path) {
    if (cumr_policy_reload(policy, path) == CUMR_OK) printf("reloaded %s\n", path);
    else fprintf(stderr, "the old policy serves on: %s\n", cumr_last_error());
}

int main(int argc, char **argv) {
    if (argc != 2) check(cumr_set_error(CUMR_ERROR_INVALID_ARGUMENT, "usage: server POLICY"));
    setvbuf(stdout, NULL, _IOLBF, 0);

    /* A signal handler may not call cumr, so main waits for these. They are blocked before any
     * thread starts, the driver's included, since threads inherit the mask. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);

    cumr_policy *policy;
    cumr_resource *mr;
    check(cumr_policy_load(argv[1], NULL, &policy));
    check(cumr_policy_resource(policy, 0, &mr));

    worker workers[WORKERS];
    for (unsigned i = 0; i < WORKERS; i++) {
        workers[i] = (worker){.mr = mr, .seed = i + 1};
        check(cumr_stream_create(0, &workers[i].stream));
        if (pthread_create(&workers[i].thread, NULL, work, &workers[i]) != 0)
            check(cumr_set_error(CUMR_ERROR_OUT_OF_MEMORY, "cannot start a thread"));
    }
    printf("serving as process %ld\n", (long)getpid());

    for (int received; sigwait(&signals, &received) == 0 && received == SIGHUP;)
        reload(policy, argv[1]);

    must_stop = true;
    size_t served = 0, rejected = 0;
    for (unsigned i = 0; i < WORKERS; i++) {
        pthread_join(workers[i].thread, NULL);
        cumr_stream_release(workers[i].stream);
        served += workers[i].served;
        rejected += workers[i].rejected;
    }
    cumr_policy_close(policy);
    cumr_resource_release(mr);
    printf("served %zu requests and rejected %zu\n", served, rejected);
    printf("live: %zu allocations, %zu pools, %zu streams\n",
           cumr_live_count(CUMR_LIVE_ALLOCATIONS), cumr_live_count(CUMR_LIVE_POOLS),
           cumr_live_count(CUMR_LIVE_STREAMS));
    return 0;
}
