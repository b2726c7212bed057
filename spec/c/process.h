/* For code that runs in a process of its own, outside any test. */
#ifndef CUMR_SPEC_PROCESS_H
#define CUMR_SPEC_PROCESS_H

#include "c/check.h"

#include <string.h>
#include <sys/types.h>

/* Outside a test cmocka's assertions end the process without a word. These say why, on any thread.
 */
#define EXPECT(condition) ((condition) ? (void)0 : expect_failed(#condition, __FILE__, __LINE__))
#define EXPECT_OK(call) EXPECT((call) == CUMR_OK)
#define EXPECT_FAILURE(call, status, cause)                                                        \
    EXPECT((call) == (status) && strstr(cumr_last_error(), cause))
_Noreturn void expect_failed(const char *text, const char *file, int line);

/* Any driver call after this is a crash. */
void take_the_driver_away(void);

/* Runs act in a forked child that has no driver, and expects that child to succeed in time. */
void run_in_forked_child(void (*act)(void));

/* The same several times, while another thread calls take_locks over and over. */
void fork_beside_a_busy_thread(void (*take_locks)(void), void (*act)(void));

/* A peer is this program run again with a role and a number as its arguments, so it has a driver of
 * its own. One at a time. The start returns a socket to it, whose other end is its PEER_SOCKET. The
 * end closes that socket, and returns the peer's exit code, or 128 plus its signal. */
enum { PEER_SOCKET = 0 };
int peer_start(const char *role, int number);
int peer_end(void);

/* Each side says when it has done its step. The wait is false if the other side has gone. */
void peer_signal(int socket);
bool peer_await(int socket);

size_t open_fd_count(void);

/* Lowers RLIMIT_NOFILE until only that many more files can be opened. */
void limit_fds(int spare);
void lift_fd_limit(void);

#endif
