/* The file behind all simulated memory that can have two addresses: one sparse memfd.
 *
 * An export opens it anew, and is positioned on a label that says what it stands for. That open
 * file carries a lock on the range, which lasts while any process has a descriptor or mapping of
 * it, so the owner can tell when the memory may go. */
#include "driver/sim/sim.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define LABEL_MAGIC 0x6d69732d726d7563ULL

static int file = -1;
static off_t end;

bool sim_backing_take(size_t size, off_t *offset) {
    if (file < 0) file = memfd_create("cumr-sim", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, end + SIM_LABEL_SPACE + (off_t)size) != 0) return false;
    *offset = end + SIM_LABEL_SPACE;
    end = *offset + (off_t)size;
    return true;
}

bool sim_backing_map(uintptr_t start, size_t size, off_t offset, int protection) {
    return mmap((void *)start, size, protection, MAP_SHARED | MAP_FIXED, file, offset) !=
           MAP_FAILED;
}

void sim_backing_clear(off_t offset, size_t size) {
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset - SIM_LABEL_SPACE,
              SIM_LABEL_SPACE + (off_t)size);
}

static struct flock lock_on(off_t offset, short type) {
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = offset, .l_len = 1};
}

bool sim_backing_is_shared(off_t offset) {
    struct flock lock = lock_on(offset, F_WRLCK);
    return fcntl(file, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

bool sim_backing_label(off_t offset, sim_label label) {
    label.magic = LABEL_MAGIC;
    return pwrite(file, &label, sizeof label, offset - SIM_LABEL_SPACE) == sizeof label;
}

int sim_backing_export(off_t offset) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    int fd = open(path, O_RDWR);
    if (fd < 0) return -1;
    struct flock lock = lock_on(offset, F_RDLCK);
    fcntl(fd, F_OFD_SETLK, &lock);
    lseek(fd, offset, SEEK_SET);
    return fd;
}

bool sim_backing_read_label(int fd, off_t offset, sim_label_kind kind, sim_label *label) {
    return offset >= SIM_LABEL_SPACE &&
           pread(fd, label, sizeof *label, offset - SIM_LABEL_SPACE) == sizeof *label &&
           label->magic == LABEL_MAGIC && label->kind == kind;
}
