/* Finding the program, and whether the loader will preload a library into it. */
#include "cli/run/run.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

enum { HEAD_SIZE = 256, MOST_INTERPRETERS = 4 }; /* as in Linux */

extern const ElfW(Ehdr) __ehdr_start; /* this program's own header */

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

/* NULL if there is no obstacle. */
static const char *obstacle_in_elf(int fd, const ElfW(Ehdr) * header) {
    if (header->e_ident[EI_CLASS] != __ehdr_start.e_ident[EI_CLASS] ||
        header->e_machine != __ehdr_start.e_machine)
        return "is for another kind of processor";
    for (size_t i = 0; i < header->e_phnum; i++) {
        ElfW(Phdr) segment;
        char loader[HEAD_SIZE] = "";
        off_t offset = (off_t)(header->e_phoff + i * header->e_phentsize);
        if (pread(fd, &segment, sizeof segment, offset) != sizeof segment) return "is damaged";
        if (segment.p_type != PT_INTERP) continue;
        if (pread(fd, loader, sizeof loader - 1, (off_t)segment.p_offset) < 0) return "is damaged";
        return strstr(loader, "ld-musl") ? "uses the musl C library" : NULL;
    }
    return "is linked statically";
}

/* The library goes into a script's interpreter. A file of any other kind is for the shell. */
static cumr_status check(const char *path, int depth) {
    union {
        char text[HEAD_SIZE + 1];
        ElfW(Ehdr) elf;
    } head = {{0}};
    const char *obstacle = NULL;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 && errno != EACCES) return CUMR_OK; /* exec has the last word */
    if (fd < 0 || read(fd, head.text, HEAD_SIZE) < 0) obstacle = "cannot be read";
    else if (memcmp(head.text, ELFMAG, SELFMAG) == 0) obstacle = obstacle_in_elf(fd, &head.elf);
    if (fd >= 0) close(fd);
    if (strncmp(head.text, "#!", 2) == 0) {
        char *interpreter = head.text + 2 + strspn(head.text + 2, " \t");
        interpreter[strcspn(interpreter, " \t\n")] = '\0';
        return depth < MOST_INTERPRETERS ? check(interpreter, depth + 1) : CUMR_OK;
    }
    const char *privilege = run_privilege_of(path);
    if (!privilege && !obstacle) return CUMR_OK;
    return CUMR_FAIL(
        CUMR_ERROR_NOT_SUPPORTED,
        "%s %s, so cumr cannot get into it and nothing would be counted or limited. If "
        "it only starts the real program, put cumr run before that",
        path, privilege ? privilege : obstacle);
}

cumr_status run_program_check(const char *path) {
    return check(path, 0);
}
