/* The simulator as a library with the driver's soname, for `cumr run --backend sim`. These files
 * add what programs call and cumr itself does not. */
#pragma once

#include "driver/sim/sim.h"

typedef struct {
    const char *name;
    int version;
    bool is_per_thread;
    void (*function)(void);
} library_row;

/* The linker gathers the rows, among which cuGetProcAddress searches. */
#define LIBRARY_ROW(function, name, version, is_per_thread)                                        \
    static const library_row row_of_##function                                                     \
        __attribute__((used, section("library_rows"), aligned(__alignof__(library_row)))) = {      \
            name, version, is_per_thread, (void (*)(void))(function)}

/* Begins the definition of one of the driver's functions. */
#define LIBRARY_FORM(function, name, suffix, version, is_per_thread, parameters)                   \
    CUresult function parameters SIM_SYMBOL(name suffix);                                          \
    LIBRARY_ROW(function, name, version, is_per_thread);                                           \
    CUresult function parameters
#define LIBRARY_CALL(function, name, suffix, version, parameters)                                  \
    LIBRARY_FORM(function, #name, suffix, version, false, parameters)

/* memory.c */
void library_free_all(const sim_device *device);
