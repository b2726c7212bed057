/* The folder in which one user's processes find each other. It has a state file for each group, and
 * a socket for each process. Its mode is all that keeps other users out. */
#pragma once

#include "core/base/status.h"

#include <sys/un.h>

#define CUMR_GROUP_SUFFIX ".group"
#define CUMR_SOCKET_SUFFIX ".socket"
#define CUMR_UNFINISHED_SUFFIX ".new" /* a file gets its real name once it is whole */

typedef struct {
    char text[256];
} cumr_path;

/* Makes the folder if it is missing, and fails unless it is this user's alone. With CUMR_DIR=none
 * it fails with NOT_SUPPORTED. */
CUMR_INTERNAL cumr_status cumr_folder_prepare(void);

/* These are for after that has succeeded once. */
CUMR_INTERNAL const char *cumr_folder(void);
cumr_path cumr_folder_path(const char *name, const char *suffix);
struct sockaddr_un cumr_folder_address(uint64_t id, const char *suffix);

/* Calls visit with each name that has the suffix, less that. */
CUMR_INTERNAL cumr_status cumr_folder_visit(const char *suffix,
                                            cumr_status (*visit)(const char *name, void *user),
                                            void *user);

/* Removes the files that killed processes had not finished. */
void cumr_folder_sweep(void);

/* A process is known by a random number of 62 bits, since its process id is reused, and means
 * nothing in another namespace. */
uint64_t cumr_new_id(void);
uint64_t cumr_own_id(void);

/* What people know this process by: its program, with the script if it runs one. */
enum { CUMR_PROCESS_NAME_SIZE = 64 };
void cumr_own_name(char name[CUMR_PROCESS_NAME_SIZE]);
