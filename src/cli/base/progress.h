/* Progress on stderr, once a command has proved long. */
#pragma once

#include <stdint.h>

enum { ROWS_BETWEEN_UPDATES = 64 };

void progress_start(void); /* the processes that are forked later share its clock */

/* Of that many parts; whole is 0 if it is unknown. */
void progress_update(const char *doing, uint64_t rows, uint64_t part, uint64_t whole);
void progress_erase(void);
