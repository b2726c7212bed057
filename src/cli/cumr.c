/* cumr: the command for people who operate jobs. */
#include "cli/base/text.h"
#include "cli/check/check.h"
#include "cli/control/commands.h"
#include "cli/log/convert.h"
#include "cli/replay/command.h"
#include "cli/run/run.h"
#include "core/device/backend.h"

#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "usage: cumr COMMAND [options]\n"
    "Limits, traces and explains the GPU memory of programs. Each command has a --help.\n"
    "\n"
    "  run               run any CUDA program with a limit, a trace or a policy\n"
    "  replay            replay an allocation log under policies, or on a smaller device\n"
    "  check             look for a policy's faults with seeded workloads\n"
    "  convert           convert between traces and PyTorch's memory snapshots\n"
    "  top               show this user's groups and cumr processes\n"
    "  metrics           the same, for Prometheus\n"
    "  limit             set the budget of a group of processes\n"
    "  trim              have a process or a group give back its idle memory\n"
    "  reload            have a process or a group run its policy's file again\n"
    "  sleep             have a process or a group move a tag's memory to the host\n"
    "  wake              have it bring that back\n"
    "\n"
    "  -v, --version     print the version\n"
    "  -h, --help        print this text\n";

static void announce_simulator(const char *reason) {
    fprintf(stderr, "cumr: no usable GPU (%s); using the simulator\n", reason);
}

static bool is(const char *word, const char *name) {
    return word && strcmp(word, name) == 0;
}

int main(int argc, char **argv) {
    const char *word = argc > 1 ? argv[1] : NULL;
    if (is(word, "run")) return run_main(argv + 1);
    if (is(word, "check")) return check_main(argv + 1);
    if (is(word, "convert")) return convert_main(argv + 1);
    if (is(word, "top")) return top_main(argv + 1);
    if (is(word, "metrics")) return metrics_main(argv + 1);
    if (is(word, "limit")) return limit_main(argv + 1);
    if (is(word, "trim")) return trim_main(argv + 1);
    if (is(word, "reload")) return reload_main(argv + 1);
    if (is(word, "sleep")) return sleep_main(argv + 1);
    if (is(word, "wake")) return wake_main(argv + 1);
    if (is(word, "replay")) {
        cumr_backend_prefer_auto(announce_simulator);
        return replay_main("cumr", argv + 1, NULL);
    }
    if (is(word, "-v") || is(word, "--version")) return printf("cumr %s\n", cumr_version()) < 0;
    if (is(word, "-h") || is(word, "--help")) return fputs(usage, stdout) < 0;
    if (word)
        write_escaped(stderr, FOR_TERMINAL, "cumr: unrecognized %s '%s'\n",
                      *word == '-' ? "option" : "command", word);
    fputs(usage, stderr);
    return EXIT_FAILURE;
}
