/* Blocks sent to other processes, as PyTorch does it: a handle that is only bytes travels by any
 * means, and names the sender's memory for as long as the block lives. C++ includes this file. */
#pragma once

#include <cumr/device.h>

enum { CUMR_TORCH_HANDLE_ROOM = 256 };

typedef struct {
    char bytes[CUMR_TORCH_HANDLE_ROOM];
    size_t size;
    ptrdiff_t offset; /* of the block, from the address that an import gives */
} cumr_torch_handle;

/* A block that is shared twice has the same handle, and no later block has that handle. */
CUMR_API cumr_status cumr_torch_share(int device, void *ptr, size_t size,
                                      cumr_torch_handle *handle);

/* Before a shared block is freed. Imports that exist stay mapped, and new ones fail. */
CUMR_API void cumr_torch_unshare(void *ptr);

/* False for a handle of PyTorch's own allocator. */
CUMR_API bool cumr_torch_is_own_handle(const char *bytes, size_t size);

typedef struct cumr_torch_import cumr_torch_import;

/* Maps the block for device. Closing waits for the device first, as cudaIpcCloseMemHandle does. */
CUMR_API cumr_status cumr_torch_import_open(const char *bytes, size_t size, int device,
                                            cumr_torch_import **import, void **ptr);
CUMR_API void cumr_torch_import_close(cumr_torch_import *import);
