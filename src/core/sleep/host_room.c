#include "core/sleep/host_room.h"

#include "core/base/values.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_MARGIN ((size_t)1 << 30)

const char *cumr_system_root = "";

/* The number after the first word that is key, or with "" the one that the file begins with. */
static size_t read_number(const char *folder, const char *name, const char *key, size_t fallback) {
    char path[2 * PATH_MAX], line[256], *end;
    size_t length = strlen(key), number = fallback;
    snprintf(path, sizeof path, "%s%s/%s", cumr_system_root, folder, name);
    FILE *file = fopen(path, "re");
    while (file && fgets(line, sizeof line, file)) {
        if (strncmp(line, key, length) != 0) continue;
        size_t found = strtoull(line + length, &end, 10);
        if (end != line + length) number = found;
        break;
    }
    if (file) fclose(file);
    return number;
}

typedef struct {
    const char *controller, *mount, *limit, *usage, *active_files, *inactive_files;
} hierarchy;

static const hierarchy hierarchies[] = {
    {"::", "/sys/fs/cgroup", "memory.max", "memory.current", "active_file ", "inactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "total_active_file ", "total_inactive_file "}};

/* In a container only the top of the path may exist. The pages of files can be dropped. */
static void narrow(cumr_host_room *room, const hierarchy *kind, const char *group) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%.*s", kind->mount, (int)strcspn(group, "\n"), group);
    for (char *end = folder + strlen(folder); end >= folder + strlen(kind->mount);
         end = strrchr(folder, '/')) {
        *end = '\0';
        size_t limit = read_number(folder, kind->limit, "", CUMR_NO_LIMIT);
        if (limit == CUMR_NO_LIMIT) continue;
        size_t files = read_number(folder, "memory.stat", kind->active_files, 0) +
                       read_number(folder, "memory.stat", kind->inactive_files, 0);
        size_t used = cumr_less(read_number(folder, kind->usage, "", 0), files);
        room->total = cumr_min(room->total, limit);
        room->available = cumr_min(room->available, cumr_less(limit, used));
    }
}

static size_t read_kibibytes(const char *key) {
    size_t count = read_number("/proc", "meminfo", key, CUMR_NO_LIMIT);
    return count < CUMR_NO_LIMIT / 1024 ? count * 1024 : CUMR_NO_LIMIT;
}

cumr_host_room cumr_host_room_read(void) {
    cumr_host_room room = {read_kibibytes("MemTotal:"), read_kibibytes("MemAvailable:")};
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", cumr_system_root);
    FILE *groups = fopen(line, "re");
    while (groups && fgets(line, sizeof line, groups))
        for (size_t i = 0; i < sizeof hierarchies / sizeof *hierarchies; i++) {
            const char *found = strstr(line, hierarchies[i].controller);
            if (found) narrow(&room, &hierarchies[i], found + strlen(hierarchies[i].controller));
        }
    if (groups) fclose(groups);
    if (room.available != CUMR_NO_LIMIT)
        room.available = cumr_less(room.available, cumr_min(room.total / 32, LARGEST_MARGIN));
    return room;
}
