/* What a sender and a receiver of a block say to each other. Both are on one machine.
 *
 * The pages under a block are its span. The receiver connects for each request, and hears a verdict
 * and then, if it asked for pages and the verdict is good, an IPC descriptor of the next few. */
#pragma once

#include "core/base/status.h"

#include <cumr/ipc.h>

#include <sys/socket.h>
#include <sys/un.h>

#define SHARING_MAGIC "cumrIPC"
#define SHARING_NO_PAGES UINT64_MAX

enum { SHARING_VERSION = 1, SHARING_BATCH = 16 };

typedef struct {
    uint64_t words[2];
} sharing_token; /* random */

/* A handle's bytes. */
typedef struct {
    char magic[sizeof SHARING_MAGIC - 1];
    uint8_t version;
    sharing_token sender; /* names its socket, which any process can list */
    uint64_t process;     /* for messages */
    sharing_token nonce;  /* known only to those who were given the handle */
    uint64_t address;
    uint64_t span_serial; /* the sender gives a serial to no other pages, ever */
    uint64_t span_size;
} sharing_ticket;

typedef struct {
    sharing_ticket ticket;
    uint64_t offset; /* in the span, of the first page that is wanted; or SHARING_NO_PAGES */
} sharing_request;

typedef struct {
    int32_t status;
    char text[252];
} sharing_verdict;

/* sharing_socket.c */
cumr_status sharing_token_draw(sharing_token *token);
socklen_t sharing_address_of(const sharing_token *sender, struct sockaddr_un *address);
bool sharing_is_same_user(int connection);

/* pages is NULL if the request is for none. */
cumr_status sharing_ask(const sharing_request *request, cumr_ipc_descriptor **pages);

/* sharing_server.c. The lock is held while a request is answered, and over a fork. The start needs
 * it, and does nothing the second time. answer leaves *pages NULL if none were asked for. */
typedef cumr_status (*sharing_answer)(const sharing_request *request, cumr_ipc_descriptor **pages);
void sharing_server_lock(void);
void sharing_server_unlock(void);
cumr_status sharing_server_start(sharing_answer answer, sharing_token *name);
