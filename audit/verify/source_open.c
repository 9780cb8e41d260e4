/* Chooses between the two kinds of source. */
#include "audit/store/binding.h"
#include "audit/verify/bundle.h"

static status open_as(source blank, const char *folder, source **out, diag *err)
{
    source *src = mem_copy(&blank, sizeof blank);
    status s = src->is_bundle ? bundle_source_open(src, err) : store_source_open(src, folder, err);
    if (s != OK)
        source_free(src);
    *out = s == OK ? src : NULL;
    return s;
}

status source_open(const char *path, const trust_list *trust, source **out, diag *err)
{
    bool bundled = !is_store(path) && is_bundle(path);
    return open_as((source){.path = str_copy(path), .is_bundle = bundled, .trust = trust}, path,
                   out, err);
}

status source_open_archived(working_copy *copy, const archived_store *store,
                            const trust_list *trust, source **out, diag *err)
{
    source blank = {.path = str_copy(store->url), .copy = working_copy_share(copy), .trust = trust};
    return open_as(blank, store->folder, out, err);
}

status source_use_keys(source *src, keyring *ring, diag *err)
{
    src->keys = ring;
    return src->is_bundle ? OK : binding_use_keys(src->self, src->path, ring, err);
}
