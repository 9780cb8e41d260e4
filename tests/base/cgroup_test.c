#include "base/device/cgroup.h"

#include <libgen.h>

#include "base/file.h"
#include "tests/support/support.h"

static void put(const char *name, const char *text)
{
    diag err;
    assert_ok(make_folders(dirname((char *)scratch_path(name)), 0700, &err));
    assert_ok(file_write(scratch_path(name), span_of(text), 0600, &err));
}

START_TEST(the_tightest_ancestor_counts_in_version_2)
{
    put("proc/self/cgroup", "0::/pod/box\n");
    put("sys/fs/cgroup/pod/box/cpu.max", "max 100000\n");
    put("sys/fs/cgroup/pod/box/memory.max", "max\n");
    cgroup_limits limits = cgroup_read_limits(scratch_path(""));
    ck_assert(limits.cores == UINT64_MAX && limits.bytes == UINT64_MAX);
    put("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
    put("sys/fs/cgroup/cpu.max", "800000 100000\n");
    put("sys/fs/cgroup/memory.max", "4096\n");
    limits = cgroup_read_limits(scratch_path(""));
    ck_assert(limits.cores == 3 && limits.bytes == 4096);
}
END_TEST

START_TEST(a_container_finds_its_quota_at_the_mount_in_version_1)
{
    put("proc/self/cgroup", "4:memory:/docker/abc\n1:cpu,cpuacct:/docker/abc\n");
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    ck_assert(cgroup_read_limits(scratch_path("")).cores == UINT64_MAX);
    put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "8192\n");
    cgroup_limits limits = cgroup_read_limits(scratch_path(""));
    ck_assert(limits.cores == 1 && limits.bytes == 8192);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_tightest_ancestor_counts_in_version_2);
    tcase_add_test(tests, a_container_finds_its_quota_at_the_mount_in_version_1);
}
