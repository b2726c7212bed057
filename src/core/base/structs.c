/* Structs that a later release may grow. */
#include "core/base/values.h"

#include <string.h>

enum { LARGEST_STRUCT = 4096 };

static cumr_status check_struct_size(const char *name, size_t size) {
    if (size >= sizeof size && size <= LARGEST_STRUCT) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                     "%s->struct_size is %zu; set it to sizeof the struct", name, size);
}

cumr_status cumr_read_struct(const char *name, const void *theirs, void *ours, size_t our_size) {
    memset(ours, 0, our_size);
    if (!theirs) return CUMR_OK;
    size_t size = *(const size_t *)theirs;
    CUMR_TRY(check_struct_size(name, size));
    for (size_t i = our_size; i < size; i++)
        if (((const char *)theirs)[i])
            return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                             "%s sets a field that cumr " CUMR_VERSION " does not know", name);
    memcpy(ours, theirs, size < our_size ? size : our_size);
    return CUMR_OK;
}

cumr_status cumr_write_struct(const char *name, const void *ours, size_t our_size, void *theirs) {
    size_t size = *(size_t *)theirs;
    CUMR_TRY(check_struct_size(name, size));
    memset(theirs, 0, size);
    memcpy(theirs, ours, size < our_size ? size : our_size);
    *(size_t *)theirs = size;
    return CUMR_OK;
}
