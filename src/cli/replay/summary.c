/* The figures as text for people. */
#include "cli/replay/replay.h"

enum { HOLDERS_SHOWN = 5 };

static void write_holders(FILE *file, const holder_list *list, const name_table *names,
                          bool is_by_stack) {
    holder rest = list->rest;
    fprintf(file, "\n  %10s %9s  %s\n", "live", "blocks", is_by_stack ? "allocated at" : "tag");
    for (size_t i = 0; i < MOST_HOLDERS && list->largest[i].bytes; i++) {
        const holder *at = &list->largest[i];
        if (i >= HOLDERS_SHOWN) {
            rest = (holder){0, rest.bytes + at->bytes, rest.blocks + at->blocks};
            continue;
        }
        fprintf(file, "  %10s %9s  ", format_bytes(at->bytes).text, format_count(at->blocks).text);
        if (!at->name) fputs(is_by_stack ? "(no stack)" : "(no tag)", file);
        else if (is_by_stack) write_place(file, FOR_LINE, names_text(names, at->name));
        else write_escaped(file, FOR_LINE, "%s", names_text(names, at->name));
        fputc('\n', file);
    }
    if (rest.bytes)
        fprintf(file, "  %10s %9s  (others)\n", format_bytes(rest.bytes).text,
                format_count(rest.blocks).text);
}

static void write_explanation(FILE *file, const replay_job *job, size_t policy) {
    const replay_moment *moment = &job->outcomes[policy].moment;
    const log_tape *tape = &job->tape;
    sentence_writer to = {file, FOR_LINE, "  ", "\n"};
    write_escaped(file, FOR_LINE, "\n%s: why it failed\n",
                  options_policy_name(&job->options, policy));
    say_request(&to, tape, moment);
    if (tape->tags.count) write_holders(file, &moment->by_tag, &tape->tags, false);
    if (tape->stacks.count) write_holders(file, &moment->by_stack, &tape->stacks, true);
    if (tape->tags.count || tape->stacks.count) fputc('\n', file);
    say_verdict(&to, tape, moment);
}

void write_summary(FILE *file, const replay_job *job) {
    static const char columns[] = "%14s  %13s  %6s  %8s  ";
    const replay_options *options = &job->options;
    write_escaped(file, FOR_TERMINAL, "%s\n", log_name(options->log.path));
    say_overview(&(sentence_writer){file, FOR_TERMINAL, "", "\n"}, job);
    fputc('\n', file);
    fprintf(file, columns, "peak requested", "peak reserved", "ratio", "failures");
    fputs("policy\n", file);
    for (size_t i = 0; i < options->policy_count; i++) {
        const replay_outcome *outcome = &job->outcomes[i];
        fprintf(file, columns, format_bytes(outcome->peak_requested).text,
                format_bytes(outcome->peak_reserved).text,
                format_ratio(outcome->peak_reserved, outcome->peak_requested).text,
                format_count(outcome->failures).text);
        write_escaped(file, FOR_TERMINAL, "%s\n", options_policy_name(options, i));
    }
    for (size_t i = 0; i < options->policy_count; i++) {
        sentence_writer paragraphs = {file, FOR_TERMINAL, "\n", "\n"};
        say_sizes(&paragraphs, job, i);
        say_failure(&paragraphs, job, i);
        if (moment_is_failure(&job->outcomes[i].moment)) write_explanation(file, job, i);
    }
}
