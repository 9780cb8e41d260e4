#include "request/tools.h"

#include "base/json_field.h"

/* Tools and the choice of one are both {"type": "function", "function": {"name": ...}}. */
static status read_function(const json_t *tool, callable *out, diag *err)
{
    const char *type;
    const json_t *function = json_member(tool, "function");
    json_t *parameters = NULL;
    TRY(field_word(tool, "type", "function", &type, err));
    if (!is_simple_name(json_span(json_member(function, "name")), TOOL_MAX_NAME, TOOL_NAME_SIGNS))
        return diag_field(err, "function.name",
                          "function.name must be 1 to %d letters, digits and _-.", TOOL_MAX_NAME);
    TRY(field_within(field_typed(function, "parameters", JSON_OBJECT, &parameters, err), err,
                     "function"));
    out->name = json_member_text(function, "name");
    out->parameters = parameters;
    out->strict = json_is_true(json_member(function, "strict"));
    return OK;
}

static const callable *find_callable(const tool_offer *offer, const char *name)
{
    for (size_t i = 0; i < offer->callables.n; i++)
        if (strcmp(offer->callables.at[i].name, name) == 0)
            return &offer->callables.at[i];
    return NULL;
}

static status read_tools(const json_t *body, tool_offer *offer, diag *err)
{
    json_t *tools = NULL, *tool;
    size_t i;
    TRY(field_typed(body, "tools", JSON_ARRAY, &tools, err));
    if (json_array_size(tools) > TOOLS_MAX)
        return diag_field(err, "tools", "there are %zu tools; the limit is %d",
                          json_array_size(tools), TOOLS_MAX);
    json_array_foreach (tools, i, tool) {
        callable c = {.index = i};
        TRY(field_within(read_function(tool, &c, err), err, "tools[%zu]", i));
        if (find_callable(offer, c.name))
            return diag_field(err, "tools", "tools has two functions named %s", c.name);
        vec_push(&offer->callables, c);
        offer->tools = tools;
    }
    return OK;
}

/* Keeps only the tools that the list `named` names. */
static status narrow(tool_offer *offer, const json_t *named, diag *err)
{
    bool keep[TOOLS_MAX] = {0};
    const json_t *item;
    size_t i, kept = 0;
    json_array_foreach (named, i, item) {
        callable wanted;
        TRY(read_function(item, &wanted, err));
        const callable *found = find_callable(offer, wanted.name);
        if (!found)
            return diag_set(err, ERR_BAD_INPUT, "there is no function %s in tools", wanted.name);
        keep[found->index] = true;
    }
    for (i = 0; i < offer->callables.n; i++)
        if (keep[i])
            offer->callables.at[kept++] = offer->callables.at[i];
    offer->callables.n = kept;
    return OK;
}

static status read_choice_object(json_t *chosen, tool_offer *offer, diag *err)
{
    const char *type = "function", *mode = "auto";
    TRY(field_word(chosen, "type", "function, allowed_tools", &type, err));
    if (strcmp(type, "function") == 0) {
        json_t *one = json_pack("[O]", chosen);
        status s = narrow(offer, one, err);
        json_decref(one);
        offer->required = offer->just_once = true;
        return s;
    }
    const json_t *allowed = json_member(chosen, "allowed_tools");
    const json_t *named = json_member(allowed, "tools");
    if (!json_is_array(named) || json_array_size(named) > TOOLS_MAX)
        return diag_set(err, ERR_BAD_INPUT, "allowed_tools.tools must list at most %d tools",
                        TOOLS_MAX);
    TRY(field_word(allowed, "mode", "auto, required", &mode, err));
    offer->required = strcmp(mode, "required") == 0;
    return narrow(offer, named, err);
}

status tool_offer_read(const json_t *body, tool_offer *out, diag *err)
{
    json_t *chosen = json_member(body, "tool_choice");
    const char *mode = "auto";
    *out = (tool_offer){0};
    TRY(read_tools(body, out, err));
    if (json_is_object(chosen)) {
        TRY(field_within(read_choice_object(chosen, out, err), err, "tool_choice"));
    } else {
        TRY(field_word(body, "tool_choice", "none, auto, required", &mode, err));
        out->required = strcmp(mode, "required") == 0;
        if (strcmp(mode, "none") == 0)
            out->callables.n = 0;
    }
    if (out->required && !out->callables.n)
        return diag_field(err, "tool_choice", "tool_choice requires a call, but there is no tool");
    return OK;
}

void tool_offer_free(tool_offer *offer)
{
    vec_free(&offer->callables);
}
