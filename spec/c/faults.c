/* Host faults are put into the import tables of the libraries. A malloc of our own would get the
 * calls of libc and of the test as well, and would stand in the way of a sanitizer's. */
#include "c/faults.h"

#include "c/check.h"
#include "core/base/thread.h"

#include <link.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
    const void *ptr;
    size_t size;
} request;

static fault plan;
static size_t calls_left; /* 0 once the fault has struck */
static bool is_armed, is_in_watched_state, spares_realloc;
static request refused;
static const char *blind_spot;

static bool strikes(fault_kind kind) {
    if (!is_armed || plan.kind != kind || !plan.n) return false;
    return calls_left ? --calls_left == 0 : plan.persists;
}

/* Lua collects its garbage and asks once more before it gives up. */
static bool strikes_twice(fault_kind kind, const void *ptr, size_t size) {
    if (plan.kind != kind) return false;
    bool is_retry = is_armed && refused.ptr == ptr && refused.size == size;
    refused = (request){0};
    if (is_retry) return true;
    if (!strikes(kind)) return false;
    refused = (request){ptr, size};
    return true;
}

static bool is_host_request(void) {
    return is_armed && !is_in_watched_state && !cumr_sim_is_busy();
}

static bool host_fails(void) {
    return is_host_request() && strikes(HOST);
}

static void *faulty_malloc(size_t size) {
    return host_fails() ? NULL : malloc(size);
}

static void *faulty_calloc(size_t count, size_t size) {
    return host_fails() ? NULL : calloc(count, size);
}

static void *faulty_aligned_alloc(size_t alignment, size_t size) {
    return host_fails() ? NULL : aligned_alloc(alignment, size);
}

static char *faulty_strdup(const char *text) {
    return host_fails() ? NULL : strdup(text);
}

static void *faulty_realloc(void *ptr, size_t size) {
    if (!size) {
        free(ptr);
        return NULL;
    }
    bool fails = !spares_realloc && is_host_request() && strikes_twice(HOST, ptr, size);
    return fails ? NULL : realloc(ptr, size);
}

static void *faulty_tsearch(const void *key, void **root, comparison_fn_t compare) {
    return !tfind(key, root, compare) && host_fails() ? NULL : tsearch(key, root, compare);
}

typedef void (*function)(void);

static const struct {
    const char *name;
    function replacement; /* NULL for those that the libraries do not use */
} allocators[] = {{"malloc", (function)faulty_malloc},
                  {"calloc", (function)faulty_calloc},
                  {"realloc", (function)faulty_realloc},
                  {"aligned_alloc", (function)faulty_aligned_alloc},
                  {"strdup", (function)faulty_strdup},
                  {"tsearch", (function)faulty_tsearch},
                  {"strndup", NULL},
                  {"reallocarray", NULL},
                  {"posix_memalign", NULL},
                  {"asprintf", NULL},
                  {"vasprintf", NULL},
                  {"open_memstream", NULL}};

static void redirect_import(const char *name, uintptr_t slot) {
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    for (size_t i = 0; i < COUNT_OF(allocators); i++) {
        if (strcmp(name, allocators[i].name) != 0) continue;
        if (allocators[i].replacement &&
            mprotect((void *)(slot & -page), page, PROT_READ | PROT_WRITE) == 0)
            *(function *)slot = allocators[i].replacement;
        else blind_spot = allocators[i].name;
    }
}

static uintptr_t dynamic_value(const struct dl_phdr_info *library, Elf64_Sxword tag) {
    for (const Elf64_Phdr *part = library->dlpi_phdr;
         part < library->dlpi_phdr + library->dlpi_phnum; part++) {
        if (part->p_type != PT_DYNAMIC) continue;
        for (const Elf64_Dyn *entry = (void *)(library->dlpi_addr + part->p_vaddr);
             entry->d_tag != DT_NULL; entry++)
            if (entry->d_tag == tag) return entry->d_un.d_val;
    }
    return 0;
}

/* Some loaders relocate these entries and some do not. */
static const void *dynamic_table(const struct dl_phdr_info *library, Elf64_Sxword tag) {
    uintptr_t address = dynamic_value(library, tag);
    return (void *)(address < library->dlpi_addr ? library->dlpi_addr + address : address);
}

static void redirect_table(const struct dl_phdr_info *library, Elf64_Sxword tag,
                           Elf64_Sxword size_tag) {
    const Elf64_Sym *symbols = dynamic_table(library, DT_SYMTAB);
    const char *names = dynamic_table(library, DT_STRTAB);
    const Elf64_Rela *imports = dynamic_table(library, tag);
    size_t count = dynamic_value(library, size_tag) / sizeof *imports;
    for (size_t i = 0; i < count; i++)
        redirect_import(names + symbols[ELF64_R_SYM(imports[i].r_info)].st_name,
                        library->dlpi_addr + imports[i].r_offset);
}

static int redirect_library(struct dl_phdr_info *library, size_t size, void *user) {
    (void)size, (void)user;
    const char *name = strrchr(library->dlpi_name, '/');
    if (name && (strstr(name, "/libcumr") || strstr(name, "/liblua"))) {
        redirect_table(library, DT_RELA, DT_RELASZ);
        redirect_table(library, DT_JMPREL, DT_PLTRELSZ);
    }
    return 0;
}

static void redirect_libraries(void) {
    static bool is_done;
    if (!is_done) dl_iterate_phdr(redirect_library, NULL);
    is_done = true;
}

const char *fault_blind_spot(void) {
    redirect_libraries();
    return blind_spot;
}

static lua_Alloc next_allocator;

static void *faulty_lua_allocator(void *user, void *ptr, size_t old_size, size_t size) {
    if (size > (ptr ? old_size : 0) && strikes_twice(LUA, ptr, size)) return NULL;
    is_in_watched_state = true;
    void *block = next_allocator(user, ptr, old_size, size);
    is_in_watched_state = false;
    return block;
}

/* The user pointer stays, since whoever set it may ask the state for it. */
void fault_watch(lua_State *L) {
    void *user;
    next_allocator = lua_getallocf(L, &user);
    lua_setallocf(L, faulty_lua_allocator, user);
}

void fault_spare_realloc(void) {
    spares_realloc = true;
}

void fault_plan(fault planned) {
    redirect_libraries();
    /* A thread with a slot of its own reuses records, which would hide their allocations. */
    cumr_this_thread()->slot = CUMR_SHARED_SLOT;
    plan = planned;
    calls_left = planned.n;
    is_armed = spares_realloc = false;
}

void fault_arm(void) {
    if (plan.kind == DRIVER) assert_ok(cumr_sim_fail_call(calls_left));
    refused = (request){0};
    is_armed = true;
}

/* Uses up the calls that the simulator's failure was still ahead by, and so learns how many. */
static size_t take_driver_calls_left(void) {
    int count;
    for (size_t ahead = 1; ahead <= calls_left; ahead++)
        if (cumr_driver.device_get_count(&count) != CUDA_SUCCESS) return ahead;
    return 0;
}

void fault_disarm(void) {
    if (is_armed && plan.kind == DRIVER) calls_left = take_driver_calls_left();
    is_armed = false;
}

bool fault_is_armed(void) {
    return is_armed;
}

void fault_cancel(void) {
    plan.persists = false;
}

bool fault_has_struck(void) {
    return plan.n && !calls_left;
}
