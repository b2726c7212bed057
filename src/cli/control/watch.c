/* cumr top and cumr metrics: a survey, once or again and again. */
#include "cli/control/commands.h"
#include "cli/control/survey.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

static const char top_usage[] =
    "usage: cumr top [options]\n"
    "Shows this user's groups and cumr processes. In a terminal it refreshes until Ctrl-C.\n"
    "In a bar, # is live memory and = is idle memory that is still reserved.\n"
    "\n"
    "  --once              print once, as into a pipe\n"
    "  --json              print once, as JSON\n"
    "  --interval SECONDS  the time between two refreshes (default: 1)\n"
    "  -h, --help          print this text\n";

static const char metrics_usage[] =
    "usage: cumr metrics [options]\n"
    "Prints the figures of cumr top in Prometheus's text format.\n"
    "\n"
    "  --file PATH         keep that file fresh until Ctrl-C or SIGTERM, and then remove it\n"
    "  --once              write the file once, and leave it\n"
    "  --interval SECONDS  the time between two writes (default: 5)\n"
    "  -h, --help          print this text\n";

typedef void (*survey_writer)(FILE *file, const survey *self);

typedef struct {
    survey_writer write;
    const char *file;
    int64_t interval;
    bool is_once, wants_help;
} watch;

static cumr_status parse(watch *self, char **words, const struct option *names) {
    word_reader reader = words_begin(words, "-:h", names);
    do {
        CUMR_TRY(words_next(&reader));
        switch (reader.option) {
        case 'j': self->write = survey_write_json; break;
        case 'o': self->is_once = true; break;
        case 'f': self->file = reader.value; break;
        case 'i': CUMR_TRY(cumr_parse_seconds("--interval", reader.value, &self->interval)); break;
        case 'h': self->wants_help = true; break;
        case WORDS_OPERAND: return MISUSE("unexpected argument '%s'", reader.value);
        }
    } while (reader.option != WORDS_END);
    if (words[optind]) return MISUSE("unexpected argument '%s'", words[optind]);
    return self->interval >= SECOND / 100 ? CUMR_OK : MISUSE("--interval must be at least 0.01");
}

static cumr_status write_survey(FILE *file, const char *name, survey_writer write) {
    survey found;
    cumr_status status = survey_take(&found);
    if (status == CUMR_OK) write(file, &found);
    survey_free(&found);
    if (status != CUMR_OK || (fflush(file) == 0 && !ferror(file))) return status;
    return CUMR_FAIL(CUMR_ERROR_IO, "cannot write %s: %s", name, strerror(errno));
}

/* Lines are overwritten in place, and do not wrap. The terminal is as it was after each frame. */
static void show_frame(const char *text) {
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    size_t room = size.ws_row > 2 ? size.ws_row - 2U : SIZE_MAX, hidden = 0;
    fputs("\033[H\033[?7l", stdout);
    for (const char *end; (end = strchr(text, '\n')); text = end + 1) {
        if (room) printf("\033[2K%.*s\n", (int)(end - text), text);
        if (room) room--;
        else hidden++;
    }
    if (hidden) printf("\033[2K%zu more line%s; --once shows all\n", hidden, plural(hidden));
    fputs("\033[?7h\033[J", stdout);
    fflush(stdout);
}

static cumr_status refresh_screen(const watch *self) {
    char *text;
    size_t size;
    FILE *frame = open_memstream(&text, &size);
    if (!frame) return CUMR_NO_HOST_MEMORY();
    cumr_status status = write_survey(frame, "the table", self->write);
    fclose(frame);
    if (status == CUMR_OK) show_frame(text);
    free(text);
    return status;
}

/* A collector sees the old file or the new one, and ignores the draft for its ending. */
static cumr_status refresh_file(const watch *self) {
    char *draft;
    struct stat found;
    if (lstat(self->file, &found) == 0 && !S_ISREG(found.st_mode))
        return MISUSE("%s is not a plain file", self->file);
    if (asprintf(&draft, "%s.%d.new", self->file, getpid()) < 0) return CUMR_NO_HOST_MEMORY();
    unlink(draft);
    FILE *file = fopen(draft, "wx");
    cumr_status status = file ? write_survey(file, self->file, self->write) : CUMR_OK;
    if ((!file || fclose(file) != 0 || (status == CUMR_OK && rename(draft, self->file) != 0)))
        status = CUMR_FAIL(CUMR_ERROR_IO, "cannot write %s: %s", self->file, strerror(errno));
    if (status != CUMR_OK) unlink(draft);
    free(draft);
    return status;
}

static cumr_status repeat(const watch *self, cumr_status (*refresh)(const watch *),
                          bool *has_begun) {
    const struct timespec pause = {self->interval / SECOND, self->interval % SECOND};
    struct sigaction hang_up;
    sigset_t ends;
    sigemptyset(&ends);
    sigaddset(&ends, SIGINT);
    sigaddset(&ends, SIGTERM);
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN)
        sigaddset(&ends, SIGHUP);
    sigprocmask(SIG_BLOCK, &ends, NULL);
    do {
        CUMR_TRY(refresh(self));
        *has_begun = true;
    } while (sigtimedwait(&ends, NULL, &pause) < 0);
    return CUMR_OK;
}

static bool has_screen(void) {
    const char *terminal = getenv("TERM");
    return isatty(STDOUT_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

int top_main(char **words) {
    static const struct option names[] = {{"once", no_argument, NULL, 'o'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"interval", required_argument, NULL, 'i'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    watch self = {survey_write_table, .interval = SECOND};
    if (parse(&self, words, names) != CUMR_OK) return control_complain("top", top_usage);
    if (self.wants_help) return fputs(top_usage, stdout) < 0;
    cumr_status status = self.is_once || self.write != survey_write_table || !has_screen()
                             ? write_survey(stdout, "the figures", self.write)
                             : repeat(&self, refresh_screen, &(bool){false});
    return status == CUMR_OK ? EXIT_SUCCESS : control_complain("top", "");
}

/* A file that nobody keeps fresh any more would go on being collected as if it were. */
static cumr_status keep_fresh(const watch *self) {
    bool has_written = false;
    cumr_status status = repeat(self, refresh_file, &has_written);
    if (has_written) unlink(self->file);
    return status;
}

int metrics_main(char **words) {
    static const struct option names[] = {{"once", no_argument, NULL, 'o'},
                                          {"file", required_argument, NULL, 'f'},
                                          {"interval", required_argument, NULL, 'i'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    watch self = {survey_write_metrics, .interval = 5 * SECOND};
    if (parse(&self, words, names) != CUMR_OK) return control_complain("metrics", metrics_usage);
    if (self.wants_help) return fputs(metrics_usage, stdout) < 0;
    cumr_status status = !self.file     ? write_survey(stdout, "the figures", self.write)
                         : self.is_once ? refresh_file(&self)
                                        : keep_fresh(&self);
    return status == CUMR_OK ? EXIT_SUCCESS : control_complain("metrics", "");
}
