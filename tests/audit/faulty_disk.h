/* A SQLite VFS that goes wrong at a chosen write, sync or truncation. For a forked child. */
#pragma once

#include <stdint.h>

typedef enum {
    FAULT_ERROR_ONCE,  /* that one operation fails */
    FAULT_DISK_FULL,   /* every write fails from then on */
    FAULT_POWER_LOSS,  /* all that was not synced is undone, and the process exits */
    FAULT_TORN_WRITES, /* likewise, but a seeded half of those writes had reached the disk */
    N_FAULTS,
} disk_fault;

enum { EXIT_POWER_LOST = 42 };

/* Makes it the default VFS. Operations are counted from 1. */
void faulty_disk_install(disk_fault fault, int64_t at_operation);
int64_t faulty_disk_operations(void);
