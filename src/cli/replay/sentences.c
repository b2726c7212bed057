/* What replay says to people, in the terminal and on the page. */
#include "cli/replay/replay.h"

#include <inttypes.h>
#include <string.h>

#define SAY(to, ...) write_escaped((to)->file, (to)->target, __VA_ARGS__)
#define BYTES(count) format_bytes(count).text

static void begin(const sentence_writer *to) {
    fputs(to->before, to->file);
}

static void end(const sentence_writer *to) {
    fputs(to->after, to->file);
}

#define SENTENCE(to, ...) (begin(to), SAY(to, __VA_ARGS__), end(to))

static short_text line(uint64_t number) {
    short_text result;
    snprintf(result.text, sizeof result.text, "%" PRIu64, number);
    return result;
}

void say_overview(const sentence_writer *to, const replay_job *job) {
    const log_figures *log = &job->tape.figures;
    const replay_outcome *first = job->outcomes;
    uint64_t replayed = log->logged_failures - log->absurd_failures;
    SENTENCE(to, "%s row%s on %s stream%s, asking for %s at the peak. Device: %s, %s.",
             format_count(log->rows).text, plural(log->rows), format_count(first->streams).text,
             plural(first->streams), BYTES(log->peak_requested), first->device,
             BYTES(first->device_memory));
    log_write_remarks(to->file, &job->tape, to->before, to->after);
    if (log->unmatched_frees)
        SENTENCE(to, "Skipped %s free%s with no allocation, as in a log begun mid-run.",
                 format_count(log->unmatched_frees).text, plural(log->unmatched_frees));
    if (replayed)
        SENTENCE(to, "Replayed %s request%s that failed in the job itself.",
                 format_count(replayed).text, plural(replayed));
    if (log->absurd_failures)
        SENTENCE(to,
                 "Skipped %s failed request%s of an absurd size, as from an underflow in the job. "
                 "Line %s asks for %s.",
                 format_count(log->absurd_failures).text, plural(log->absurd_failures),
                 line(log->absurd_line).text, BYTES(log->absurd_size));
    if (log->cut_line)
        SENTENCE(to, "The log is cut at line %s, which was skipped.", line(log->cut_line).text);
    if (log->doubtful_line)
        SENTENCE(to, "Line %s has no newline, so its size may be cut. It was replayed.",
                 line(log->doubtful_line).text);
}

void say_sizes(const sentence_writer *to, const replay_job *job, size_t policy) {
    const replay_outcome *outcome = &job->outcomes[policy];
    const char *name = options_policy_name(&job->options, policy);
    if (has_spilled(outcome) && !outcome->faults)
        SENTENCE(to,
                 "%s: at least %s of the peak was not in the device's memory, as when a policy "
                 "spills to managed or host memory.",
                 name, BYTES(outcome->peak_requested - outcome->measured_reserved));
    if (outcome->peak_reserved != outcome->measured_reserved)
        SENTENCE(
            to,
            "%s: it reserved %s here, but fails on a device of that size. Its peak is given as "
            "the next size on which it does not.",
            name, BYTES(outcome->measured_reserved));
    if (outcome->smallest_device)
        SENTENCE(to,
                 "%s: the smallest device on which the log replays has %s (--device-memory %sMiB).",
                 name, BYTES(outcome->smallest_device),
                 line((outcome->smallest_device + (1 << 20) - 1) >> 20).text);
    else if (job->options.wants_smallest && outcome->faults)
        SENTENCE(to, "%s: it has faults, so the smallest device was not looked for.", name);
    else if (job->options.wants_smallest)
        SENTENCE(to, "%s: a larger device does not help, so there is no smallest one.", name);
}

void say_failure(const sentence_writer *to, const replay_job *job, size_t policy) {
    const replay_failure *failure = &job->outcomes[policy].first_failure;
    if (job->outcomes[policy].failures)
        SENTENCE(to, "%s: first failure at line %s, %s %s: %s",
                 options_policy_name(&job->options, policy), line(failure->line).text,
                 failure->is_free ? "freeing" : "allocating", BYTES(failure->size),
                 failure->message);
}

static bool is_librarys(const char *frame) {
    return strstr(frame, "-packages/") || strstr(frame, "/lib/python");
}

void write_place(FILE *file, text_target target, const char *stack) {
    enum { MOST_SHOWN = 3 };
    char frame[CUMR_LONGEST_FRAME];
    for (size_t shown = 0; shown < MOST_SHOWN && stack_next_frame(&stack, frame);) {
        const char *package = strstr(frame, "-packages/");
        if (!shown || !is_librarys(frame))
            write_escaped(file, target, shown++ ? ", from %s" : "%s",
                          package ? package + strlen("-packages/") : frame);
    }
}

static void say_origin(const sentence_writer *to, const log_tape *tape, uint32_t tag,
                       uint32_t stack) {
    if (tag) SAY(to, " with the tag '%s'", names_text(&tape->tags, tag));
    if (stack) SAY(to, " at ");
    write_place(to->file, to->target, names_text(&tape->stacks, stack));
}

