/* The process's socket, and the thread that serves it. */
#include "control/control.h"

#include "core/allocation/neighbours.h"
#include "core/base/background.h"
#include "core/device/member.h"
#include "driver/sim/control.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <unistd.h>

enum { TICK_MILLISECONDS = 1000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int listener = -1, folder = -1;
static atomic_bool is_ending;

static void replace(atomic_int *fd, int with) {
    int old = atomic_exchange(fd, with);
    if (old >= 0) close(old);
}

static struct flock byte_of(uint64_t id, short type) {
    return (struct flock){.l_type = type, .l_start = (off_t)(id % INT64_MAX), .l_len = 1};
}

/* A connection would wake every process at each start, so only those are tried that have no lock.
 */
static cumr_status remove_if_dead(const char *name, void *user) {
    cumr_call call;
    struct flock byte = byte_of(cumr_call_id_of(name), F_WRLCK);
    (void)user;
    if (cumr_call_id_of(name) == cumr_own_id() ||
        (fcntl(folder, F_OFD_GETLK, &byte) == 0 && byte.l_type != F_UNLCK))
        return CUMR_OK;
    cumr_call_connect(&call, cumr_call_id_of(name));
    cumr_call_end(&call);
    return CUMR_OK;
}

/* The first lock keeps systemd from clearing the folder out of /tmp. */
static void hold_folder(void) {
    struct flock byte = byte_of(cumr_own_id(), F_RDLCK);
    replace(&folder, open(cumr_folder(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (folder < 0) return;
    flock(folder, LOCK_SH | LOCK_NB);
    fcntl(folder, F_OFD_SETLK, &byte);
}

static cumr_status open_socket(void) {
    CUMR_TRY(cumr_folder_prepare());
    struct sockaddr_un draft = cumr_folder_address(cumr_own_id(), CUMR_UNFINISHED_SUFFIX),
                       address = cumr_folder_address(cumr_own_id(), CUMR_SOCKET_SUFFIX);
    hold_folder();
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&draft, sizeof draft) == 0 &&
        listen(fd, SOMAXCONN) == 0 && rename(draft.sun_path, address.sun_path) == 0) {
        replace(&listener, fd);
        return CUMR_OK;
    }
    int cause = errno;
    unlink(draft.sun_path);
    if (fd >= 0) close(fd);
    return CUMR_FAIL(CUMR_ERROR_IO, "cannot make a socket in %s: %s", cumr_folder(),
                     strerror(cause));
}

/* A member that is over a lowered budget gives back its memory as that falls idle. */
static void tick(void) {
    if (!cumr_is_member || !cumr_background_begin()) return;
    uint64_t over = cumr_member_refresh();
    for (int device = 0; device < CUMR_MAX_DEVICES && !cumr_driver_is_down; device++)
        if (over >> device & 1) cumr_give_back_idle(device);
    pthread_mutex_lock(&lock);
    if (!is_ending &&
        access(cumr_folder_address(cumr_own_id(), CUMR_SOCKET_SUFFIX).sun_path, F_OK) != 0)
        open_socket();
    pthread_mutex_unlock(&lock);
    cumr_background_end();
}

static int64_t milliseconds_now(void) {
    return cumr_now() / 1000000;
}

/* It ends if the program has closed a descriptor that is not its own. */
static void *run(void *unused) {
    for (int64_t next_tick = milliseconds_now() + TICK_MILLISECONDS;;) {
        struct pollfd state = {.fd = listener, .events = POLLIN};
        int64_t left = next_tick - milliseconds_now();
        poll(&state, 1, left > 0 ? (int)left : 0);
        int fd = state.revents ? accept4(state.fd, NULL, NULL, SOCK_CLOEXEC) : -1;
        if (fd >= 0) {
            cumr_control_serve(fd);
        } else if (state.revents && (errno == EBADF || errno == ENOTSOCK || errno == EINVAL)) {
            break;
        } else if (state.revents && errno != EAGAIN) {
            poll(NULL, 0, TICK_MILLISECONDS / 10); /* it is out of descriptors */
        }
        if (milliseconds_now() < next_tick) continue;
        tick();
        next_tick = milliseconds_now() + TICK_MILLISECONDS;
    }
    listener = folder = -1;
    sim_add_bystanders(-1);
    return unused;
}

static void close_in_child(void) {
    replace(&listener, -1);
    replace(&folder, -1);
}

static void remove_socket(void) {
    if (cumr_is_forked) return;
    pthread_mutex_lock(&lock);
    is_ending = true;
    unlink(cumr_folder_address(cumr_own_id(), CUMR_SOCKET_SUFFIX).sun_path);
    pthread_mutex_unlock(&lock);
}

static cumr_status begin_listening(void) {
    CUMR_TRY(open_socket());
    cumr_folder_sweep();
    cumr_folder_visit(CUMR_SOCKET_SUFFIX, remove_if_dead, NULL);
    pthread_atfork(NULL, NULL, close_in_child);
    atexit(remove_socket);
    cumr_status status = cumr_background_start("cumr-listener", run);
    if (status == CUMR_OK) sim_add_bystanders(1);
    else close_in_child();
    return status;
}

/* Any other process is only missing from top if this fails. */
static void start(void) {
    static bool was_tried;
    pthread_mutex_lock(&lock);
    cumr_status status =
        listener < 0 && (!was_tried || cumr_is_member) ? begin_listening() : CUMR_OK;
    was_tried = true;
    pthread_mutex_unlock(&lock);
    if (status != CUMR_OK && cumr_is_member)
        cumr_report(status, "the group cannot ask this process for its idle memory: %s",
                    cumr_last_error());
}

__attribute__((constructor)) static void start_at_first_use(void) {
    cumr_on_first_use = start;
}
