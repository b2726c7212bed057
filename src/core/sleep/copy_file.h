/* A file that takes one sleep's copies. It has no name, and a forked child does not keep it. */
#pragma once

#include "core/base/status.h"

typedef struct cumr_copy_file cumr_copy_file;

/* Fails unless such a file can be made there. */
cumr_status cumr_copy_file_try(const char *directory);

/* Whether the folder's files are themselves kept in memory. */
bool cumr_copy_file_takes_memory(const char *directory);

/* It takes its whole size of the disk now. */
cumr_status cumr_copy_file_open(const char *directory, size_t size, cumr_copy_file **file);

cumr_status cumr_copy_file_write(cumr_copy_file *self, size_t offset, const char *data,
                                 size_t size);
cumr_status cumr_copy_file_read(cumr_copy_file *self, size_t offset, char *data, size_t size);

/* A write can still fail until this has succeeded. */
cumr_status cumr_copy_file_flush(cumr_copy_file *self);

/* Gives a part back to the disk. The file ends with the last of its bytes. */
void cumr_copy_file_release(cumr_copy_file *self, size_t offset, size_t size);
