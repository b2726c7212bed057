/* A program that is not linked to the driver: bystander stub, bystander names LIBRARY, or
 * bystander WAY PROGRAM WORD. */
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *text_of(void *handle, const char *symbol) {
    const char *(*function)(void);
    void *address = dlsym(handle, symbol);
    if (!address) return dlerror() ? "none" : "none, and no error";
    memcpy(&function, &address, sizeof address);
    return function();
}

/* It prints what it finds, which must be the same with cumr and without. */
static int print_names(const char *path) {
    for (int round = 0; round < 2; round++) {
        puts(text_of(RTLD_DEFAULT, "cuMemFreeAsync"));
        puts(text_of(RTLD_NEXT, "cuGetProcAddress_v2"));
        puts(text_of(dlopen(NULL, RTLD_NOW), "nvmlDeviceGetMemoryInfo"));
        void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
        puts(text_of(library, "cudnnCreate"));
        puts(text_of(library, "cuInit"));
        puts(text_of(library, "what_i_find"));
    }
    return EXIT_SUCCESS;
}

/* The child gets an environment with only one variable, and two words. */
static int start(const char *way, char **words) {
    static char *variables[] = {"LD_PRELOAD=libm.so.6", NULL};
    pid_t child;
    int ending = -1;
    environ = way[strlen(way) - 1] == 'e' || *way == 'p' ? NULL : variables;
    if (strcmp(way, "execve") == 0) execve(*words, words, variables);
    if (strcmp(way, "execvpe") == 0) execvpe(*words, words, variables);
    if (strcmp(way, "execle") == 0) execle(*words, *words, words[1], NULL, variables);
    if (strcmp(way, "execv") == 0) execv(*words, words);
    if (strcmp(way, "execvp") == 0) execvp(*words, words);
    if (strcmp(way, "execl") == 0) execl(*words, *words, words[1], NULL);
    if (strcmp(way, "execlp") == 0) execlp(*words, *words, words[1], NULL);
    if (strcmp(way, "posix_spawn") == 0) posix_spawn(&child, *words, NULL, NULL, words, variables);
    if (strcmp(way, "posix_spawnp") == 0) posix_spawnp(&child, *words, NULL, NULL, words, NULL);
    if (strcmp(way, "fexecve") == 0) fexecve(open(*words, O_RDONLY), words, variables);
    wait(&ending);
    return ending != 0;
}

static int start_by_shell(const char *way, char **words) {
    char command[4096];
    snprintf(command, sizeof command, "'%s' %s", words[0], words[1]);
    clearenv();
    setenv("LD_PRELOAD", "libm.so.6", 1);
    /* NOLINTNEXTLINE(cert-env33-c) */
    return (strcmp(way, "system") == 0 ? system(command) : pclose(popen(command, "w"))) != 0;
}

/* As a program whose call of its own lazy stub has gone to a hook: the driver is not loaded yet. */
static int call_stub(void) {
    extern int cuInit(unsigned flags) __attribute__((weak));
    return printf("%d\n", cuInit(0)) < 0;
}

int main(int count, char **words) {
    if (count == 2) return call_stub();
    if (count < 3) return EXIT_FAILURE;
    if (strcmp(words[1], "system") == 0 || strcmp(words[1], "popen") == 0)
        return start_by_shell(words[1], words + 2);
    return strcmp(words[1], "names") == 0 ? print_names(words[2]) : start(words[1], words + 2);
}
