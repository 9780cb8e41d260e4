/* What a hub answers, and what other tools leave in the cache that they share with it. */
#include "service/hub/hub.h"

#include <ftw.h>
#include <unistd.h>

#include "base/file.h"
#include "engine/model/folder.h"
#include "engine/model/model.h"
#include "service/hub/hub_env.h"
#include "service/hub/snapshot.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/peer.h"

#define NAME "org/name"
#define CACHE "home/hub"
#define REPO CACHE "/models--org--name"

/* ---- Answers ---- */

static void replace_all(buf *text, span old, span new)
{
    buf result = {0};
    span rest = buf_span(text);
    for (const char *at; (at = memmem(rest.at, rest.n, old.at, old.n));) {
        buf_add(&result, rest.at, (size_t)(at - rest.at));
        buf_add_span(&result, new);
        rest = (span){at + old.n, rest.n - (size_t)(at - rest.at) - old.n};
    }
    buf_add_span(&result, rest);
    buf_free(text);
    *text = result;
}

/* "@WORD" stands for the digest and the size of that answer's body, so that a file can be mutated
 * and still be the one that was listed. */
static void add_answers(span input)
{
    enum { MOST_FILES = 16 };
    buf text = {0};
    buf_add_span(&text, input);
    for (int files = 0; input.n && files < MOST_FILES;) {
        peer_answer a = peer_answer_read(next_part(&input));
        if (a.code != 200 || a.is_cut || !strchr(a.word, '.'))
            continue;
        files++;
        char *facts = str_format("\"%s\",\"size\":%zu", digest_hex(sha256(a.body)).text, a.body.n);
        replace_all(&text, span_of(temporary(str_format("\"@%s\"", a.word))),
                    span_of(temporary(facts)));
    }
    span all = buf_span(&text);
    peer_add_parts(&all);
    buf_free(&text);
}

/* ---- Properties ---- */

/* What follows `folder` in `path`, or NULL. */
static const char *inside(const char *path, const char *folder)
{
    const char *whole = scratch(folder);
    return span_starts_with(span_of(path), span_of(whole)) ? path + strlen(whole) : NULL;
}

static void check_snapshot_file(const char *path, const char *below)
{
    const char *name = strchr(below, '/');
    require(name && is_commit((span){below, (size_t)(name - below)}));
    require(is_model_file_name(name + 1) || strcmp(name + 1, FILE_MODELOPT) == 0);
    char *blob = realpath(path, NULL), *blobs = realpath(scratch(REPO "/blobs"), NULL);
    require(blob && blobs && strcmp(blob, path_format("%s/%s", blobs, last_name(blob)).text) == 0);
    require(cache_blob_matches(&(cached_repo){0}, blob, last_name(blob), ""));
    free(blob);
    free(blobs);
}

static int check_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)place;
    if (kind == FTW_D)
        return 0;
    require(inside(path, REPO "/") || inside(path, CACHE "/.locks/models--org--name/"));
    if (inside(path, REPO "/snapshots/"))
        check_snapshot_file(path, inside(path, REPO "/snapshots/"));
    return 0;
}

/* No name leads out of the model's place, on the hub or in the cache. A snapshot has only a model's
 * files, and each is a link to a blob that has the digest in its name. */
static void require_confined(void)
{
    vec_foreach (char *const, url, peer_requests()) {
        span path = {*url, strcspn(*url, "?")};
        require(span_starts_with(path, span_of(PEER_URL "/api/models/" NAME "/")) ||
                span_starts_with(path, span_of(PEER_URL "/" NAME "/resolve/")));
        require(!memmem(path.at, path.n, "/.", 2));
    }
    require(nftw(scratch("home"), check_entry, 8, FTW_PHYS) == 0);
}

static bool says(const void *yes, const char *label)
{
    (void)label;
    return *(const bool *)yes;
}

/* It is used with no network and no witness, and can be found by its files. */
static void require_whole(const char *pulled)
{
    size_t asked = peer_requests()->n;
    char *folder;
    require_ok(hub_resolve(NAME, NULL, &(hub_witness){says, &(bool){false}}, &folder, &err));
    require(strcmp(temporary(folder), pulled) == 0 && peer_requests()->n == asked);
    model_files files;
    if (!sometimes(accepted(model_files_hash(pulled, &files, &err))))
        return;
    require_ok(hub_find(&files, &folder, &err));
    require(strcmp(temporary(folder), pulled) == 0);
    vec_free(&files);
}

/* ---- The cache ---- */

static void leave_as_another_tool(const char *pulled, span ref, span tree)
{
    require_ok(remove_tree(scratch(REPO "/.no_exist"), &err));
    unlink(path_format("%s/" FILE_GENERATION, pulled).text);
    scratch_file(REPO "/refs/main", ref);
    scratch_folder(REPO "/trees");
    scratch_file(path_format(REPO "/trees/%s.json", last_name(pulled)).text, tree);
}

/* The path is never used. */
static void read_environment(span text)
{
    setenv("HF_HUB_CACHE", temporary(mem_copy(text.at, text.n)), 1);
    free(hub_env_cache());
    setenv("HF_HUB_CACHE", scratch(CACHE), 1);
    setenv("HF_TOKEN_PATH", scratch_file("token", text), 1);
    char *token = temporary(hub_env_token());
    require(!token || !strpbrk(token, "\r\n"));
}

/* Parts: a token's file, which is also read as a path with variables; the cache's records of a
 * revision and of its files; and then the hub's answers, as in peer.h. */
void fuzz_hub(span input)
{
    bool is_named = input.n % 2;
    unsetenv("HF_HUB_OFFLINE");
    unsetenv("TRANSFORMERS_OFFLINE");
    unsetenv("HF_HUB_DISABLE_SYMLINKS");
    setenv("HF_ENDPOINT", PEER_URL, 1);
    read_environment(next_part(&input));
    span ref = next_part(&input), tree = next_part(&input);
    add_answers(input);
    scratch_folder("home");
    char *pulled, *again;
    if (sometimes(accepted(hub_pull(NAME, NULL, &pulled, &err)))) {
        require_whole(temporary(pulled));
        leave_as_another_tool(pulled, ref, tree);
    }
    sometimes(accepted(hub_resolve(NAME, NULL, &(hub_witness){says, &is_named}, &again, &err)));
    free(again);
    sometimes(accepted(hub_pull(NAME, NULL, &again, &err)));
    free(again);
    require_confined();
}
