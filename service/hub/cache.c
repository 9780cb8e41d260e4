#include "service/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <openssl/evp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "engine/model/folder.h"
#include "service/hub/hub_env.h"

#define REPO_PREFIX "models--"

enum { SHA256_DIGITS = 64, MAX_REF_BYTES = 256, CHECK_PIECE_BYTES = 256 << 10 };

static status find_root(char **root, diag *err)
{
    if ((*root = hub_env_cache()))
        return OK;
    return diag_set(err, ERR_UNAVAILABLE, "there is no place for models; set HF_HOME or HOME");
}

/* The number of plain names between the slashes, or 0 if any is not plain. */
static size_t count_segments(const char *path)
{
    for (size_t count = 1;; count++) {
        size_t n = strcspn(path, "/");
        if (!is_plain_name((span){path, n}))
            return 0;
        if (!path[n])
            return count;
        path += n + 1;
    }
}

status cache_open(const char *name, const model_progress *progress, cached_repo *out, diag *err)
{
    size_t n = strcspn(name, "@");
    *out = (cached_repo){.name = mem_copy(name, n),
                         .revision = str_copy(name[n] ? name + n + 1 : "main"),
                         .progress = progress};
    if (count_segments(out->name) != 2 || strstr(out->name, "--") || !count_segments(out->revision))
        return diag_set(err, ERR_UNAVAILABLE,
                        "there is no model \"%s\": it is neither a folder nor a hub name such as "
                        "org/name or org/name@revision",
                        name);
    char *root;
    TRY(find_root(&root, err));
    int org = (int)strcspn(out->name, "/");
    path_text entry = path_format(REPO_PREFIX "%.*s--%s", org, out->name, out->name + org + 1);
    out->folder = str_format("%s/%s", root, entry.text);
    out->locks = str_format("%s/.locks/%s", root, entry.text);
    free(root);
    return OK;
}

bool cache_open_snapshot(const char *folder, const model_progress *progress, cached_repo *out)
{
    *out = (cached_repo){.progress = progress};
    char *path = realpath(folder, NULL);
    if (path)
        cache_identify(path, &out->name, &out->revision);
    bool found = out->name && count_segments(out->name);
    if (found) {
        out->folder = mem_copy(path, strlen(path) - strlen("/snapshots/") - COMMIT_DIGITS);
        const char *entry = last_name(out->folder);
        out->locks = str_format("%.*s.locks/%s", (int)(entry - out->folder), out->folder, entry);
        found = is_folder(path_format("%s/blobs", out->folder).text);
    }
    free(path);
    return found;
}

void cache_close(cached_repo *repo)
{
    free(repo->name);
    free(repo->revision);
    free(repo->folder);
    free(repo->locks);
}

