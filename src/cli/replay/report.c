/* The report: one HTML page, with no script and nothing to fetch. */
#include "cli/replay/replay.h"

#include <inttypes.h>
#include <sys/param.h>

static const char head[] =
    "<!DOCTYPE html>\n<html lang='en'>\n<meta charset='utf-8'>\n"
    "<meta name='viewport' content='width=device-width, initial-scale=1'>\n"
    "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; "
    "style-src 'unsafe-inline'\">\n"
    "<style>\n"
    ":root { color-scheme: light dark; --page: #fff; --ink: #1c2330; --faint: #5b6575;\n"
    "  --rule: #dde1e8; --reserved: #c26a00; --slack: #fbe6c8;\n"
    "  --bad: #c01c28 }\n"
    "@media (prefers-color-scheme: dark) { :root { --page: #14181f; --ink: #e4e8ef;\n"
    "  --faint: #9aa5b5; --rule: #303846; --reserved: #f0a445; --slack: #45341c;\n"
    "  --bad: #ff8a80 } }\n"
    "body { max-width: 960px; margin: 24px auto; padding: 0 20px; background: var(--page);\n"
    "  color: var(--ink); font: 14px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }\n"
    "h1 { font-size: 21px; margin: 0 } h2 { font-size: 16px; margin: 22px 0 2px }\n"
    "p { margin: 4px 0; color: var(--faint) } .bad { color: var(--bad); white-space: pre-wrap }\n"
    "table { width: 100%; margin: 10px 0; border-collapse: collapse;\n"
    "  font-variant-numeric: tabular-nums }\n"
    "th, td { padding: 3px 0 3px 14px; text-align: right; border-bottom: 1px solid var(--rule);\n"
    "  overflow-wrap: normal }\n"
    "th { color: var(--faint); font-weight: 500 }\n"
    "tr > :first-child { padding-left: 0; text-align: left }\n"
    ".bar { width: 25% } .bar div { height: 9px; background: var(--faint) }\n"
    "td.text, th.text { text-align: left; overflow-wrap: anywhere }\n"
    "td:not(.text) { white-space: nowrap } h3 { font-size: 14px; margin: 14px 0 2px }\n"
    "pre { margin: 4px 0; white-space: pre-wrap; color: var(--faint) } summary { cursor: pointer "
    "}\n"
    ".verdict { color: var(--ink); font-weight: 600 } .verdict ~ .verdict { font-weight: 400 }\n"
    ".key { display: inline-block; width: 11px; height: 11px; margin: 0 6px -1px 0 }\n"
    ".entry { display: inline-block; margin-right: 18px }\n"
    ".scroll { overflow-x: auto } svg { display: block; min-width: 640px }\n"
    "svg text { font-size: 12px; fill: var(--faint) } .grid { stroke: var(--rule) }\n"
    ".reserved { fill: var(--slack); stroke: var(--reserved); background: var(--slack);\n"
    "  box-shadow: inset 0 0 0 1px var(--reserved) }\n"
    ".b0 { --tag: #8b97a8 } .b1 { --tag: #0072b2 } .b2 { --tag: #009e73 } .b3 { --tag: #cc79a7 }\n"
    ".b4 { --tag: #56b4e9 } .b5 { --tag: #d55e00 } .b6 { --tag: #7a5cc6 } .b7 { --tag: #c9b800 }\n"
    ".b8 { --tag: #7d5a44 } .stripe, .map [class^=b] { fill: var(--tag); background: var(--tag) }\n"
    ".stripe { stroke: var(--tag); stroke-width: .5 }\n"
    ".least { fill: none; stroke: var(--ink); stroke-width: .6 }\n"
    ".key.least { height: 1px; margin-bottom: 4px; background: var(--ink) }\n"
    ".gap, .device path { stroke: var(--ink) } .device text { fill: var(--ink) }\n"
    ".map .reserved { stroke: none } .map path { shape-rendering: crispEdges }\n"
    ".peak path { stroke: var(--ink); stroke-dasharray: 3 3 }\n"
    ".peak text, .peak circle { fill: var(--ink) }\n"
    ".failure path { stroke: var(--bad); stroke-dasharray: 3 3 }\n"
    ".failure text, .failure circle { fill: var(--bad) }\n"
    "</style>\n";

