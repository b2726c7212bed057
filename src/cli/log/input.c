#include "cli/log/input.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* False for the last. */
static bool fill(log_input *self, input_part *part) {
    cumr_error_save(&part->error, unpack(&self->source, part->bytes, &part->count));
    return part->error.status == CUMR_OK && part->count;
}

static void *read_ahead(void *input) {
    log_input *self = input;
    bool has_more = true;
    for (size_t number = 1; has_more; number++) {
        TEMP_FAILURE_RETRY(sem_wait(&self->empty));
        has_more = !self->must_stop && fill(self, &self->parts[number % INPUT_PARTS]);
        sem_post(&self->filled);
    }
    return NULL;
}

/* A thread that waits for a pipe could not be stopped. */
cumr_status input_open(log_input *self, int fd) {
    struct stat file;
    memset(self, 0, offsetof(log_input, parts));
    sem_init(&self->filled, 0, 1);
    sem_init(&self->empty, 0, INPUT_PARTS - 1);
    CUMR_TRY(unpack_open(&self->source, fd));
    self->has_thread = fill(self, self->parts) && self->source.format != PLAIN &&
                       fstat(fd, &file) == 0 && S_ISREG(file.st_mode) &&
                       pthread_create(&self->thread, NULL, read_ahead, self) == 0;
    return cumr_error_restore(&self->parts->error);
}

void input_close(log_input *self) {
    self->must_stop = true;
    sem_post(&self->empty);
    if (self->has_thread) pthread_join(self->thread, NULL);
    sem_destroy(&self->filled);
    sem_destroy(&self->empty);
    unpack_close(&self->source);
    close(self->source.fd);
}

bool input_begins_with(const log_input *self, const char *text) {
    return self->parts->count >= strlen(text) &&
           memcmp(self->parts->bytes, text, strlen(text)) == 0;
}

cumr_status input_read(log_input *self, char *bytes, size_t *count) {
    input_part *part = &self->parts[self->has_thread ? self->taken % INPUT_PARTS : 0];
    *count = 0;
    if (self->is_over) return CUMR_OK;
    if (self->has_thread) TEMP_FAILURE_RETRY(sem_wait(&self->filled));
    else if (self->taken) fill(self, part);
    self->taken++;
    self->is_over = part->error.status != CUMR_OK || !part->count;
    self->is_cut = self->is_over && self->source.is_cut;
    CUMR_TRY(cumr_error_restore(&part->error));
    memcpy(bytes, part->bytes, *count = part->count);
    if (self->has_thread) sem_post(&self->empty);
    return CUMR_OK;
}