void cache_note(const cached_repo *repo, const char *format, ...)
{
    if (!repo->progress || !repo->progress->note)
        return;
    char text[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    repo->progress->note(repo->progress->user, text);
}

void cache_report(const cached_repo *repo, const char *action, const char *file, uint64_t done,
                  uint64_t total)
{
    if (repo->progress)
        repo->progress->report(repo->progress->user, action, file, done, total);
}

static bool is_hex(span text, size_t digits)
{
    return text.n == digits && span_take(&text, "0123456789abcdef").n == digits;
}

bool is_commit(span text)
{
    return is_hex(text, COMMIT_DIGITS);
}

bool is_blob_digest(const char *text)
{
    return is_commit(span_of(text)) || is_hex(span_of(text), SHA256_DIGITS);
}

static path_text ref_path(const cached_repo *repo)
{
    return path_format("%s/refs/%s", repo->folder, repo->revision);
}

char *cache_read_ref(const cached_repo *repo)
{
    if (is_commit(span_of(repo->revision)))
        return str_copy(repo->revision);
    char *commit = NULL;
    buf text = {0};
    diag absent;
    if (file_read(ref_path(repo).text, MAX_REF_BYTES, &text, &absent) == OK) {
        span line = {text.at, strcspn(buf_span(&text).at, "\r\n")};
        commit = is_commit(line) ? mem_copy(line.at, line.n) : NULL;
    }
    buf_free(&text);
    return commit;
}

status cache_set_ref(const cached_repo *repo, const char *commit, diag *err)
{
    char *old = cache_read_ref(repo);
    bool same = old && strcmp(old, commit) == 0;
    free(old);
    if (same) /* the cache may be read-only */
        return OK;
    TRY(make_folders_for(ref_path(repo).text, 0777, err));
    return file_write(ref_path(repo).text, span_of(commit), 0666, err);
}

static EVP_MD_CTX *begin_blob_hash(bool git_object, uint64_t size)
{
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    if (!hash || !EVP_DigestInit_ex(hash, git_object ? EVP_sha1() : EVP_sha256(), NULL))
        abort();
    char header[32];
    if (git_object) /* with its NUL */
        EVP_DigestUpdate(hash, header,
                         (size_t)snprintf(header, sizeof header, "blob %" PRIu64, size) + 1);
    return hash;
}

static bool end_blob_hash(EVP_MD_CTX *hash, const char *wanted)
{
    unsigned char found[EVP_MAX_MD_SIZE];
    unsigned n = 0;
    EVP_DigestFinal_ex(hash, found, &n);
    EVP_MD_CTX_free(hash);
    buf text = {0};
    hex_encode(&text, (span){(char *)found, n});
    bool same = span_is(buf_span(&text), wanted);
    buf_free(&text);
    return same;
}

bool cache_blob_matches(const cached_repo *repo, const char *path, const char *blob_digest,
                        const char *label)
{
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return false;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    uint64_t size = (uint64_t)info.st_size, done = 0;
    EVP_MD_CTX *hash = begin_blob_hash(strlen(blob_digest) != SHA256_DIGITS, size);
    char *piece = mem_new(CHECK_PIECE_BYTES, 1);
    for (ssize_t got; (got = read(fd, piece, CHECK_PIECE_BYTES)) > 0;) {
        EVP_DigestUpdate(hash, piece, (size_t)got);
        done += (uint64_t)got;
        cache_report(repo, "checking", label, done, size);
    }
    free(piece);
    close(fd);
    return end_blob_hash(hash, blob_digest);
}

char *cache_linked_digest(const char *snapshot, const char *name)
{
    char target[PATH_MAX] = "";
    bool linked =
        readlink(path_format("%s/%s", snapshot, name).text, target, sizeof target - 1) > 0;
    const char *slash = strrchr(target, '/');
    return linked && slash && is_blob_digest(slash + 1) ? str_copy(slash + 1) : NULL;
}

/* Where there can be no symbolic link, the snapshot holds the file itself. */
static bool make_link(const char *target, const char *blob, const char *partial)
{
    if (!hub_env_forbids_links()) {
        if (symlink(target, partial) == 0)
            return true;
        if (errno != EPERM && errno != ENOTSUP && errno != ENOSYS)
            return false;
    }
    return linkat(AT_FDCWD, blob, AT_FDCWD, partial, AT_SYMLINK_FOLLOW) == 0 ||
           ((errno == EPERM || errno == ENOTSUP) && rename(blob, partial) == 0);
}

status cache_link(const char *snapshot, const char *name, const char *blob_digest, diag *err)
{
    const char *last = last_name(name);
    path_text parent = path_format("%s/%.*s", snapshot, (int)(last - name), name);
    path_text target = path_format("%s../../blobs/%s", last == name ? "" : "../", blob_digest);
    path_text blob = path_format("%s%s", parent.text, target.text);
    path_text path = path_format("%s/%s", snapshot, name);
    path_text partial = path_format("%s.%s.%d.tmp", parent.text, last, (int)gettid());
    TRY(make_folders(parent.text, 0777, err));
    unlink(partial.text);
    bool made =
        make_link(target.text, blob.text, partial.text) && rename(partial.text, path.text) == 0;
    status s = made ? OK : diag_errno(err, ERR_UNAVAILABLE, "cannot make the link %s", path.text);
    unlink(partial.text);
    return s;
}

static int by_bytes(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* A commit's digits are no number, so list_folder's order means nothing here. */
static str_list list_by_bytes(const char *folder)
{
    str_list names = list_folder(folder);
    if (names.n)
        qsort(names.at, names.n, sizeof *names.at, by_bytes);
    return names;
}

status cache_list_snapshots(str_list *folders, diag *err)
{
    char *root;
    TRY(find_root(&root, err));
    str_list repos = list_by_bytes(root);
    vec_foreach (char *, repo, &repos) {
        if (!span_starts_with(span_of(*repo), span_of(REPO_PREFIX)))
            continue;
        path_text parent = path_format("%s/%s/snapshots", root, *repo);
        str_list commits = list_by_bytes(parent.text);
        vec_foreach (char *, commit, &commits)
            vec_push(folders, str_format("%s/%s", parent.text, *commit));
        str_list_free(&commits);
    }
    str_list_free(&repos);
    free(root);
    return OK;
}

void cache_identify(const char *folder, char **name, char **commit)
{
    static const char middle[] = "/snapshots/";
    const char *last = strrchr(folder, '/') + 1;
    size_t before = (size_t)(last - folder), n = strlen(middle);
    if (!is_commit(span_of(last)) || before < n || strncmp(last - n, middle, n) != 0)
        return;
    char *path = mem_copy(folder, before - n);
    const char *org = strrchr(path, '/');
    if (org && span_starts_with(span_of(org), span_of("/" REPO_PREFIX))) {
        org += strlen("/" REPO_PREFIX);
        const char *dashes = strstr(org, "--");
        *name =
            dashes ? str_format("%.*s/%s", (int)(dashes - org), org, dashes + 2) : str_copy(org);
        *commit = str_copy(last);
    }
    free(path);
}
