#include "cli/judge/rehearsal.h"

#include "adaptors/trace_file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    bool is_finished;
    cumr_saved_error error;
} ending;

void *rehearsal_share(size_t size) {
    void *shared = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared != MAP_FAILED) return shared;
    (void)CUMR_NO_HOST_MEMORY();
    return NULL;
}

static void prepare_child(bool is_silent) {
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    cumr_trace_paths_spare_files();
    if (is_silent) cumr_trace_paths_discard();
    if (nothing >= 0) dup2(nothing, STDIN_FILENO);
    if (nothing >= 0 && is_silent) dup2(nothing, STDERR_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
}

static cumr_status await(const char *what, pid_t child, const ending *end) {
    int code;
    if (child < 0 || waitpid(child, &code, 0) < 0)
        return CUMR_FAIL(CUMR_ERROR_IO, "cannot run a process for %s: %s", what, strerror(errno));
    if (WIFSIGNALED(code))
        return CUMR_FAIL(CUMR_ERROR_SCRIPT, "%s was ended by signal %d (%s)", what, WTERMSIG(code),
                         strsignal(WTERMSIG(code)));
    if (WEXITSTATUS(code) || !end->is_finished)
        return CUMR_FAIL(CUMR_ERROR_SCRIPT, "%s exited with code %d", what, WEXITSTATUS(code));
    return cumr_error_restore(&end->error);
}

cumr_status rehearse(const char *what, bool is_silent, cumr_status (*work)(void *user),
                     void *user) {
    ending *end = rehearsal_share(sizeof *end);
    if (!end) return CUMR_ERROR_OUT_OF_MEMORY;
    signal(SIGCHLD, SIG_DFL); /* if it was inherited as ignored, waitpid would learn nothing */
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        prepare_child(is_silent);
        cumr_error_save(&end->error, work(user));
        end->is_finished = true;
        exit(EXIT_SUCCESS);
    }
    cumr_status status = await(what, child, end);
    munmap(end, sizeof *end);
    return status;
}
