/* The log reader's input, in place of cumr-lua's: Python unpacks it, so it needs no zlib here. */
#pragma once

#include "core/base/status.h"

#include <stdio.h>

#define GZIP_MAGIC "\x1F\x8B"
#define XZ_MAGIC "\3757zXZ"

typedef struct {
    FILE *file;
    bool is_cut;
} log_source, log_input;

#define input_open(self, source) ((*(self) = (source)).file ? CUMR_OK : CUMR_NO_HOST_MEMORY())
#define input_close(self) ((self)->file ? fclose((self)->file) : 0)
#define input_read(self, to, room, count) (*(count) = fread(to, 1, room, (self)->file), CUMR_OK)
#define input_refuse(what) CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "it is %s, and not CSV", what)
