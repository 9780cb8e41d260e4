/* Whole files and folders. Every message names the path. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "base/buf.h"
#include "base/diag.h"
#include "base/mem.h"

/* A store's content is its owner's alone, wherever it is written. The umask narrows the other. */
enum { MODE_PRIVATE = 0600, MODE_SHARED = 0666 };

/* Returned by value, so that `path_format(...).text` can be an argument. */
typedef struct {
    char text[PATH_MAX + 1];
} path_text;

/* A path that does not fit is cut to a length that the system still refuses. */
path_text path_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Appends the file's bytes to `out`. A file that is missing, unreadable or longer than `limit`
 * is ERR_BAD_INPUT. */
status file_read(const char *path, size_t limit, buf *out, diag *err);
/* The same, from an open descriptor, which `path` names in messages. */
status file_read_open(int fd, const char *path, size_t limit, buf *out, diag *err);
/* As file_read, into an empty `out`, for a file that must be UTF-8 text. */
status file_read_text(const char *path, size_t limit, buf *out, diag *err);

/* Replaces the file atomically and durably: a reader, or a crash, sees the old bytes or the new.
 * `mode` is narrowed by the umask. Failure is ERR_UNAVAILABLE. */
status file_write(const char *path, span bytes, mode_t mode, diag *err);
/* The same, but through a link, and a file that is there keeps its permissions and its owner. */
status file_replace(const char *path, span bytes, diag *err);

/* Writes in place and flushes nothing, so the path may be a pipe, a device or a mounted file. A
 * file that is there loses what `mode` withholds of MODE_SHARED. */
status file_overwrite(const char *path, span bytes, mode_t mode, diag *err);

/* MODE_SHARED, less the group or the others if they cannot read the file: what is made from a file
 * is as private as that. */
mode_t mode_like(const char *path);

/* Writes all of `bytes` to `fd`, or returns false with errno set. */
bool write_all(int fd, span bytes);

/* Makes the path's entry in its folder durable, or returns false with errno set. */
bool sync_parent(const char *path);

/* From the root, with its links as they were given. The caller frees it. */
char *path_absolute(const char *path);

/* Creates the folder and its missing parents. */
status make_folders(const char *path, mode_t mode, diag *err);
/* The same, for the folder that `path` is in. */
status make_folders_for(const char *path, mode_t mode, diag *err);

/* Removes the file or folder and all in it, following no link. */
status remove_tree(const char *path, diag *err);

bool is_file(const char *path);
bool is_folder(const char *path);
bool is_empty_folder(const char *path);

/* The names in a folder that are not hidden, with numbers in order: 9 before 10. Empty if it cannot
 * be read. */
str_list list_folder(const char *path);

/* The text without a leading UTF-8 byte-order mark. */
span skip_byte_order_mark(span text);
