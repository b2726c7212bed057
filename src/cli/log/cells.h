/* The cells of a CSV line, and the values in them. */
#pragma once

#include "core/records/holders.h"

/* Cuts the next cell off *rest in place, without its quotes and the blanks around it. After the
 * last one *rest is NULL. Returns NULL if a quote is not closed, or has text after it. */
char *cell_take(char **rest, char separator);

/* These two return NULL, or what is wrong with the cell as the end of a sentence. */
const char *cell_read_handle(const char *cell, uint64_t *handle);
const char *cell_read_size(const char *cell, uint64_t *size);

/* Whether it is a number of any form that is negative or has 20 digits or so, as after an
 * underflow. The size is then as near to it as 64 bits allow. */
bool cell_is_absurd_size(const char *cell, uint64_t *size);

/* A time of day, which may follow a date, or a number of seconds. */
bool cell_read_time(const char *cell, uint64_t *microseconds);

/* False for anything but a failure's figures, such as someone's own note in that column. */
bool cell_read_memory(const char *text, cumr_memory_state *memory);
