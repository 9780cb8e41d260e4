/* Chooses between the two kinds of source. */
#include "audit/store/binding.h"
#include "audit/verify/bundle.h"

status source_open(const char *path, const trust_list *trust, source **out, diag *err)
{
    source *src = mem_new(1, sizeof *src);
    src->path = str_copy(path);
    src->trust = trust;
    src->is_bundle = !is_store(path) && is_bundle(path);
    status s = (src->is_bundle ? bundle_source_open : store_source_open)(src, err);
    if (s != OK)
        source_free(src);
    *out = s == OK ? src : NULL;
    return s;
}

status source_use_keys(source *src, keyring *ring, diag *err)
{
    src->keys = ring;
    return src->is_bundle ? OK : binding_use_keys(src->self, src->path, ring, err);
}
