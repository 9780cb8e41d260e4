/* For LD_PRELOAD: a machine with what a test cannot arrange. Each variable is optional.
 *
 *   ODD_CLOCK_SHIFT   seconds to add to the time of day
 *   ODD_CLOCK_LEAP    a file, whose length is seconds to add to the clocks that never go back
 *   ODD_SLEEPS        a file, to which nanosleep adds a line with its seconds, in place of waiting
 *   ODD_FS_TYPE       what statfs gives as f_type
 *   ODD_FREE_BYTES    what fstatvfs gives as free
 *   ODD_FULL_FOLDER   a path at which statfs finds nothing free
 *   ODD_NAME          the name of the host, and of every user
 *   ODD_STALL_WHILE   a file; no flush of a disk ends while it exists
 *   ODD_READS_STALL   likewise, for pread */
#include <dlfcn.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static long long number(const char *variable)
{
    const char *text = getenv(variable);
    return text ? strtoll(text, NULL, 0) : 0;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = REAL(clock_gettime)(clock, now);
    if (clock == CLOCK_REALTIME)
        now->tv_sec += number("ODD_CLOCK_SHIFT");
    const char *path = getenv("ODD_CLOCK_LEAP");
    struct stat leap;
    if (path && (clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_RAW) &&
        stat(path, &leap) == 0)
        now->tv_sec += leap.st_size;
    return result;
}

int nanosleep(const struct timespec *wanted, struct timespec *left)
{
    const char *path = getenv("ODD_SLEEPS");
    FILE *sleeps = path ? fopen(path, "ae") : NULL;
    if (!sleeps)
        return REAL(nanosleep)(wanted, left);
    fprintf(sleeps, "%g\n", (double)wanted->tv_sec + (double)wanted->tv_nsec / 1e9);
    return fclose(sleeps);
}

time_t time(time_t *out)
{
    time_t now = REAL(time)(NULL) + number("ODD_CLOCK_SHIFT");
    return out ? (*out = now) : now;
}

int statfs64(const char *path, struct statfs64 *disk)
{
    int result = REAL(statfs64)(path, disk);
    if (number("ODD_FS_TYPE"))
        disk->f_type = number("ODD_FS_TYPE");
    const char *full = getenv("ODD_FULL_FOLDER");
    if (full && strcmp(path, full) == 0)
        disk->f_bavail = 0;
    return result;
}

int fstatvfs64(int fd, struct statvfs64 *disk)
{
    int result = REAL(fstatvfs64)(fd, disk);
    if (number("ODD_FREE_BYTES"))
        disk->f_bavail = (unsigned long long)number("ODD_FREE_BYTES") / disk->f_frsize;
    return result;
}

int uname(struct utsname *system)
{
    int result = REAL(uname)(system);
    const char *name = getenv("ODD_NAME");
    if (name)
        snprintf(system->nodename, sizeof system->nodename, "%s", name);
    return result;
}

int getpwuid_r(uid_t uid, struct passwd *entry, char *room, size_t size, struct passwd **found)
{
    int result = REAL(getpwuid_r)(uid, entry, room, size, found);
    char *name = getenv("ODD_NAME");
    if (name && *found)
        entry->pw_name = name;
    return result;
}

static void stall(const char *variable)
{
    const char *mark = getenv(variable);
    while (mark && access(mark, F_OK) == 0)
        usleep(10000);
}

int fsync(int fd)
{
    stall("ODD_STALL_WHILE");
    return REAL(fsync)(fd);
}

int fdatasync(int fd)
{
    stall("ODD_STALL_WHILE");
    return REAL(fdatasync)(fd);
}

ssize_t pread64(int fd, void *bytes, size_t n, off64_t offset)
{
    stall("ODD_READS_STALL");
    return REAL(pread64)(fd, bytes, n, offset);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
