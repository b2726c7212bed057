/* A file that takes one sleep's copies. It has no name, and a forked child does not keep it. */
#pragma once

#include "core/base/status.h"

typedef struct cumr_spill cumr_spill;

/* Fails unless such a file can be made there. */
cumr_status cumr_spill_try(const char *directory);

/* Whether the folder's files are themselves kept in memory. */
bool cumr_spill_takes_memory(const char *directory);

/* It takes its whole size of the disk now. */
cumr_status cumr_spill_open(const char *directory, size_t size, cumr_spill **spill);

cumr_status cumr_spill_write(cumr_spill *self, size_t offset, const char *data, size_t size);
cumr_status cumr_spill_read(cumr_spill *self, size_t offset, char *data, size_t size);

/* A write can still fail until this has succeeded. */
cumr_status cumr_spill_flush(cumr_spill *self);

/* Gives a part back to the disk. The file ends with the last of its bytes. */
void cumr_spill_release(cumr_spill *self, size_t offset, size_t size);
