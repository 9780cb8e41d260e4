#include "replay/shard.h"

#include "base/format.h"

static json_int_t number(const json_t *part, const char *name)
{
    return json_integer_value(json_member(json_member(part, "shard"), name));
}

static status read_part(const char *path, const char *key, json_t **out, diag *err)
{
    TRY(json_parse_file(path, SHARD_MAX_REPORT_BYTES, 0, out, err));
    const json_t *about = json_member(*out, "shard");
    if (number(*out, "format") > SHARD_FORMAT)
        return format_too_new(err, ERR_UNAVAILABLE, path, number(*out, "format"), SHARD_FORMAT);
    if (json_is_array(json_member(*out, key)) && json_member_text(about, "work") &&
        number(*out, "index") >= 0 && number(*out, "index") < number(*out, "count") &&
        number(*out, "count") <= SHARD_MAX_COUNT &&
        json_array_size(json_member(about, "places")) ==
            json_array_size(json_member(about, "names")))
        return OK;
    return diag_set(err, ERR_BAD_INPUT,
                    "%s is not what this command prints with --shard and --json", path);
}

/* `first` is the part that was read first. */
static status place_part(json_t *parts, json_t *part, const json_t *first, const char *path,
                         diag *err)
{
    static const char *const shared[] = {"count", "work", "total"};
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        if (!json_equal(json_member(json_member(part, "shard"), shared[i]),
                        json_member(json_member(first, "shard"), shared[i])))
            return diag_set(err, ERR_CHECK_FAILED,
                            "%s is a shard of other work: every shard needs the same N, model, "
                            "files and flags, and a store that is still growing needs --until",
                            path);
    while (json_array_size(parts) < (size_t)number(part, "count"))
        json_array_append_new(parts, json_null());
    size_t index = (size_t)number(part, "index");
    if (!json_is_null(json_array_get(parts, index)))
        return diag_set(err, ERR_CHECK_FAILED,
                        "%s is shard %zu/%zu again, so its cases are repeated", path, index,
                        json_array_size(parts));
    json_array_set(parts, index, part);
    return OK;
}

static status read_parts(const char *const *paths, size_t n, const char *key, json_t *parts,
                         diag *err)
{
    if (n == 0)
        return diag_set(err, ERR_BAD_INPUT, "name the shards' JSON reports");
    const json_t *first = NULL;
    for (size_t i = 0; i < n; i++) {
        json_t *part = NULL;
        status s = read_part(paths[i], key, &part, err);
        first = first ? first : part;
        if (s == OK)
            s = place_part(parts, part, first, paths[i], err);
        json_decref(part);
        TRY(s);
    }
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (json_is_null(json_array_get(parts, i)))
            return diag_set(err, ERR_CHECK_FAILED, "shard %zu/%zu is missing, and so are its cases",
                            i, json_array_size(parts));
    return OK;
}

/* For each name, the places that the part was dealt under it. One receipt may be in two stores. */
static json_t *places_by_name(const json_t *about)
{
    json_t *due = json_object(), *name;
    size_t i;
    json_array_foreach (json_member(about, "names"), i, name) {
        if (!json_object_get(due, json_span(name).at))
            json_object_set_new(due, json_span(name).at, json_array());
        json_array_append(json_object_get(due, json_span(name).at),
                          json_array_get(json_member(about, "places"), i));
    }
    return due;
}

/* `rows` has a slot for each place. A record too damaged to have a name goes after them. */
static status place_row(json_t *rows, size_t total, json_t *due, json_t *row, diag *err)
{
    json_t *name = shard_row_name(row);
    if (!name) {
        json_array_append(rows, row);
        return OK;
    }
    json_t *places = json_object_get(due, json_string_value(name));
    size_t place = (size_t)json_integer_value(json_array_get(places, 0));
    status s = OK;
    if (json_array_remove(places, 0) != 0 || place >= total ||
        !json_is_null(json_array_get(rows, place)))
        s = diag_set(err, ERR_CHECK_FAILED, "\"%s\" is repeated, or belongs to another shard",
                     json_string_value(name));
    else
        json_array_set(rows, place, row);
    json_decref(name);
    return s;
}

static status place_rows(json_t *rows, size_t total, json_t *due, const json_t *given, diag *err)
{
    for (size_t i = 0; i < json_array_size(given); i++)
        TRY(place_row(rows, total, due, json_array_get(given, i), err));
    const char *name;
    json_t *places;
    json_object_foreach (due, name, places)
        if (json_array_size(places))
            return diag_set(err, ERR_CHECK_FAILED, "\"%s\" is missing", name);
    return OK;
}

static status gather_rows(const json_t *parts, const char *key, json_t *rows, diag *err)
{
    size_t total = 0, i;
    json_t *part;
    json_array_foreach (parts, i, part)
        total += json_array_size(json_member(json_member(part, "shard"), "places"));
    json_int_t expected = number(json_array_get(parts, 0), "total");
    if ((json_int_t)total != expected)
        return diag_set(err, ERR_CHECK_FAILED,
                        "the shards were dealt %zu cases of %lld, so some are missing or repeated",
                        total, expected);
    while (json_array_size(rows) < total)
        json_array_append_new(rows, json_null());
    json_array_foreach (parts, i, part) {
        json_t *due = places_by_name(json_member(part, "shard"));
        status s = place_rows(rows, total, due, json_member(part, key), err);
        json_decref(due);
        if (s != OK)
            return diag_prefix(err, "shard %zu/%zu", i, json_array_size(parts));
    }
    return OK;
}

/* Adds each count in `from` to its namesake. */
static void add_counts(json_t *to, json_t *from)
{
    const char *name;
    json_t *value;
    json_object_foreach (from, name, value) {
        json_t *sum = json_object_get(to, name);
        json_int_t total;
        if (json_is_integer(value) &&
            !__builtin_add_overflow(json_integer_value(sum), json_integer_value(value), &total))
            json_integer_set(sum, total);
        else if (json_is_object(value))
            add_counts(sum, value);
    }
}

/* A mismatch in any shard outranks what another could not check. */
static status worst_ending(const json_t *parts, diag *err)
{
    status worst = OK;
    json_t *part;
    size_t i;
    json_array_foreach (parts, i, part) {
        json_int_t exit = number(part, "status");
        if (exit && worst != ERR_CHECK_FAILED)
            worst = diag_set(err, exit == 1 ? ERR_CHECK_FAILED : ERR_UNAVAILABLE,
                             "shard %zu/%zu: %s", i, json_array_size(parts),
                             json_span(json_member(json_member(part, "shard"), "message")).at);
    }
    return worst;
}

status shard_merge(const char *const *paths, size_t n, const char *key, json_t **report, diag *err)
{
    json_t *parts = json_array(), *rows = json_array();
    *report = NULL;
    status s = read_parts(paths, n, key, parts, err);
    if (s == OK)
        s = gather_rows(parts, key, rows, err);
    if (s == OK) {
        *report = json_copy(json_array_get(parts, 0));
        json_object_del(*report, "shard");
        json_object_set(*report, key, rows);
        for (size_t i = 1; i < json_array_size(parts); i++)
            add_counts(*report, json_array_get(parts, i));
        s = worst_ending(parts, err);
    }
    json_decref(rows);
    json_decref(parts);
    return s;
}
