/* What `cumr run` tells the processes of a job: environment variables with one prefix. */
#pragma once

#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define RUN_PREFIX "CUMR_RUN_"
#define RUN_PRELOAD RUN_PREFIX "PRELOAD"           /* what LD_PRELOAD must have; always set */
#define RUN_LIBRARY_PATH RUN_PREFIX "LIBRARY_PATH" /* what LD_LIBRARY_PATH must have */
#define RUN_LIMIT RUN_PREFIX "LIMIT"               /* in bytes */
#define RUN_SHARE RUN_PREFIX "SHARE"               /* a second limit, in RUN_WHOLE_DEVICE's parts */
#define RUN_POLICY RUN_PREFIX "POLICY"             /* an absolute path, or RUN_PLAIN_CACHE */
#define RUN_SETTING RUN_PREFIX "SETTING_"          /* and a number from 0: NAME=VALUE */
#define RUN_TRACE RUN_PREFIX "TRACE"               /* as it was typed, with its fields */
#define RUN_TRACE_FOLDER RUN_PREFIX "TRACE_FOLDER" /* what comes before that */
#define RUN_QUIET RUN_PREFIX "QUIET"

#define RUN_PLAIN_CACHE "cache"

enum { RUN_WHOLE_DEVICE = 1000000000, RUN_MOST_SETTINGS = 256 };

/* These are in one folder. */
#define RUN_PRELOAD_FILE "libcumr_preload.so"
#define RUN_ENGINE_FILE "libcumr_run.so"
#define RUN_SIMULATOR_FILE "libcumr_sim_driver.so"

/* getenv, for any list of variables. */
static inline const char *run_variable(char *const *variables, const char *name) {
    size_t length = strlen(name);
    for (; variables && *variables; variables++)
        if (strncmp(*variables, name, length) == 0 && (*variables)[length] == '=')
            return *variables + length + 1;
    return NULL;
}

/* The loader takes no LD_PRELOAD for a program that gains privileges. NULL if this one does not. */
static inline const char *run_privilege_of(const char *path) {
    struct stat file;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode)) return NULL;
    if (file.st_mode & S_ISUID && file.st_uid != getuid()) return "is setuid";
    if (file.st_mode & S_ISGID && file.st_mode & S_IXGRP && file.st_gid != getgid())
        return "is setgid";
    bool has_capabilities = getuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0;
    return has_capabilities ? "has file capabilities" : NULL;
}
