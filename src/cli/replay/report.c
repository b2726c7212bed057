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
    "  --rule: #dde1e8; --reserved: #c26a00; --slack: #fbe6c8; --most: #8db8ea;\n"
    "  --least: #3473c4; --bad: #c01c28 }\n"
    "@media (prefers-color-scheme: dark) { :root { --page: #14181f; --ink: #e4e8ef;\n"
    "  --faint: #9aa5b5; --rule: #303846; --reserved: #f0a445; --slack: #45341c;\n"
    "  --most: #4a7cb8; --least: #86b9f5; --bad: #ff8a80 } }\n"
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
    ".pair { display: flex; flex-wrap: wrap; gap: 0 48px; align-items: start }\n"
    ".pair > table { flex: 1 1 340px; width: auto }\n"
    ".bar { width: 25% } .bar div { height: 9px; background: var(--least) }\n"
    ".key { display: inline-block; width: 11px; height: 11px; margin: 0 6px -1px 0 }\n"
    ".key ~ .key { margin-left: 18px }\n"
    ".scroll { overflow-x: auto } svg { display: block; min-width: 640px }\n"
    "svg text { font-size: 12px; fill: var(--faint) } .grid { stroke: var(--rule) }\n"
    ".reserved { fill: var(--slack); stroke: var(--reserved); background: var(--slack);\n"
    "  box-shadow: inset 0 0 0 1px var(--reserved) }\n"
    ".most { fill: var(--most); stroke: var(--most); background: var(--most) }\n"
    ".least { fill: var(--least); background: var(--least) }\n"
    ".peak path { stroke: var(--ink); stroke-dasharray: 3 3 }\n"
    ".peak text, .peak circle { fill: var(--ink) }\n"
    ".failure path { stroke: var(--bad); stroke-dasharray: 3 3 }\n"
    ".failure text, .failure circle { fill: var(--bad) }\n"
    "</style>\n";

static const char legend[] = "<p><span class='key reserved'></span>reserved from the device"
                             "<span class='key most'></span>requested, at most"
                             "<span class='key least'></span>requested, at least</p>\n";

static void write_comparison(FILE *file, const replay_options *options,
                             const replay_outcome *outcomes) {
    fputs("<div class='scroll'><table>\n<tr><th>Policy<th>Peak requested<th>Peak reserved<th>Ratio"
          "<th>Failures\n",
          file);
    for (size_t i = 0; i < options->policy_count; i++) {
        const replay_outcome *outcome = &outcomes[i];
        write_escaped(file, FOR_HTML, "<tr><td>%s", options_policy_name(options, i));
        fprintf(file, "<td>%s<td>%s<td>%s<td%s>%s</td>\n", format_bytes(outcome->peak.bytes).text,
                format_bytes(outcome->peak_reserved).text,
                format_ratio(outcome->peak_reserved, outcome->peak.bytes).text,
                outcome->failures ? " class='bad'" : "", format_count(outcome->failures).text);
    }
    fputs("</table></div>\n", file);
}

static void write_size_classes(FILE *file, const peak_contents *peak) {
    fputs("<table>\n<tr><th>Block size<th>Blocks<th>Together<th colspan='2'>Share\n", file);
    for (size_t i = PEAK_CLASSES; i--;) {
        if (!peak->classes[i].block_count) continue;
        bool is_last = i == PEAK_CLASSES - 1;
        double share = 100 * (double)peak->classes[i].bytes / (double)peak->bytes;
        fprintf(file,
                "<tr><td>%s %s<td>%s<td>%s<td class='bar'><div style='width: %.1f%%'></div>"
                "<td>%.1f%%\n",
                is_last ? "over" : "up to", format_bytes(peak_class_limit(i - is_last)).text,
                format_count(peak->classes[i].block_count).text,
                format_bytes(peak->classes[i].bytes).text, share, share);
    }
    fputs("</table>\n", file);
}

static void write_largest(FILE *file, const peak_contents *peak) {
    fputs("<table>\n<tr><th>Largest blocks<th>Allocated at line<th>Stream\n", file);
    for (size_t i = 0; i < MIN(peak->block_count, PEAK_LARGEST); i++) {
        const peak_block *block = &peak->largest[i];
        fprintf(file, "<tr><td>%s<td>%" PRIu64, format_bytes(block->size).text, block->line);
        write_escaped(file, FOR_HTML, "<td>%s\n", block->stream);
    }
    fputs("</table>\n", file);
}

/* Policies that served every request had the same blocks, and share a section. */
static bool share_peak(const replay_outcome *outcomes, size_t a, size_t b) {
    return a == b || (!outcomes[a].failures && !outcomes[b].failures);
}

static void write_peak(FILE *file, const replay_options *options, const replay_outcome *outcomes,
                       size_t policy) {
    const peak_contents *peak = &outcomes[policy].peak;
    for (size_t i = 0; i < policy; i++)
        if (share_peak(outcomes, i, policy)) return;
    if (!peak->block_count) return;
    fputs("<h2>Live at the peak", file);
    for (size_t i = policy; i < options->policy_count; i++)
        if (share_peak(outcomes, i, policy))
            write_escaped(file, FOR_HTML, i == policy ? " under %s" : " and %s",
                          options_policy_name(options, i));
    fprintf(file, "</h2>\n<p>%s in %s block%s at line %" PRIu64 ".</p>\n<div class='pair'>\n",
            format_bytes(peak->bytes).text, format_count(peak->block_count).text,
            plural(peak->block_count), peak->line);
    write_size_classes(file, peak);
    write_largest(file, peak);
    fputs("</div>\n", file);
}

void write_report(FILE *file, const replay_options *options, const replay_outcome *outcomes) {
    fputs(head, file);
    write_escaped(file, FOR_HTML, "<title>Replay of %s</title>\n", options_log_name(options));
    write_escaped(file, FOR_HTML, "<h1>Replay of %s</h1>\n<p>", options_log_name(options));
    write_overview(file, FOR_HTML, outcomes);
    for (size_t i = 0; i < options->setting_count; i++)
        write_escaped(file, FOR_HTML, "%s%s=%s",
                      i ? ", " : " Settings: ", options->settings[i].name,
                      options->settings[i].value);
    fputs("</p>\n", file);
    write_remarks(file, &outcomes->log, "<p>", "</p>\n");
    write_comparison(file, options, outcomes);
    fputs(legend, file);

    uint64_t most_bytes = 0;
    for (size_t i = 0; i < options->policy_count; i++)
        most_bytes = MAX(most_bytes, MAX(outcomes[i].peak.bytes, outcomes[i].peak_reserved));
    for (size_t i = 0; i < options->policy_count; i++) {
        write_escaped(file, FOR_HTML, "<h2>%s</h2>\n", options_policy_name(options, i));
        if (has_spilled(&outcomes[i])) {
            fputs("<p>Reserved is below requested: ", file);
            write_spill(file, &outcomes[i]);
            fputs("</p>\n", file);
        }
        if (outcomes[i].failures) {
            fputs("<p class='bad'>First failure ", file);
            write_failure(file, FOR_HTML, &outcomes[i].first_failure);
            fputs("</p>\n", file);
        }
        fputs("<div class='scroll'>", file);
        write_chart(file, &outcomes[i], most_bytes);
        fputs("</div>\n", file);
    }
    for (size_t i = 0; i < options->policy_count; i++) write_peak(file, options, outcomes, i);
    fputs("</html>\n", file);
}