static void write_legend(FILE *file, const replay_job *job) {
    fputs("<p><span class='entry'><span class='key reserved'></span>reserved</span>", file);
    for (unsigned stripe = 0; stripe < STRIPES; stripe++) {
        const char *name = names_text(&job->tape.tags, job->stripes.tags[stripe]);
        if (stripe == STRIPE_WITHOUT_TAG && job->tape.tag_peaks[0])
            name = job->tape.tags.count ? "(no tag)" : "requested";
        if (stripe == STRIPE_OF_OTHER_TAGS && job->tape.tags.count >= stripe) name = "(other tags)";
        if (!name) continue;
        fprintf(file, "<span class='entry'><span class='key stripe b%u'></span>", stripe);
        write_escaped(file, FOR_HTML, "%s</span>", name);
    }
    fputs("<span class='entry'><span class='key least'></span>least requested</span></p>\n", file);
}

static void write_comparison(FILE *file, const replay_job *job) {
    fputs("<div class='scroll'><table>\n<tr><th>Policy<th>Peak requested<th>Peak reserved<th>Ratio"
          "<th>Failures\n",
          file);
    for (size_t i = 0; i < job->options.policy_count; i++) {
        const replay_outcome *outcome = &job->outcomes[i];
        write_escaped(file, FOR_HTML, "<tr><td class='text'>%s",
                      options_policy_name(&job->options, i));
        fprintf(file, "<td>%s<td>%s<td>%s<td%s>%s</td>\n",
                format_bytes(outcome->peak_requested).text,
                format_bytes(outcome->peak_reserved).text,
                format_ratio(outcome->peak_reserved, outcome->peak_requested).text,
                outcome->failures ? " class='bad'" : "", format_count(outcome->failures).text);
    }
    fputs("</table></div>\n", file);
}

static void write_stack(FILE *file, const char *stack) {
    fputs("<details><summary>", file);
    write_place(file, FOR_HTML, stack);
    fputs("</summary><pre>", file);
    for (char frame[CUMR_LONGEST_FRAME]; stack_next_frame(&stack, frame);)
        write_escaped(file, FOR_HTML, "%s\n", frame);
    fputs("</pre></details>", file);
}

static void write_holders(FILE *file, const replay_moment *moment, const name_table *names,
                          bool is_by_stack) {
    const holder_list *list = is_by_stack ? &moment->by_stack : &moment->by_tag;
    fprintf(file, "<table>\n<tr><th>%s<th>Blocks<th>Live<th class='bar'>\n",
            is_by_stack ? "Allocated at" : "Tag");
    for (size_t i = 0; i <= MOST_HOLDERS; i++) {
        const holder *at = i < MOST_HOLDERS ? &list->largest[i] : &list->rest;
        if (!at->bytes) continue;
        fputs("<tr><td class='text'>", file);
        if (!at->name)
            fputs(i == MOST_HOLDERS ? "(others)" : is_by_stack ? "(no stack)" : "(no tag)", file);
        else if (is_by_stack) write_stack(file, names_text(names, at->name));
        else write_escaped(file, FOR_HTML, "%s", names_text(names, at->name));
        fprintf(file, "<td>%s<td>%s<td class='bar'><div style='width: %.1f%%'></div>\n",
                format_count(at->blocks).text, format_bytes(at->bytes).text,
                100 * (double)at->bytes / (double)moment->live_bytes);
    }
    fputs("</table>\n", file);
}

