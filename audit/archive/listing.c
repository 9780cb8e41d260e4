#include "audit/archive/listing.h"

#include "audit/archive/xml.h"
#include "base/number.h"

enum { PAGE_MAX_BYTES = 16 << 20 };

static void object_free(listed_object *object)
{
    vec_foreach (object_version, version, &object->versions)
        free(version->id);
    vec_free(&object->versions);
    free(object->key);
}

void listing_free(listing *l)
{
    vec_foreach (listed_object, object, &l->objects)
        object_free(object);
    vec_free(&l->objects);
    str_list_free(&l->folders);
}

const object_version *original_version(const listed_object *object)
{
    return object && object->versions.n ? &object->versions.at[object->versions.n - 1] : NULL;
}

static int by_key(const void *a, const void *b)
{
    return strcmp(((const listed_object *)a)->key, ((const listed_object *)b)->key);
}

const listed_object *listing_find(const listing *l, const char *key)
{
    listed_object sought = {.key = (char *)key};
    return l->objects.n ? bsearch(&sought, l->objects.at, l->objects.n, sizeof sought, by_key)
                        : NULL;
}

/* NULL if it lies outside the prefix. The caller frees it. */
static char *read_key(span entry, const char *name, const char *prefix)
{
    char *whole = xml_text(entry, name);
    size_t n = strlen(prefix);
    char *key = strncmp(whole, prefix, n) == 0 ? str_copy(whole + n) : NULL;
    free(whole);
    return key;
}

/* An object's versions come together, so they are added to the last object that has any. */
static bool add_version(listing *l, size_t *last, span entry, const char *prefix)
{
    object_version version;
    if (!decimal_parse(xml_find(entry, "Size"), &version.size))
        return false;
    char *key = read_key(entry, "Key", prefix);
    if (!key)
        return true;
    if (*last < l->objects.n && strcmp(l->objects.at[*last].key, key) == 0) {
        free(key);
    } else {
        *last = l->objects.n;
        vec_push(&l->objects, (listed_object){.key = key});
    }
    version.id = xml_text(entry, "VersionId");
    vec_push(&l->objects.at[*last].versions, version);
    return true;
}

bool listing_add_page(listing *l, span page, const char *prefix)
{
    span entry;
    char *key;
    size_t last = l->objects.n - 1; /* past the end for none */
    while (last < l->objects.n && !l->objects.at[last].versions.n)
        last--;
    if (!xml_next(&page, "ListVersionsResult", &entry))
        return false;
    page = entry;
    for (span rest = page; xml_next(&rest, "Version", &entry);)
        if (!add_version(l, &last, entry, prefix))
            return false;
    for (span rest = page; xml_next(&rest, "DeleteMarker", &entry);)
        if ((key = read_key(entry, "Key", prefix)))
            vec_push(&l->objects, (listed_object){key, .has_delete_marker = true});
    for (span rest = page; xml_next(&rest, "CommonPrefixes", &entry);)
        if ((key = read_key(entry, "Prefix", prefix)))
            vec_push(&l->folders, key);
    return true;
}

void listing_end(listing *l)
{
    size_t n = 0;
    if (l->objects.n)
        qsort(l->objects.at, l->objects.n, sizeof *l->objects.at, by_key);
    vec_foreach (listed_object, object, &l->objects) {
        listed_object *kept = n ? &l->objects.at[n - 1] : NULL;
        if (!kept || by_key(kept, object) != 0) {
            l->objects.at[n++] = *object;
            continue;
        }
        kept->has_delete_marker |= object->has_delete_marker;
        vec_append(&kept->versions, object->versions.at, object->versions.n);
        object->versions.n = 0;
        object_free(object);
    }
    l->objects.n = n;
}

typedef struct {
    const char *start; /* with the archive's prefix, as is `key` */
    bool by_folder;
    char *key, *version; /* after which the next page begins; or NULL */
} pager;

static status turn_page(s3 *client, pager *p, span page, bool *more, diag *err)
{
    *more = span_is(xml_find(page, "IsTruncated"), "true");
    char *key = xml_text(page, "NextKeyMarker"), *version = xml_text(page, "NextVersionIdMarker");
    int order = strcmp(key, p->key ? p->key : "");
    bool moved = order > 0 || (order == 0 && strcmp(version, p->version ? p->version : "") != 0);
    free(p->key);
    free(p->version);
    p->key = key;
    p->version = version;
    if (*more && !moved)
        return diag_set(err, ERR_UNAVAILABLE, "cannot list %s: the server's pages do not advance",
                        archive_url(s3_place(client), "").text);
    return OK;
}

static status list_page(s3 *client, pager *p, listing *out, bool *more, diag *err)
{
    buf query = {0};
    if (p->by_folder)
        query_add(&query, "delimiter", "/");
    if (p->key)
        query_add(&query, "key-marker", p->key);
    query_add(&query, "prefix", p->start);
    if (p->version && *p->version)
        query_add(&query, "version-id-marker", p->version);
    query_add(&query, "versions", "");
    http_response page;
    status s = s3_send(client,
                       &(s3_request){"list", "GET", .query = query.at, .max_bytes = PAGE_MAX_BYTES},
                       &page, err);
    if (s == OK && !listing_add_page(out, buf_span(&page.body), s3_place(client)->prefix))
        s = diag_set(err, ERR_UNAVAILABLE, "cannot list %s: the answer is no list of versions",
                     archive_url(s3_place(client), "").text);
    if (s == OK)
        s = turn_page(client, p, buf_span(&page.body), more, err);
    http_response_free(&page);
    buf_free(&query);
    return s;
}

static status list(s3 *client, const char *start, const char *after, bool by_folder, listing *out,
                   diag *err)
{
    const char *prefix = s3_place(client)->prefix;
    char *whole = str_format("%s%s", prefix, start);
    pager p = {whole, by_folder, .key = after ? str_format("%s%s", prefix, after) : NULL};
    status s = OK;
    for (bool more = true; s == OK && more;)
        s = list_page(client, &p, out, &more, err);
    listing_end(out);
    free(p.key);
    free(p.version);
    free(whole);
    return s;
}

status list_objects(s3 *client, const char *start, const char *after, listing *out, diag *err)
{
    return list(client, start, after, false, out, err);
}

status list_folders(s3 *client, const char *folder, listing *out, diag *err)
{
    return list(client, folder, NULL, true, out, err);
}
