#include "base/device/nccl_library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/env.h"
#include "base/mem.h"

#define REMEDY "install NCCL 2.13.4 or a later 2, or name its libnccl.so.2 in VERBATIM_NCCL"
#define CALL(name) {"nccl" #name, offsetof(nccl_library, name)}

static const struct {
    const char *name;
    size_t offset;
} calls[] = {CALL(GetVersion), CALL(GetErrorString),    CALL(GetLastError), CALL(CommInitAll),
             CALL(CommAbort),  CALL(CommGetAsyncError), CALL(CommDestroy),  CALL(GroupStart),
             CALL(GroupEnd),   CALL(AllGather)};

/* Up to 2.8, a major version counted 1,000. */
static status check_version(nccl_library *nccl, const char *path, diag *err)
{
    int code = 0;
    nccl->GetVersion(&code);
    int major = code < 10000 ? 1000 : 10000;
    snprintf(nccl->version, sizeof nccl->version, "%d.%d.%d", code / major, code % major / 100,
             code % 100);
    if (code < OLDEST_NCCL || code / major != 2)
        return diag_set(err, ERR_UNAVAILABLE, "%s is NCCL %s; " REMEDY, path, nccl->version);
    return OK;
}

status nccl_load(nccl_library *out, diag *err)
{
    const char *path = env_text("VERBATIM_NCCL") ? env_text("VERBATIM_NCCL") : "libnccl.so.2";
    /* NCCL listens on a network interface otherwise, though its ranks are all in this process. */
    if (setenv("NCCL_SOCKET_IFNAME", "lo", 0) != 0)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot keep NCCL off the network");
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return diag_set(err, ERR_UNAVAILABLE,
                        "several GPUs need NCCL, which cannot be loaded: %s; " REMEDY, dlerror());
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        void *call = dlsym(library, calls[i].name);
        if (!call)
            return diag_set(err, ERR_UNAVAILABLE, "%s has no %s; " REMEDY, path, calls[i].name);
        memcpy((char *)out + calls[i].offset, (const void *)&call, sizeof call);
        if (i == 0)
            TRY(check_version(out, path, err));
    }
    return OK;
}

status nccl_failure(const nccl_library *nccl, nccl_result result, const char *doing, diag *err)
{
    const char *last = nccl->GetLastError(NULL);
    return diag_set(err, ERR_UNAVAILABLE, "NCCL failed %s: %s%s%.200s", doing,
                    nccl->GetErrorString(result), last && *last ? "; " : "", last ? last : "");
}
