#include "service/served_model.h"

#include <stdio.h>

#include "base/json_write.h"

status served_model_open(const model_source *source, const loaded_model *m,
                         container_image container, served_model *out, diag *err)
{
    *out = (served_model){*m, .only_by_name = source->only_by_name};
    out->name = str_copy(source->name ? source->name : loaded_model_name(m));
    out->alias = str_copy(source->alias ? source->alias : out->name);
    for (const char *const *name = source->more_names; name && *name; name++)
        if (!served_model_is_called(out, *name))
            vec_push(&out->more_names, str_copy(*name));
    out->chat_template = str_copy(source->chat_template);
    TRY(front_end_with_template(m->front, out->chat_template, &out->front, err));
    container.digest = out->container_digest = str_copy(container.digest);
    out->runtime = provenance_runtime(m, container, &out->digests);
    jw_object(&out->provenance, NULL);
    provenance_write(&out->provenance, m, container);
    snprintf(out->system_fingerprint, sizeof out->system_fingerprint, "%s-%.12s",
             out->runtime.arithmetic, digest_hex(loaded_model_digest(m)).text);
    return OK;
}

void served_model_close(served_model *m)
{
    for (size_t i = 0; i < KEPT_PARTS; i++)
        kept_model_free(m->kept[i]);
    buf_free(&m->provenance);
    free(m->container_digest);
    free(m->name);
    free(m->alias);
    str_list_free(&m->more_names);
    free(m->chat_template);
    *m = (served_model){0};
}

bool served_model_is_called(const served_model *m, const char *name)
{
    vec_foreach (char *const, other, &m->more_names)
        if (strcmp(name, *other) == 0)
            return true;
    return strcmp(name, m->name) == 0;
}
