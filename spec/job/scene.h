/* Programs that know no cumr, which spec/job_spec.lua starts under `cumr run`. They are linked to
 * the driver, and so run on a GPU and on the simulator alike. A scene prints nothing if all is
 * well.
 */
#pragma once

#include "hosts/run/simulator/controls.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((size_t)1 << 20)
#define LIMIT (256 * MIB) /* which the spec gives, unless a scene says otherwise */

_Noreturn void scene_fail(const char *file, int line, const char *text, long long found,
                          long long wanted);

#define EQUAL(found, wanted)                                                                       \
    do {                                                                                           \
        long long scene_found = (long long)(found), scene_wanted = (long long)(wanted);            \
        if (scene_found != scene_wanted)                                                           \
            scene_fail(__FILE__, __LINE__, #found, scene_found, scene_wanted);                     \
    } while (0)
#define AT_MOST(found, most)                                                                       \
    do {                                                                                           \
        long long scene_found = (long long)(found), scene_most = (long long)(most);                \
        if (scene_found > scene_most)                                                              \
            scene_fail(__FILE__, __LINE__, #found, scene_found, scene_most);                       \
    } while (0)
#define CHECK(condition) EQUAL(!!(condition), 1)
#define OK(call) EQUAL(call, CUDA_SUCCESS)
#define REFUSED(call) EQUAL(call, CUDA_ERROR_OUT_OF_MEMORY)

/* Defines a scene, which gets the word after its name, or "". */
typedef struct {
    const char *name;
    void (*play)(const char *word);
} scene;
#define SCENE(name)                                                                                \
    static void play_##name(const char *word);                                                     \
    static const scene scene_##name                                                                \
        __attribute__((used, section("scenes"))) = {#name, play_##name};                           \
    static void play_##name(__attribute__((unused)) const char *word)

extern const sim_controls *simulator; /* NULL on a GPU */

CUcontext open_device(int device); /* its primary context becomes current */
CUstream new_stream(void);
CUmemAllocationProp on_device(int device);

size_t seen_free(void); /* as the program is told */
size_t true_free(void); /* as the driver has it */
void *true_function(const char *symbol);

/* The program's next allocations can have the whole limit, and no more. */
void check_all_is_free(void);

/* Holds back the stream's later work until a thread of its own has waited a moment. */
void hold_briefly(CUstream stream);
bool is_still_held(void);

/* kinds.c: each kind of memory. */
typedef struct {
    CUdeviceptr ptr; /* 0 for an array */
    size_t size;
    void *handle;
} block;

typedef struct {
    const char *name;
    CUresult (*allocate)(block *made,
                         CUstream stream); /* size is set, in whole MiB but for plain */
    void (*release)(const block *made, CUstream stream);
} kind;
extern const kind kinds[];
extern const size_t kind_count;
const kind *kind_named(const char *name);
