/* Finding devices on which a log replays, by trying them. */
#include "cli/replay/replay.h"

#define USUAL_DEVICE ((uint64_t)80 << 30)

/* The least that fits, to a page, between one size that does not and one that does. */
static uint64_t bisect(const replay_job *job, size_t policy, uint64_t failing, uint64_t fitting) {
    for (;;) {
        uint64_t first = failing / DEVICE_PAGE + 1, last = (fitting - 1) / DEVICE_PAGE;
        if (first > last) return fitting;
        uint64_t middle = (first + last) / 2 * DEVICE_PAGE;
        *(play_fits(job, policy, middle) ? &fitting : &failing) = middle;
    }
}

/* Upwards from a size that fails, in growing strides; 0 if not even the largest will do. */
static uint64_t search_up(const replay_job *job, size_t policy, uint64_t failing, uint64_t stride,
                          uint64_t largest) {
    for (stride = cumr_max(stride, DEVICE_PAGE); failing < largest; stride *= 8) {
        uint64_t size = cumr_min((failing + stride) / DEVICE_PAGE * DEVICE_PAGE, largest);
        if (play_fits(job, policy, size)) return bisect(job, policy, failing, size);
        failing = size;
    }
    return 0;
}

/* A policy can behave otherwise on a device that is no larger than its peak: the cache takes
 * smaller pages there, and a limit may be a share of the device. */
static uint64_t confirm_peak(const replay_job *job, size_t policy) {
    const replay_outcome *outcome = &job->outcomes[policy];
    uint64_t peak = outcome->measured_reserved;
    if (peak < DEVICE_PAGE || peak >= outcome->device_memory || play_fits(job, policy, peak))
        return peak;
    uint64_t found =
        search_up(job, policy, peak, 4 * (uint64_t)DEVICE_PAGE, outcome->device_memory);
    return found ? found : outcome->device_memory;
}

/* Only a policy that spills can do with less than is requested. */
static uint64_t find_smallest(const replay_job *job, size_t policy) {
    const replay_outcome *outcome = &job->outcomes[policy];
    uint64_t requested = job->tape.figures.peak_requested;
    uint64_t too_small =
        cumr_min(cumr_less(requested, 1), LARGEST_DEVICE) / DEVICE_PAGE * DEVICE_PAGE;
    if (too_small && play_fits(job, policy, too_small)) return bisect(job, policy, 0, too_small);
    if (!outcome->failures && outcome->peak_reserved > too_small)
        return bisect(job, policy, too_small, cumr_max(outcome->peak_reserved, DEVICE_PAGE));
    uint64_t largest = cumr_max(16 * cumr_max(too_small, outcome->device_memory), USUAL_DEVICE);
    return search_up(job, policy, too_small, too_small / 64, cumr_min(largest, LARGEST_DEVICE));
}

void find_device_sizes(const replay_job *job, size_t policy) {
    replay_outcome *outcome = &job->outcomes[policy];
    outcome->peak_reserved = outcome->measured_reserved;
    if (outcome->faults || files_is_pipe(job->options.policies[policy])) return;
    if (!outcome->failures) outcome->peak_reserved = confirm_peak(job, policy);
    if (job->options.wants_smallest) outcome->smallest_device = find_smallest(job, policy);
}
