#include "audit/store/file_system.h"

#include <sys/vfs.h>

#include "base/mem.h"

/* By statfs's f_type. Several are in no header, since their drivers are outside the kernel. */
static const struct {
    uint32_t magic;
    file_system_reach reach;
    const char *name;
} known[] = {
    {0xef53, REACH_LOCAL, "ext4"},         {0x58465342, REACH_LOCAL, "XFS"},
    {0x9123683e, REACH_LOCAL, "Btrfs"},    {0x2fc12fc1, REACH_LOCAL, "ZFS"},
    {0xf2f52010, REACH_LOCAL, "F2FS"},     {0xca451a4e, REACH_LOCAL, "bcachefs"},
    {0x01021994, REACH_LOCAL, "tmpfs"},    {0x794c7630, REACH_LOCAL, "overlay"},
    {0x4d44, REACH_LOCAL, "FAT"},          {0x2011bab0, REACH_LOCAL, "exFAT"},
    {0x7366746e, REACH_LOCAL, "NTFS"},     {0x858458f6, REACH_LOCAL, "ramfs"},
    {0x73717368, REACH_LOCAL, "SquashFS"}, {0xe0f5e1e2, REACH_LOCAL, "EROFS"},
    {0x9660, REACH_LOCAL, "ISO 9660"},     {0x15013346, REACH_LOCAL, "UDF"},
    {0x6969, REACH_NETWORK, "NFS"},        {0x517b, REACH_NETWORK, "SMB"},
    {0xff534d42, REACH_NETWORK, "SMB"},    {0xfe534d42, REACH_NETWORK, "SMB"},
    {0x0bd00bd0, REACH_NETWORK, "Lustre"}, {0x47504653, REACH_NETWORK, "GPFS"},
    {0x00c36400, REACH_NETWORK, "CephFS"}, {0x19830326, REACH_NETWORK, "BeeGFS"},
    {0x5346414f, REACH_NETWORK, "AFS"},    {0x6b414653, REACH_NETWORK, "AFS"},
};

file_system file_system_of(const char *path)
{
    struct statfs disk = {0};
    statfs(path, &disk);
    file_system found = {REACH_UNKNOWN, NULL, UINT64_MAX};
    if (disk.f_blocks)
        found.free_bytes = (uint64_t)disk.f_bavail * (uint64_t)disk.f_bsize;
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if ((uint32_t)disk.f_type == known[i].magic)
            found = (file_system){known[i].reach, known[i].name, found.free_bytes};
    return found;
}

status refuse_network_file_system(const char *path, const char *what, diag *err)
{
    file_system disk = file_system_of(path);
    if (disk.reach != REACH_NETWORK)
        return OK;
    return diag_set(err, ERR_BAD_INPUT,
                    "%s is on a network file system (%s), whose locks cannot keep a %s whole; put "
                    "the %s on a local disk",
                    path, disk.name, what, what);
}

status open_file_note(const char *path, const char *what, struct stat *out, diag *err)
{
    if (stat(path, out) == 0)
        return OK;
    return diag_errno(err, ERR_UNAVAILABLE,
                      "the %s was deleted or moved while this process had it open; put it back, or "
                      "start again: %s",
                      what, path);
}

status open_file_check(const char *path, const char *what, const struct stat *noted, diag *err)
{
    struct stat now;
    TRY(open_file_note(path, what, &now, err));
    if (now.st_dev == noted->st_dev && now.st_ino == noted->st_ino)
        return OK;
    return diag_set(err, ERR_UNAVAILABLE,
                    "the %s was replaced while this process had it open, so %s is another file; "
                    "put it back, or start again",
                    what, path);
}
