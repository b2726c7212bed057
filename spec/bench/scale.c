/* Host memory and time for each live allocation, at a thousand and at a million.
 *
 * They are freed and replaced in an order that is random but for this program's own array. The
 * resource is a pool, but the driver's allocate and free are replaced by two that only hand out
 * numbers, the last one freed first. So the time and memory are cumr's share. */
#include "bench/bench.h"

#include <cumr/binding.h>

#include <lauxlib.h>
#include <lualib.h>
#include <malloc.h>

enum { ROUNDS = 3, PAIRS = 500000, BYTES = 1024 };

typedef struct {
    const char *name;
    void (*put)(size_t index);
    void (*take)(size_t index);
} kind;

static cumr_resource *mr;
static void **slots;
static lua_State *L;

static CUstream stream;
static CUdeviceptr highest, last_freed;

static CUresult next_address(CUdeviceptr *ptr, size_t size, CUmemoryPool pool, CUstream on) {
    (void)pool, (void)on;
    *ptr = last_freed ? last_freed : (highest += size);
    last_freed = 0;
    return CUDA_SUCCESS;
}

static CUresult note_address(CUdeviceptr ptr, CUstream on) {
    (void)on;
    last_freed = ptr;
    return CUDA_SUCCESS;
}

static void put_pointer(size_t index) {
    must(cumr_allocate(mr, BYTES, stream, &slots[index]));
}

static void take_pointer(size_t index) {
    must(cumr_deallocate(mr, slots[index]));
}

static void put_buffer(size_t index) {
    must(cumr_buffer_allocate(mr, BYTES, stream, (cumr_buffer **)&slots[index]));
}

static void take_buffer(size_t index) {
    must(cumr_buffer_release(slots[index]));
}

enum { LUA_RESOURCE = 1, LUA_SLOTS };

static void put_lua(size_t index) {
    lua_getfield(L, LUA_RESOURCE, "allocate");
    lua_pushvalue(L, LUA_RESOURCE);
    lua_pushinteger(L, BYTES);
    lua_call(L, 2, 1);
    lua_rawseti(L, LUA_SLOTS, (lua_Integer)index + 1);
}

static void take_lua(size_t index) {
    lua_rawgeti(L, LUA_SLOTS, (lua_Integer)index + 1);
    lua_getfield(L, -1, "close");
    lua_insert(L, -2);
    lua_call(L, 1, 0);
}

static double heap_bytes(void) {
    lua_gc(L, LUA_GCCOLLECT);
    lua_gc(L, LUA_GCCOLLECT);
    struct mallinfo2 heap = mallinfo2();
    return (double)(heap.uordblks + heap.hblkhd);
}

static void measure(const kind *self, size_t live) {
    must(cumr_device_memory_resource_create(0, NULL, &mr));
    slots = calloc(live, sizeof *slots);
    uint32_t *order = shuffled(live);
    L = luaL_newstate();
    luaL_openlibs(L);
    luaopen_cumr(L);
    lua_settop(L, 0);
    if (self->put == put_lua) cumr_lua_push_resource(L, mr);
    lua_createtable(L, (int)live, 0);

    double before = heap_bytes(), times[ROUNDS];
    for (size_t i = 0; i < live; i++) self->put(order[i]);
    printf("%s.%zu.bytes %.1f\n", self->name, live, (heap_bytes() - before) / (double)live);
    for (size_t round = 0, index = 0; round < ROUNDS; round++) {
        double start = now_ns();
        for (size_t i = 0; i < PAIRS; i++, index = index + 1 < live ? index + 1 : 0) {
            self->take(index);
            self->put(index);
        }
        times[round] = (now_ns() - start) / PAIRS;
    }
    printf("%s.%zu.time %.1f\n", self->name, live, median(times, ROUNDS));
    for (size_t i = 0; i < live; i++) self->take(i);
    lua_close(L);
    free(order);
    free(slots);
    cumr_resource_release(mr);
}

int main(void) {
    static const kind kinds[] = {{"pointers", put_pointer, take_pointer},
                                 {"buffers", put_buffer, take_buffer},
                                 {"lua", put_lua, take_lua}};
    static const size_t counts[] = {1000, 1000000};
    stream = open_device();
    cumr_driver.pool_allocate = next_address;
    cumr_driver.pool_free = note_address;
    for (size_t c = 0; c < sizeof counts / sizeof *counts; c++)
        for (size_t k = 0; k < sizeof kinds / sizeof *kinds; k++) measure(&kinds[k], counts[c]);
    return 0;
}
