/* What cumr's own tests may do to the simulator in the library. They find it with dlsym. */
#pragma once

#include "driver/driver.h"

typedef struct {
    void (*configure)(int count, size_t memory);
    CUresult (*hold)(int device, CUstream handle);
    CUresult (*resume)(int device, CUstream handle);
    size_t (*stalls)(void);
    size_t (*violations)(void);
    void (*fail_device)(void);
} sim_controls;

extern __attribute__((visibility("default"))) const sim_controls cumr_sim_driver_controls;
