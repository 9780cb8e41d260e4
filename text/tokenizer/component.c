#include "text/tokenizer/component.h"

#include <string.h>

#include "base/json_read.h"

static status read_sequence(const component_family *family, const json_t *json, void *out,
                            diag *err)
{
    const json_t *list = json_member(json, family->sequence_list), *item;
    if (!json_is_array(list))
        return diag_set(err, ERR_BAD_MODEL, "%s Sequence has no list of %s", family->name,
                        family->sequence_list);
    size_t i;
    json_array_foreach (list, i, item)
        TRY(component_read(family, item, out, err));
    return OK;
}

status component_read(const component_family *family, const json_t *json, void *out, diag *err)
{
    if (!json)
        return OK;
    const char *type = json_member_text(json, "type");
    if (!type)
        return diag_set(err, ERR_BAD_MODEL, "%s has no type", family->name);
    if (strcmp(type, "Sequence") == 0)
        return read_sequence(family, json, out, err);

    const component_kind *kind = family->kinds;
    while (kind->type && strcmp(kind->type, type) != 0)
        kind++;
    if (!kind->type)
        return diag_set(err, ERR_BAD_MODEL, "%s %.80s is not supported", family->name, type);
    if (kind->read && kind->read(json, out, err) != OK)
        return diag_prefix(err, "%s %s", family->name, type);
    return OK;
}