static void write_largest(FILE *file, const log_tape *tape, const replay_moment *moment) {
    fputs("<table>\n<tr><th>Largest blocks<th>Allocated at line<th>Stream", file);
    fputs(tape->tags.count ? "<th class='text'>Tag\n" : "\n", file);
    for (size_t i = 0; i < MIN(moment->block_count, MOST_HOLDERS); i++) {
        uint32_t tag = moment->blocks[i].tag;
        fprintf(file, "<tr><td>%s<td>%" PRIu64, format_bytes(moment->blocks[i].size).text,
                moment->blocks[i].line);
        write_escaped(file, FOR_HTML,
                      tape->tags.count ? "<td>%s<td class='text'>%s\n" : "<td>%s%s\n",
                      moment->blocks[i].stream, tag ? names_text(&tape->tags, tag) : "");
    }
    fputs("</table>\n", file);
}

static void write_moment(FILE *file, const log_tape *tape, const replay_moment *moment) {
    bool is_failure = moment_is_failure(moment);
    fprintf(file, "<h3>Live at the %s</h3>\n<p>%s in %s block%s at line %" PRIu64 ".</p>\n",
            is_failure ? "failure" : "peak", format_bytes(moment->live_bytes).text,
            format_count(moment->block_count).text, plural(moment->block_count), moment->row.line);
    if (is_failure) say_request(&(sentence_writer){file, FOR_HTML, "<p>", "</p>\n"}, tape, moment);
    if (tape->tags.count) write_holders(file, moment, &tape->tags, false);
    if (tape->stacks.count) write_holders(file, moment, &tape->stacks, true);
    write_largest(file, tape, moment);
    if (moment->map.count) {
        fprintf(file,
                "<h3>Address space</h3>\n<p>The replay's mapped addresses in order, %s to a bar. "
                "A bar's height is its live part, and a line stands for a gap.</p>\n"
                "<div class='scroll'>",
                format_bytes(moment->map.cell_size).text);
        write_address_map(file, &moment->map);
        fputs("</div>\n", file);
    }
    if (is_failure)
        say_verdict(&(sentence_writer){file, FOR_HTML, "<p class='verdict'>", "</p>\n"}, tape,
                    moment);
}

/* A device that is far larger than the job would flatten the curves. */
static uint64_t choose_scale(const replay_job *job) {
    enum { FARTHEST_DEVICE = 4 };
    uint64_t most = tape_job_room(&job->tape), device = job->outcomes->device_memory;
    for (size_t i = 0; i < job->options.policy_count; i++)
        most = MAX(most, MAX(job->outcomes[i].peak_requested, job->outcomes[i].measured_reserved));
    return job->options.device_memory || device / FARTHEST_DEVICE <= most ? MAX(most, device)
                                                                          : most;
}

void write_report(FILE *file, const replay_job *job) {
    const replay_options *options = &job->options;
    sentence_writer plain = {file, FOR_HTML, "<p>", "</p>\n"};
    fputs(head, file);
    write_escaped(file, FOR_HTML, "<title>Replay of %s</title>\n", log_name(options->log.path));
    write_escaped(file, FOR_HTML, "<h1>Replay of %s</h1>\n", log_name(options->log.path));
    say_overview(&plain, job);
    for (size_t i = 0; i < options->setting_count; i++)
        write_escaped(file, FOR_HTML, i ? ", %s=%s" : "<p>Settings: %s=%s",
                      options->settings[i].name, options->settings[i].value);
    write_comparison(file, job);
    for (size_t i = 0; i < options->policy_count; i++) {
        write_escaped(file, FOR_HTML, "<section>\n<h2>%s</h2>\n", options_policy_name(options, i));
        say_sizes(&plain, job, i);
        say_failure(&(sentence_writer){file, FOR_HTML, "<p class='bad'>", "</p>\n"}, job, i);
        write_legend(file, job);
        fputs("<div class='scroll'>", file);
        write_chart(file, &job->tape, &job->outcomes[i], choose_scale(job));
        fputs("</div>\n", file);
        if (job->outcomes[i].moment.row.line)
            write_moment(file, &job->tape, &job->outcomes[i].moment);
        fputs("</section>\n", file);
    }
    fputs("</html>\n", file);
}
