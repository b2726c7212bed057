#include "hosts/run/program.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { MOST_INTERPRETERS = 4 }; /* as in Linux */

extern const ElfW(Ehdr) __ehdr_start; /* the header of the file that this code is in */

static int why_not_runnable(const char *path) {
    struct stat file;
    if (stat(path, &file) != 0) return errno;
    if (S_ISDIR(file.st_mode)) return EISDIR;
    return S_ISREG(file.st_mode) && access(path, X_OK) == 0 ? 0 : EACCES;
}

int run_program_find(const char *name, char path[PATH_MAX]) {
    const char *folders = getenv("PATH");
    int cause = ENOENT;
    if (strchr(name, '/'))
        return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX ? why_not_runnable(path)
                                                               : ENAMETOOLONG;
    for (const char *at = folders ? folders : "/bin:/usr/bin", *end;; at = end + 1) {
        end = strchrnul(at, ':');
        if (snprintf(path, PATH_MAX, "%.*s%s/%s", (int)(end - at), at, end == at ? "." : "", name) <
            PATH_MAX) {
            int why = why_not_runnable(path);
            if (!why) return 0;
            if (why == EACCES && access(path, F_OK) == 0) cause = EACCES;
        }
        if (!*end) return cause;
    }
}

static void obstruct(run_obstacle *found, run_obstacle_kind kind, const char *cause) {
    found->kind = kind;
    found->cause = cause;
}

static void check_elf(int fd, const ElfW(Ehdr) * header, run_obstacle *found) {
    bool is_foreign = header->e_ident[EI_CLASS] != __ehdr_start.e_ident[EI_CLASS] ||
                      header->e_machine != __ehdr_start.e_machine;
    if (is_foreign) obstruct(found, RUN_FOREIGN, "is for another kind of processor");
    else obstruct(found, RUN_OPAQUE, "is linked statically");
    for (size_t i = 0; i < header->e_phnum && !is_foreign; i++) {
        ElfW(Phdr) segment;
        char loader[RUN_HEAD_SIZE] = "";
        off_t offset = (off_t)(header->e_phoff + i * header->e_phentsize);
        if (pread(fd, &segment, sizeof segment, offset) != sizeof segment) return;
        if (segment.p_type != PT_INTERP) continue;
        if (pread(fd, loader, sizeof loader - 1, (off_t)segment.p_offset) < 0) return;
        if (strstr(loader, "ld-musl")) obstruct(found, RUN_FOREIGN, "uses the musl C library");
        else obstruct(found, RUN_OPEN, NULL);
        return;
    }
}

static void check_privileges(const char *path, const struct stat *file, run_obstacle *found) {
    if (file->st_mode & S_ISUID && file->st_uid != getuid())
        obstruct(found, RUN_PRIVILEGED, "is setuid");
    else if (file->st_mode & S_ISGID && file->st_mode & S_IXGRP && file->st_gid != getgid())
        obstruct(found, RUN_PRIVILEGED, "is setgid");
    else if (getuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0)
        obstruct(found, RUN_PRIVILEGED, "has file capabilities");
}

/* True for a script, whose interpreter is then in found. A file of no known kind is for the shell,
 * and one that is missing is for exec to refuse. */
static bool check_file(const char *path, run_obstacle *found) {
    struct stat file;
    union {
        char text[RUN_HEAD_SIZE + 1];
        ElfW(Ehdr) elf;
    } head = {{0}};
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode)) return false;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, head.text, RUN_HEAD_SIZE) < 0)
        obstruct(found, RUN_OPAQUE, "cannot be read");
    else if (memcmp(head.text, ELFMAG, SELFMAG) == 0) check_elf(fd, &head.elf, found);
    if (fd >= 0) close(fd);
    if (strncmp(head.text, "#!", 2) != 0) {
        check_privileges(path, &file, found);
        return false;
    }
    char *interpreter = head.text + 2 + strspn(head.text + 2, " \t");
    interpreter[strcspn(interpreter, " \t\n")] = '\0';
    memcpy(found->interpreter, interpreter, strlen(interpreter) + 1);
    return true;
}

run_obstacle run_program_check(const char *path) {
    run_obstacle found = {.kind = RUN_OPEN};
    for (int depth = 0; depth <= MOST_INTERPRETERS && check_file(path, &found); depth++)
        path = found.interpreter;
    return found;
}
