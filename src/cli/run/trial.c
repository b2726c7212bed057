/* Trying the back end and the policy before the program starts. */
#include "adaptors/trace_file.h"
#include "cli/run/run.h"
#include "core/base/background.h"
#include "hosts/instance.h"
#include "hosts/variables.h"

#include <cumr/sim.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

typedef cumr_status (*trial)(const run_options *options);

/* The program's standard files and the disposition of SIGCHLD are left as they were. */
static cumr_status in_child(trial work, const run_options *options) {
    cumr_saved_error *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct sigaction before;
    if (shared == MAP_FAILED) return CUMR_NO_HOST_MEMORY();
    cumr_error_save(shared,
                    CUMR_FAIL(CUMR_ERROR_SCRIPT, "the policy ends its process as it loads"));
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &before);
    pid_t child = fork();
    if (child == 0) {
        int nothing = open("/dev/null", O_RDWR);
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) dup2(nothing, fd);
        cumr_is_rehearsal = true;
        cumr_error_save(shared, work(options));
        _exit(EXIT_SUCCESS);
    }
    cumr_status status =
        child > 0 && waitpid(child, NULL, 0) == child
            ? cumr_error_restore(shared)
            : CUMR_FAIL(CUMR_ERROR_IO, "cannot run a process: %s", strerror(errno));
    sigaction(SIGCHLD, &before, NULL);
    munmap(shared, sizeof *shared);
    return status;
}

static cumr_status load_driver(const run_options *options) {
    int count;
    (void)options;
    CUMR_TRY(cumr_backend_select("cuda"));
    return cumr_device_count(&count);
}

cumr_status run_choose_backend(const run_options *options, bool *is_simulated) {
    const char *name = options->backend ? options->backend : getenv("CUMR_BACKEND");
    if (!name || !*name) name = "cuda";
    *is_simulated = strcmp(name, "sim") == 0;
    if (*is_simulated || strcmp(name, "cuda") == 0) return CUMR_OK;
    if (strcmp(name, "auto") != 0)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "%s is \"%.64s\"; it must be cuda, sim or auto",
                         options->backend ? "--backend" : "CUMR_BACKEND", name);
    *is_simulated = in_child(load_driver, options) != CUMR_OK;
    if (*is_simulated) fputs("cumr: no usable GPU; using the simulator\n", stderr);
    return CUMR_OK;
}

static cumr_status load_policy(const run_options *options) {
    cumr_instance *instance;
    cumr_resource *mr;
    bool is_cache = strcmp(options->policy, RUN_PLAIN_CACHE) == 0;
    cumr_trace_paths_discard();
    cumr_variables_ignore_settings();
    CUMR_TRY(cumr_instance_open(is_cache ? NULL : options->policy, options->settings,
                                options->setting_count, 0, false, &instance));
    CUMR_TRY(cumr_instance_resource(instance, 0, &mr));
    if (cumr_resource_is_device_accessible(mr)) return CUMR_OK;
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "%s gives memory that a device cannot use",
                     options->policy);
}

static cumr_status load_on_simulator(const run_options *options) {
    cumr_sim_options machine = {.struct_size = sizeof machine};
    CUMR_TRY(cumr_backend_select("sim"));
    if (options->limit < (size_t)1 << 40) machine.memory = options->limit;
    CUMR_TRY(cumr_sim_configure(&machine));
    return load_policy(options);
}

static cumr_status load_on_driver(const run_options *options) {
    CUMR_TRY(cumr_backend_select("cuda"));
    return load_policy(options);
}

/* The driver takes a second to start, so it is asked only about a script that has failed without
 * it, perhaps for wanting a real device. */
cumr_status run_try_policy(const run_options *options, bool is_simulated) {
    cumr_saved_error error;
    cumr_error_save(&error, in_child(load_on_simulator, options));
    if (error.status == CUMR_OK || is_simulated || in_child(load_driver, options) != CUMR_OK)
        return cumr_error_restore(&error);
    return in_child(load_on_driver, options);
}