static void say_memory(const sentence_writer *to, const char *where,
                       const cumr_memory_state *memory, const char *tag) {
    static const char *const limits[] = {[CUMR_LIMIT_OF_DEVICE] = "The device",
                                         [CUMR_LIMIT_OF_PROCESS] = "The process's limit",
                                         [CUMR_LIMIT_OF_GROUP] = "The group's budget",
                                         [CUMR_LIMIT_OF_CACHE] = "The cache's limit",
                                         [CUMR_LIMIT_OF_QUOTA] = "The quota"};
    begin(to);
    SAY(to,
        "In the %s, %s was reserved: %s live, %s cached but unusable, %s pending on streams, %s "
        "held by graphs.",
        where, BYTES(memory->reserved), BYTES(memory->live), BYTES(cumr_memory_cached(memory)),
        BYTES(memory->pending), BYTES(memory->graphs));
    if (memory->limit != CUMR_LIMIT_OF_RESOURCE)
        SAY(to, " %s%s%s%s left %s.", limits[memory->limit], *tag ? " of '" : "", tag,
            *tag ? "'" : "", BYTES(memory->room));
    end(to);
}

void say_request(const sentence_writer *to, const log_tape *tape, const replay_moment *moment) {
    const cumr_memory_state *logged = tape_memory_at(tape, &moment->row);
    begin(to);
    SAY(to, "Line %s asks for %s", line(moment->row.line).text, BYTES(moment->row.size));
    say_origin(to, tape, moment->row.tag, moment->row.stack);
    SAY(to, ". It failed in the %s.",
        !moment->failed_in_job     ? "replay"
        : moment->failed_in_replay ? "job and in the replay"
                                   : "job. The replay's device had room for it");
    end(to);
    if (logged) say_memory(to, "job", logged, moment_limit_tag(moment, tape, logged).text);
    if (moment->failed_in_replay)
        say_memory(to, "replay", &moment->memory,
                   moment_limit_tag(moment, tape, &moment->memory).text);
}

static void say_growth(const sentence_writer *to, const log_tape *tape, const growth *what) {
    SAY(to, "%s in %s blocks", BYTES(what->bytes), format_count(what->blocks).text);
    if (what->tag && what->has_other_tags)
        SAY(to, " with tags like '%s'", names_text(&tape->tags, what->tag));
    say_origin(to, tape, what->has_other_tags ? 0 : what->tag, what->stack);
    SAY(to, ", such as %s at line %s", BYTES(what->example_size), line(what->example_line).text);
}

static void say_leak(const sentence_writer *to, const log_tape *tape, const replay_moment *moment) {
    const cumr_memory_state *memory = moment_memory(moment, tape);
    uint64_t rest = moment->grown_bytes;
    SENTENCE(to, "Verdict: a leak. Of the %s that is live%s, %s has piled up from step to step:",
             BYTES(moment->limited_bytes), memory && memory->tag_parts ? " under that quota" : "",
             BYTES(moment->grown_bytes));
    for (const growth *at = moment->growing; at < moment->growing + MOST_GROWING && at->bytes;
         at++) {
        begin(to);
        SAY(to, "- ");
        say_growth(to, tape, at);
        end(to);
        rest -= at->bytes;
    }
    if (rest) SENTENCE(to, "- %s in other places", BYTES(rest));
    if (!moment->growing->is_sure)
        SENTENCE(to, "The steps are inferred. If they are a model's layers, as in a first pass or "
                     "in loading, it is real need.");
}

static void say_need(const sentence_writer *to, const replay_moment *moment,
                     const cumr_memory_state *memory) {
    uint64_t size = moment->row.size, room = memory->reserved + memory->room;
    if (memory->limit == CUMR_LIMIT_OF_QUOTA) {
        uint64_t most = moment->failed_in_replay ? moment->most_needed : 0;
        size = cumr_max(size, cumr_less(most, moment->limited_bytes));
        SENTENCE(to, "Verdict: real need. The quota is at least %s too small.",
                 BYTES(cumr_less(size, memory->room)));
    } else if (moment_needs_more_later(moment, memory)) {
        SENTENCE(to, "Verdict: real need. The job goes on to need %s, and there is room for %s.",
                 BYTES(moment->most_needed), BYTES(room));
    } else {
        SENTENCE(to,
                 "Verdict: real need. The live blocks%s and the request come to %s, and there is "
                 "room for %s.",
                 memory->graphs ? ", the graphs" : "", BYTES(memory->live + memory->graphs + size),
                 BYTES(room));
    }
}

void say_verdict(const sentence_writer *to, const log_tape *tape, const replay_moment *moment) {
    const cumr_memory_state *memory = moment_memory(moment, tape);
    uint64_t size = moment->row.size;
    if (moment->verdict == VERDICT_LEAK) say_leak(to, tape, moment);
    else if (moment->verdict == VERDICT_POLICY)
        SENTENCE(to, "Verdict: the policy's own refusal. The device had room.");
    else if (moment->verdict == VERDICT_UNKNOWN || !memory)
        SENTENCE(to,
                 "Verdict: none, since the log does not say what room the job had. It needed %s. "
                 "Give --device-memory what its device had free at the start.",
                 BYTES(moment->live_bytes + size));
    else if (moment->verdict == VERDICT_NEED) say_need(to, moment, memory);
    else
        SENTENCE(to,
                 "Verdict: fragmentation. The live blocks%s and the request come to %s of the %s "
                 "that there is room for, but the rest is in pieces that could not serve it.",
                 memory->graphs ? ", the graphs" : "", BYTES(memory->live + memory->graphs + size),
                 BYTES(memory->reserved + memory->room));
    if (moment->verdict == VERDICT_LEAK || !moment->built_up.bytes) return;
    begin(to);
    SAY(to, "Most of it has built up in one place: ");
    say_growth(to, tape, &moment->built_up);
    SAY(to, ". If the job was not meant to keep those, it is a leak.");
    end(to);
}
