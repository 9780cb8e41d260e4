/* The limits that control groups, of either version, put on this process. */
#pragma once

#include <stdint.h>

/* UINT64_MAX where there is none. */
typedef struct {
    uint64_t cores; /* the CPU quota, rounded up */
    uint64_t bytes;
} cgroup_limits;

/* The tightest of its groups' and their ancestors'. `root` goes before /proc and /sys. */
cgroup_limits cgroup_read_limits(const char *root);
