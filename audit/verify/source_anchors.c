#include "audit/verify/source_anchors.h"

#include "audit/anchor/party.h"
#include "audit/verify/bundle.h"
#include "base/number.h"

void anchor_sizes_tidy(anchor_sizes *sizes)
{
    sizes->n = sort_distinct(sizes->at, sizes->n);
}

static status list_bundled(const char *folder, anchor_sizes *out, diag *err)
{
    str_list names = list_folder(path_format("%s/anchors", folder).text);
    status s = OK;
    for (size_t i = 0; s == OK && i < names.n; i++) {
        const char *name = names.at[i], *ending = name + strspn(name, "0123456789");
        uint64_t size;
        if (name[0] != '0' && decimal_parse((span){name, (size_t)(ending - name)}, &size) &&
            (!*ending || strcmp(ending, STAMP_ENDING) == 0))
            vec_push(out, size);
        else
            s = diag_set(err, ERR_CHECK_FAILED,
                         "%s/anchors/%s is not named for a checkpoint's size", folder, name);
    }
    str_list_free(&names);
    anchor_sizes_tidy(out);
    return s;
}

status source_anchors_around(source *src, record_place place, anchor_sizes *out, diag *err)
{
    if (src->is_bundle)
        return list_bundled(bundle_folder_of(src, place.log), out, err);
    store_anchors_around(src->self, place, src->logs.at[place.log].head.size, out);
    return sql_finish(src->self, OK, err);
}

status source_list_anchors(source *src, record_place from, anchor_sizes *out, diag *err)
{
    TRY(source_anchors_around(src, from, out, err));
    if (src->is_bundle)
        return OK;
    store_list_anchors(src->self, from, out);
    anchor_sizes_tidy(out);
    return sql_finish(src->self, OK, err);
}

status source_read_anchor(source *src, int64_t log, uint64_t size, anchor *out, diag *err)
{
    if (!src->is_bundle) {
        bool found = store_anchor_from(src->self, log, size, out) && out->size == size;
        return sql_finish(src->self, found ? OK : diag_set(err, ERR_CHECK_FAILED, "it is missing"),
                          err);
    }
    const char *folder = bundle_folder_of(src, log);
    path_text stamp = bundle_anchor_path(folder, size, STAMP_ENDING);
    anchor_free(out);
    out->size = size;
    TRY(bundle_read_part(bundle_anchor_path(folder, size, "").text, NOTE_MAX_BYTES, &out->note,
                         err));
    return is_file(stamp.text)
               ? bundle_read_part(stamp.text, PARTY_MAX_REPLY_BYTES, &out->stamp, err)
               : OK;
}
