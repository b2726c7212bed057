#include "c/sweep_sources.h"

#include "c/adaptors.h"

/* A lower number is a source_flags, and its text names the adaptors that stand on it. */
enum {
    HOSTS = 1 << 16,
    HOST_MEMORY,
    PINNED_POOL,
    MANAGED,
    MANAGED_POOL,
    SHARED_POOL,
    SYNCHRONOUS,
    LEGACY_PINNED
};

/* clang-format off */
#define DEVICE_SOURCES                                                                             \
    {"pool", SOURCE_POOL, NULL},                                                                   \
    {"VMM", SOURCE_VMM, NULL},                                                                     \
    {"cache", SOURCE_CACHE, NULL},                                                                 \
    {"pinned pool", PINNED_POOL, NULL},                                                            \
    {"managed pool", MANAGED_POOL, NULL},                                                          \
    {"managed", MANAGED, NULL},                                                                    \
    {"shared pool", SHARED_POOL, NULL},                                                            \
    {"synchronous", SYNCHRONOUS, NULL},                                                            \
    {"legacy pinned", LEGACY_PINNED, NULL},                                                        \
    {"a host's", HOSTS, NULL},                                                                     \
    {"adapted pool", SOURCE_ADAPTED | SOURCE_POOL, NULL},                                          \
    {"adapted VMM", SOURCE_ADAPTED | SOURCE_VMM, NULL},                                            \
    {"adapted cache", SOURCE_ADAPTED | SOURCE_CACHE, NULL},                                        \
    {"counted cache", SOURCE_CACHE, "SQ"},                                                         \
    {"pool under four adaptors", SOURCE_POOL, "TLQF"}
/* clang-format on */

const sweep_variant device_sources[] = {DEVICE_SOURCES, {0}};
const sweep_variant all_sources[] = {DEVICE_SOURCES, {"host memory", HOST_MEMORY, NULL}, {0}};

static cumr_status create(size_t source, cumr_resource **mr) {
    const cumr_pinned_memory_options pinned = {.struct_size = sizeof pinned};
    const cumr_managed_memory_options managed = {.struct_size = sizeof managed,
                                                 .pooled = source == MANAGED_POOL};
    const cumr_device_memory_options shared = {.struct_size = sizeof shared, .ipc_enabled = true};
    switch (source) {
    case PINNED_POOL: return cumr_pinned_memory_resource_create(0, &pinned, mr);
    case MANAGED:
    case MANAGED_POOL: return cumr_managed_memory_resource_create(0, &managed, mr);
    case SHARED_POOL: return cumr_device_memory_resource_create(0, &shared, mr);
    case SYNCHRONOUS: return cumr_synchronous_memory_resource_create(0, mr);
    case LEGACY_PINNED: return cumr_legacy_pinned_memory_resource_create(0, mr);
    default: return probe_create(NULL, source == HOSTS ? 0 : CUMR_NO_DEVICE, mr);
    }
}

cumr_resource *variant_source_create(void) {
    cumr_resource *mr;
    const char *layers = playing.variant.text ? playing.variant.text : "";
    if (playing.variant.number < HOSTS)
        return stack_on(layers, source_create((source_flags)playing.variant.number));
    assert_ok(create(playing.variant.number, &mr));
    return mr;
}
