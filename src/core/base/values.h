/* Sizes as text, and the structs that callers pass, which may be of another version's size. */
#pragma once

#include "core/base/status.h"

/* A size as people read it, such as "1.50 GiB". */
typedef struct {
    char text[32];
} cumr_size_text;
CUMR_INTERNAL cumr_size_text cumr_format_size(size_t bytes);

/* Copies a caller's growable struct over a zeroed one of ours. NULL leaves ours zeroed. */
CUMR_INTERNAL cumr_status cumr_read_struct(const char *name, const void *theirs, void *ours,
                                           size_t our_size);

/* The other way, for a struct that cumr fills in: it leaves theirs' struct_size as it is. */
cumr_status cumr_write_struct(const char *name, const void *ours, size_t our_size, void *theirs);
