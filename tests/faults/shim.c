/* Preloaded into the binary, this counts its writes, syncs and renames under FAULT_FOLDER, and spoils one of them.
 *
 *   FAULT_LOG    a file that gets one line for each operation
 *   FAULT_AT     the number of the operation to spoil, from 0
 *   FAULT_KIND   kill: die before it. tear: die half way through it. fail: report an I/O error.
 *                fill: really fill the disk first, which must be a tmpfs of the harness's own.
 *   FAULT_PLANT  a bug for the harness to catch: writes to files with this ending are silently lost
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

enum verdict { PROCEED, FAIL, TEAR, LOSE };

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static void fill_disk(const char *folder) {
    struct statfs disk;
    char path[PATH_MAX];
    if (statfs(folder, &disk) || disk.f_type != TMPFS_MAGIC) abort();
    snprintf(path, sizeof path, "%s/filler", folder);
    int filler = open(path, O_WRONLY | O_CREAT, 0600);
    off_t size = 0;
    for (off_t step = 1 << 24; step >= 4096; step /= 8)
        while (!fallocate(filler, 0, size, step)) size += step;
    close(filler);
}

static enum verdict judge(const char *operation, const char *path) {
    static atomic_long counter;
    const char *folder = getenv("FAULT_FOLDER"), *log = getenv("FAULT_LOG"), *at = getenv("FAULT_AT");
    const char *kind = getenv("FAULT_KIND"), *plant = getenv("FAULT_PLANT");
    if (!folder || strncmp(path, folder, strlen(folder))) return PROCEED;
    long number = counter++;
    if (log) {
        char line[PATH_MAX + 32];
        int file = open(log, O_WRONLY | O_CREAT | O_APPEND, 0600);
        syscall(SYS_write, file, line, snprintf(line, sizeof line, "%s %s\n", operation, path));
        close(file);
    }
    if (at && number == atol(at)) {
        if (!strcmp(kind, "fail")) return errno = EIO, FAIL;
        if (!strcmp(kind, "tear") && !strcmp(operation, "write")) return TEAR;
        if (!strcmp(kind, "fill")) return fill_disk(folder), PROCEED;
        raise(SIGKILL);
    }
    size_t length = strlen(path);
    return plant && length > strlen(plant) && !strcmp(path + length - strlen(plant), plant) ? LOSE : PROCEED;
}

static enum verdict judge_file(const char *operation, int file) {
    char link[64], path[PATH_MAX] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) < 0 ? PROCEED : judge(operation, path);
}

/* A disk writes a sector whole or not at all. The cold file's header relies on that. */
static size_t torn_size(size_t size, off64_t offset) { return offset == 0 && size <= 512 ? 0 : size / 2; }

#define WRITE(name, parameters, at, ...)                                            \
    ssize_t name parameters {                                                       \
        enum verdict verdict = judge_file("write", file);                           \
        if (verdict == FAIL) return -1;                                             \
        if (verdict == LOSE) return size;                                           \
        ssize_t written = REAL(name)(file, bytes, verdict == TEAR ? torn_size(size, at) : size, ##__VA_ARGS__); \
        if (verdict == TEAR) raise(SIGKILL);                                        \
        return written;                                                             \
    }

WRITE(write, (int file, const void *bytes, size_t size), -1)
WRITE(pwrite, (int file, const void *bytes, size_t size, off_t offset), offset, offset)
WRITE(pwrite64, (int file, const void *bytes, size_t size, off64_t offset), offset, offset)

int fsync(int file) { return judge_file("sync", file) == FAIL ? -1 : REAL(fsync)(file); }
int fdatasync(int file) { return judge_file("sync", file) == FAIL ? -1 : REAL(fdatasync)(file); }
int ftruncate(int file, off_t size) { return judge_file("cut", file) == FAIL ? -1 : REAL(ftruncate)(file, size); }
int ftruncate64(int file, off64_t size) { return judge_file("cut", file) == FAIL ? -1 : REAL(ftruncate64)(file, size); }
int unlink(const char *path) { return judge("remove", path) == FAIL ? -1 : REAL(unlink)(path); }
int rename(const char *from, const char *to) { return judge("rename", to) == FAIL ? -1 : REAL(rename)(from, to); }
