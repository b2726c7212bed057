/* Reading the options of a subcommand. */
#pragma once

#include "core/base/status.h"

#include <cumr/policy.h>

#include <getopt.h>

#define MISUSE(...) CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, __VA_ARGS__)

enum { WORDS_END = -1, WORDS_OPERAND = 1 };

typedef struct {
    char **words;
    int count;
    const char *letters;
    const struct option *names;
    int option;        /* the one that was read last */
    const char *value; /* its value, or "" */
} word_reader;

/* The words begin with the subcommand's name and end with NULL. The rest is as for getopt_long. */
word_reader words_begin(char **words, const char *letters, const struct option *names);

/* Fails for an option that is unknown or lacks its value. After the end, optind is at the rest. */
cumr_status words_next(word_reader *self);

/* For NAME=VALUE. The caller frees both texts, also after a failure. */
cumr_status words_split_setting(const char *value, cumr_setting *setting);

/* For a percentage of a device. what names it in an error. */
cumr_status words_parse_share(const char *what, const char *value, double *share);

/* As much as can be simulated: the cache reserves several times that in addresses, of 128 TiB. A
 * request for more is no real one, but comes from an underflow or the like. */
#define LARGEST_DEVICE ((uint64_t)16 << 40)

cumr_status words_parse_device_memory(const char *value, size_t *size);
