/* Our declarations of NCCL against its real header, and our loader against its real library.
 * nccl_test.py compiles it. */
#if __has_include(<nccl.h>) && __has_include(<cuda_runtime_api.h>)
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/device/nccl_library.h"

_Static_assert((int)NCCL_OK == (int)ncclSuccess && (int)NCCL_BYTES == (int)ncclUint8, "constants");
_Static_assert(OLDEST_NCCL == NCCL_VERSION(2, 13, 4), "how versions are numbered");

#define SAME(call)                                                                                 \
    _Static_assert(__builtin_types_compatible_p(__typeof__(((nccl_library *)0)->call),             \
                                                __typeof__(&nccl##call)),                          \
                   #call)
SAME(GetVersion);
SAME(GetErrorString);
SAME(GetLastError);
SAME(CommInitAll);
SAME(CommGetAsyncError);
SAME(CommAbort);
SAME(CommDestroy);
SAME(GroupStart);
SAME(GroupEnd);
SAME(AllGather);
_Static_assert(offsetof(nccl_library, version) == 10 * sizeof(void *), "every call is above");

int main(void)
{
    diag err;
    nccl_library nccl;
    if (nccl_load(&nccl, &err) == OK) {
        printf("%s %d.%d.%d\n", nccl.version, NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH);
        nccl_failure(&nccl, ncclSystemError, "here", &err);
        const char *interface = getenv("NCCL_SOCKET_IFNAME");
        if (!interface || strcmp(interface, "lo") != 0)
            return 1;
    }
    puts(err.message);
    return 0;
}
#endif
