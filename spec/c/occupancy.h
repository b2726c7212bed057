/* Which addresses are in use, to CUMR_ALIGNMENT bytes. Any thread may call these. They take no
 * lock, so that they hide no race in what is being tested. */
#ifndef CUMR_SPEC_OCCUPANCY_H
#define CUMR_SPEC_OCCUPANCY_H

#include <stdbool.h>
#include <stddef.h>

/* False if any part of the range was in use already. */
bool occupy(const void *ptr, size_t size);
void vacate(const void *ptr, size_t size);

#endif
