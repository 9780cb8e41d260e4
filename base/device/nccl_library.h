/* The few calls of NCCL that a gather needs. It is loaded at run time, so one GPU needs no NCCL and
 * the build needs no header. tests/base/nccl_check.c holds all this against the real nccl.h. */
#pragma once

#include <cuda_runtime_api.h>

#include "base/diag.h"

typedef struct ncclComm *nccl_comm;
typedef unsigned nccl_result, nccl_type; /* enums there */

/* The oldest is the first with ncclGetLastError. */
enum { NCCL_OK = 0, NCCL_BYTES = 1, OLDEST_NCCL = 21304 };

typedef struct {
    nccl_result (*GetVersion)(int *version);
    const char *(*GetErrorString)(nccl_result result);
    const char *(*GetLastError)(nccl_comm comm);
    nccl_result (*CommInitAll)(nccl_comm *comms, int n, const int *gpus);
    nccl_result (*CommGetAsyncError)(nccl_comm comm, nccl_result *error);
    nccl_result (*CommAbort)(nccl_comm comm);
    nccl_result (*CommDestroy)(nccl_comm comm);
    nccl_result (*GroupStart)(void);
    nccl_result (*GroupEnd)(void);
    nccl_result (*AllGather)(const void *from, void *to, size_t count, nccl_type type,
                             nccl_comm comm, cudaStream_t stream);
    char version[24]; /* "2.28.9" */
} nccl_library;

/* From the file that VERBATIM_NCCL names, or else libnccl.so.2. It is never unloaded. */
status nccl_load(nccl_library *out, diag *err);

/* Sets `err` to what NCCL says of `result`. `doing` follows "NCCL failed". */
status nccl_failure(const nccl_library *nccl, nccl_result result, const char *doing, diag *err);
