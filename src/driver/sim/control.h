/* What the layers above may do to the simulator, besides calling it through the table. */
#pragma once

#include "driver/driver.h"

#include <stdbool.h>

enum { SIM_MAX_DEVICES = 16 };

/* report gets each violation, outside the simulator's lock. */
void sim_load(cumr_driver_table *table, void (*report)(const char *message));

void sim_configure(int count, size_t memory); /* 0 keeps a value */
void sim_fail_call(size_t n);
void sim_fail_device(void);
CUresult sim_hold(int device, CUstream handle);
CUresult sim_resume(int device, CUstream handle);
size_t sim_violations(void);
size_t sim_stalls(void);
bool sim_is_busy(void);

/* Counts the threads that will never resume a held stream. */
void sim_add_bystanders(int change);
