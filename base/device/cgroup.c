#include "base/device/cgroup.h"

#include "base/file.h"
#include "base/mem.h"

/* The nth number in the file, from 0; 0 if the file is absent, or says "max" or -1. */
static uint64_t number_in(const buf *folder, const char *name, int n)
{
    buf text = {0};
    diag ignored;
    long long value = 0;
    char *path = str_format("%s/%s", folder->at, name);
    if (file_read(path, 256, &text, &ignored) == OK)
        for (char *at = text.at; n >= 0; n--)
            value = strtoll(at, &at, 10);
    free(path);
    buf_free(&text);
    return (uint64_t)MAX(value, 0);
}

static void tighten(uint64_t *limit, uint64_t amount, uint64_t unit)
{
    if (amount && unit)
        *limit = MIN(*limit, CEIL_DIV(amount, unit));
}

/* A container sees only its own part of the tree, so some of these folders do not exist. */
static void read_ancestors(const char *root, const char *controllers, const char *group,
                           cgroup_limits *limits)
{
    buf folder = {0};
    buf_printf(&folder, "%s/sys/fs/cgroup/%s", root, controllers);
    size_t mount = folder.n;
    for (buf_add_text(&folder, group);;
         buf_truncate(&folder, (size_t)(strrchr(folder.at, '/') - folder.at))) {
        tighten(&limits->cores, number_in(&folder, "cpu.max", 0), number_in(&folder, "cpu.max", 1));
        tighten(&limits->cores, number_in(&folder, "cpu.cfs_quota_us", 0),
                number_in(&folder, "cpu.cfs_period_us", 0));
        tighten(&limits->bytes, number_in(&folder, "memory.max", 0), 1);
        tighten(&limits->bytes, number_in(&folder, "memory.limit_in_bytes", 0), 1);
        if (folder.n <= mount)
            break;
    }
    buf_free(&folder);
}

cgroup_limits cgroup_read_limits(const char *root)
{
    cgroup_limits limits = {UINT64_MAX, UINT64_MAX};
    buf text = {0};
    diag ignored;
    char *path = str_format("%s/proc/self/cgroup", root);
    char *rest = file_read(path, 1 << 16, &text, &ignored) == OK ? text.at : NULL;
    /* Each line is number:controllers:group. */
    for (char *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line)
            read_ancestors(root, controllers, line, &limits);
    }
    free(path);
    buf_free(&text);
    return limits;
}
