#include "core/group/folder.h"

#include "core/base/lock.h"
#include "core/group/terms.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* What a socket's address leaves. */
enum { LONGEST_FOLDER = 83, UNFINISHED_SECONDS = 60 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char folder[LONGEST_FOLDER + 1];

/* Not XDG_RUNTIME_DIR or TMPDIR: a login, a cron job and a batch job have different ones, and would
 * silently get a budget each. */
static cumr_status choose(void) {
    const char *parent = cumr_group_variable("DIR", true);
    if (!parent) parent = cumr_group_variable("DIR", false);
    if (!parent) parent = "/tmp";
    if (strcmp(parent, "none") == 0)
        return CUMR_FAIL(CUMR_ERROR_NOT_SUPPORTED,
                         "CUMR_DIR is none, so there are no groups and no processes to see");
    char path[sizeof folder];
    int length = snprintf(path, sizeof path, "%s/cumr-%u", parent, geteuid());
    if (*parent != '/' || length > LONGEST_FOLDER)
        return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT,
                         "CUMR_DIR is \"%.200s\"; it must be an absolute path of at most %d bytes",
                         parent, LONGEST_FOLDER - (length - (int)strlen(parent)));
    memcpy(folder, path, sizeof folder);
    return CUMR_OK;
}

cumr_status cumr_folder_prepare(void) {
    struct stat found;
    pthread_mutex_lock(&lock);
    cumr_status status = *folder ? CUMR_OK : choose();
    pthread_mutex_unlock(&lock);
    CUMR_TRY(status);
    if ((mkdir(folder, S_IRWXU) != 0 && errno != EEXIST) || lstat(folder, &found) != 0)
        return CUMR_FAIL(CUMR_ERROR_IO, "cannot make %s: %s; set CUMR_DIR to a writable folder",
                         folder, strerror(errno));
    if (!S_ISDIR(found.st_mode) || found.st_uid != geteuid())
        return CUMR_FAIL(CUMR_ERROR_IO, "%s is not a folder of this user's; set CUMR_DIR", folder);
    if (found.st_mode & (S_IRWXG | S_IRWXO))
        return CUMR_FAIL(CUMR_ERROR_IO, "%s is open to other users; give it the mode 700", folder);
    return CUMR_OK;
}

const char *cumr_folder(void) {
    return folder;
}

cumr_path cumr_folder_path(const char *name, const char *suffix) {
    cumr_path path;
    snprintf(path.text, sizeof path.text, "%s/%.128s%s", folder, name, suffix);
    return path;
}

struct sockaddr_un cumr_folder_address(uint64_t id, const char *suffix) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/%016" PRIx64 "%.7s", folder, id,
             suffix);
    return address;
}

static bool strip_suffix(char *name, const char *suffix) {
    char *dot = strrchr(name, '.');
    if (!dot || strcmp(dot, suffix) != 0) return false;
    *dot = '\0';
    return true;
}

cumr_status cumr_folder_visit(const char *suffix,
                              cumr_status (*visit)(const char *name, void *user), void *user) {
    cumr_status status = CUMR_OK;
    DIR *names = opendir(folder);
    if (!names) return CUMR_FAIL(CUMR_ERROR_IO, "cannot read %s: %s", folder, strerror(errno));
    for (const struct dirent *entry; status == CUMR_OK && (entry = readdir(names));) {
        char name[sizeof entry->d_name];
        snprintf(name, sizeof name, "%s", entry->d_name);
        if (strip_suffix(name, suffix)) status = visit(name, user);
    }
    closedir(names);
    return status;
}

static cumr_status remove_if_old(const char *name, void *user) {
    struct stat found;
    cumr_path path = cumr_folder_path(name, CUMR_UNFINISHED_SUFFIX);
    (void)user;
    if (lstat(path.text, &found) == 0 && found.st_mtime + UNFINISHED_SECONDS < time(NULL))
        unlink(path.text);
    return CUMR_OK;
}

void cumr_folder_sweep(void) {
    cumr_folder_visit(CUMR_UNFINISHED_SUFFIX, remove_if_old, NULL);
}

uint64_t cumr_new_id(void) {
    uint64_t bits = (uint64_t)cumr_now() * 0x9E3779B97F4A7C15U ^ (uint64_t)getpid(), random = 0;
    if (getrandom(&random, sizeof random, GRND_NONBLOCK) == sizeof random) bits = random;
    return bits >> 2 | 1;
}

uint64_t cumr_own_id(void) {
    static _Atomic uint64_t id;
    if (!id) atomic_compare_exchange_strong(&id, &(uint64_t){0}, cumr_new_id());
    return id;
}

/* No other argument is shown, since it may be a secret, and metrics travel far. */
void cumr_own_name(char name[CUMR_PROCESS_NAME_SIZE]) {
    char words[1024] = "";
    const char *script = NULL, *program = program_invocation_short_name;
    bool is_interpreter = strstr(program, "python") || strstr(program, "lua");
    int fd = is_interpreter ? open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC) : -1;
    ssize_t size = fd < 0 ? 0 : read(fd, words, sizeof words - 1);
    if (fd >= 0) close(fd);
    for (const char *word = words; !script && word < words + size; word += strlen(word) + 1) {
        const char *dot = strrchr(word, '.');
        if (dot && (strcmp(dot, ".py") == 0 || strcmp(dot, ".lua") == 0)) script = basename(word);
    }
    snprintf(name, CUMR_PROCESS_NAME_SIZE, "%s%s%.40s", program, script ? " " : "",
             script ? script : "");
}
