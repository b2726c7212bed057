/* Sleep and wake: memory leaves the device by tag, and comes back at the same addresses.
 *
 * All of a VirtualMemoryResource can sleep, and in a cache the tags that cumr_let_sleep names. In
 * these functions, `mr` is one of the two, or a policy's resource or an adaptor that stands on
 * such. For a policy, the allocations from before a reload are included. See docs/sleep.md. */
#ifndef CUMR_SLEEP_H
#define CUMR_SLEEP_H

#include <cumr/buffer.h>

/* The options of cumr_let_sleep. */
typedef struct cumr_let_sleep_options {
    size_t struct_size;
    bool discard;      /* The tag's contents are never saved. */
    bool from_outside; /* The commands `cumr sleep` and `cumr wake` may move it. */
} cumr_let_sleep_options;

/* Lets a tag sleep, with all beneath it. From now on, every cache of the process gives that tag
 * pages of its own. If the last part of `tag` is `*`, each tag in that place sleeps by itself. A
 * second call for a tag replaces its options, which may be NULL. It loads no driver. */
CUMR_API cumr_status cumr_let_sleep(const char *tag, const cumr_let_sleep_options *options);

/* The memory that cumr_virtual_sleep was asked to give back, and could not. */
typedef struct cumr_left_awake {
    size_t struct_size;
    size_t bytes;    /* The total, which the other fields split by cause. */
    size_t exported; /* It was exported, so another process may be using it. */
    size_t imported; /* It was imported from another process. */
    size_t
        other_tags; /* It lies in memory that also serves tags which this sleep does not cover. */
    size_t in_use;  /* cumr_stay_awake_begin has been called for its tag. */
} cumr_left_awake;

/* The options of cumr_virtual_sleep. */
typedef struct cumr_sleep_options {
    size_t struct_size;
    /* Only the allocations with this tag, or with one beneath it, go to sleep. By default all that
     * can do. */
    const char *tag;
    /* Makes no copy on the host, so the contents are undefined after waking. */
    bool discard;
    /* If this is not NULL, it is filled in with what could not go to sleep. */
    cumr_left_awake *left_awake;
} cumr_sleep_options;

/* Gives the physical memory of allocations back to the device, and returns when that is free. It
 * first waits for the device, and copies the contents to the host. The allocations keep their
 * addresses, but until cumr_virtual_wake they can only be released. `bytes` gets the physical
 * memory that went to sleep. Both it and `options` may be NULL.
 *
 * Fails with CUMR_ERROR_INVALID_ARGUMENT during a capture, and for a tag of a cache that may not
 * sleep. Fails with CUMR_ERROR_OUT_OF_MEMORY if the host or the disk has no room for the copy, and
 * with CUMR_ERROR_IO if the file cannot be written. Nothing goes to sleep then. */
CUMR_API cumr_status cumr_virtual_sleep(cumr_resource *mr, const cumr_sleep_options *options,
                                        size_t *bytes);

/* The options of cumr_virtual_wake. */
typedef struct cumr_wake_options {
    size_t struct_size;
    /* Only the allocations with this tag, or with one beneath it, wake. By default all do. */
    const char *tag;
    /* A tag that goes to sleep in the same call, so that the copies run in both directions at once.
     * It sleeps also if the wake then finds no room. */
    const char *instead_of;
} cumr_wake_options;

/* Puts physical memory back under sleeping allocations, and restores the contents that were saved.
 * It asks for room as an allocation does, and fails as one does. It wakes all of them, or none.
 * `bytes` gets the physical memory that woke. Both it and `options` may be NULL. */
CUMR_API cumr_status cumr_virtual_wake(cumr_resource *mr, const cumr_wake_options *options,
                                       size_t *bytes);

/* Says whether cumr_virtual_sleep has taken the buffer's memory away. Such a buffer can only be
 * released. */
CUMR_API bool cumr_buffer_is_asleep(const cumr_buffer *buffer);

/* Keeps a tag, and all beneath it, from falling asleep until cumr_stay_awake_end. It wakes nothing,
 * so call it before cumr_virtual_wake and the work that uses the memory. The calls are counted, for
 * the whole process. NULL stands for all tags. */
CUMR_API cumr_status cumr_stay_awake_begin(const char *tag);

/* Ends one cumr_stay_awake_begin for that tag, on any thread. The work need only be queued by
 * then, since a sleep waits for the device. Fails if there is none to end. */
CUMR_API cumr_status cumr_stay_awake_end(const char *tag);

/* A tag that has pages of its own in a cache. */
typedef struct cumr_sleeper {
    size_t struct_size;
    const char *tag;     /* The tag, which has those beneath it. */
    size_t bytes;        /* The physical memory that it has, or needs to wake. */
    bool is_asleep;      /* Whether it is asleep. */
    bool is_in_use;      /* Whether it is being kept awake, or has only shared pages. */
    double idle_seconds; /* The time since it last allocated, or was asked to wake. */
} cumr_sleeper;

/* Receives one such tag. It runs under no lock, so it may call cumr. `sleeper` is a copy that is
 * valid until it returns. */
typedef void (*cumr_sleeper_visitor)(void *user, const cumr_sleeper *sleeper);

/* Calls `visit` for each tag that has such pages, the least recently used first. */
CUMR_API cumr_status cumr_sleepers_visit(cumr_resource *mr, cumr_sleeper_visitor visit, void *user);

/* The options of cumr_host_copies_configure. */
typedef struct cumr_host_copies_options {
    size_t struct_size;
    /* Frees pinned memory at each wake. By default it is kept, which makes the next sleep quick. */
    bool free_at_wake;
    /* The most memory to pin for copies, by default half of the host's. Give 1 to pin none. */
    size_t pinned_limit;
    /* A folder in which a file takes what is not pinned. By default ordinary memory does. */
    const char *directory;
} cumr_host_copies_options;

/* Says where the process keeps the contents of sleeping memory, from the next sleep on. NULL gives
 * the defaults. Fails with CUMR_ERROR_IO if no file can be made in the folder. */
CUMR_API cumr_status cumr_host_copies_configure(const cumr_host_copies_options *options);

/* What the process's copies take of the host. */
typedef struct cumr_host_copies_usage {
    size_t struct_size;
    size_t pinned_bytes;   /* Pinned memory, including what is kept for the next sleep. */
    size_t ordinary_bytes; /* Memory that is not pinned. */
    size_t file_bytes;     /* Space in files. */
} cumr_host_copies_usage;

/* Fills in `usage`. It loads no driver. */
CUMR_API cumr_status cumr_host_copies_get_usage(cumr_host_copies_usage *usage);

#endif
