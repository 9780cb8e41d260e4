#include "engine/job/value_encoding.h"

#include <float.h>
#include <math.h>

#include "base/format.h"
#include "base/hash.h"
#include "base/json_write.h"
#include "base/mem.h"

/* Every VEC has this layout. It is copied in and out, since the types differ. */
typedef VEC(char) any_list;

static status expected(const char *what, diag *err)
{
    return diag_set(err, ERR_BAD_INPUT, "must be %s", what);
}

static void bool_write(const codec *self, const void *value, buf *out)
{
    (void)self;
    jw_bool(out, NULL, *(const bool *)value);
}

static status bool_read(const codec *self, const json_t *json, void *value, diag *err)
{
    (void)self;
    *(bool *)value = json_is_true(json);
    return json_is_boolean(json) ? OK : expected("true or false", err);
}

static void int32_write(const codec *self, const void *value, buf *out)
{
    (void)self;
    jw_int(out, NULL, *(const int32_t *)value);
}

static status int32_read(const codec *self, const json_t *json, void *value, diag *err)
{
    (void)self;
    json_int_t whole = json_integer_value(json);
    if (!json_is_integer(json) || whole < INT32_MIN || whole > INT32_MAX)
        return expected("a 32-bit integer", err);
    *(int32_t *)value = (int32_t)whole;
    return OK;
}

static void uint64_write(const codec *self, const void *value, buf *out)
{
    (void)self;
    jw_decimal(out, NULL, *(const uint64_t *)value);
}

static status uint64_read(const codec *self, const json_t *json, void *value, diag *err)
{
    (void)self;
    return json_decimal(json, value) ? OK : expected("a string of digits below 2^64", err);
}

static void f32_write(const codec *self, const void *value, buf *out)
{
    (void)self;
    jw_f32(out, NULL, *(const float *)value);
}

static status f32_read(const codec *self, const json_t *json, void *value, diag *err)
{
    (void)self;
    /* FLT_MAX's shortest digits lie just above it, and still round to it. */
    const double overflow = FLT_MAX + 0x1p103;
    if (!json_is_number(json) || fabs(json_number_value(json)) >= overflow)
        return expected("a binary32 number", err);
    *(float *)value = (float)json_number_value(json);
    return OK;
}

static void f64_write(const codec *self, const void *value, buf *out)
{
    (void)self;
    jw_real(out, NULL, *(const double *)value);
}

static status f64_read(const codec *self, const json_t *json, void *value, diag *err)
{
    (void)self;
    *(double *)value = json_number_value(json);
    return json_is_number(json) ? OK : expected("a number", err);
}

static void bytes_write(const codec *self, const void *value, buf *out)
{
    (void)self;
    jw_raw(out, NULL, span_of("\""));
    base64_encode(out, buf_span(value));
    buf_add_char(out, '"');
}

static status bytes_read(const codec *self, const json_t *json, void *value, diag *err)
{
    (void)self;
    if (!json_is_string(json) || !base64_decode(value, json_span(json)))
        return expected("a string in base64", err);
    return OK;
}

static void digest_write(const codec *self, const void *value, buf *out)
{
    (void)self;
    jw_text(out, NULL, digest_label(*(const digest *)value).text);
}

static status digest_read(const codec *self, const json_t *json, void *value, diag *err)
{
    (void)self;
    digest *d = value;
    if (!digest_parse(json_span(json), d) || !span_is(json_span(json), digest_label(*d).text))
        return expected("a SHA-256 digest, as sha256: and 64 lower-case hex digits", err);
    return OK;
}

const codec bool_codec = {.write = bool_write, .read = bool_read};
const codec optional_bool_codec = {
    .write = bool_write, .read = bool_read, .optional_size = sizeof(bool)};
const codec int32_codec = {.write = int32_write, .read = int32_read};
const codec optional_int32_codec = {
    .write = int32_write, .read = int32_read, .optional_size = sizeof(int32_t)};
const codec uint64_codec = {.write = uint64_write, .read = uint64_read};
const codec f32_codec = {.write = f32_write, .read = f32_read};
const codec f64_codec = {.write = f64_write, .read = f64_read};
const codec digest_codec = {.write = digest_write, .read = digest_read};
const codec optional_digest_codec = {
    .write = digest_write, .read = digest_read, .optional_size = sizeof(digest)};
const codec optional_f32_codec = {
    .write = f32_write, .read = f32_read, .optional_size = sizeof(float)};
const codec optional_f64_codec = {
    .write = f64_write, .read = f64_read, .optional_size = sizeof(double)};
const codec bytes_codec = {.write = bytes_write, .read = bytes_read};
const codec tokens_codec = LIST_CODEC(int32_t, &int32_codec);

void enum_write(const codec *self, const void *value, buf *out)
{
    jw_text(out, NULL, self->names[*(const unsigned *)value]);
}

status enum_read(const codec *self, const json_t *json, void *value, diag *err)
{
    if (!json_is_string(json))
        return expected("a name", err);
    for (unsigned i = 0; i < self->n_names; i++) {
        if (self->names[i] && span_is(json_span(json), self->names[i])) {
            *(unsigned *)value = i;
            return OK;
        }
    }
    return diag_set(err, ERR_UNAVAILABLE, "\"%.64s\" is unknown to this release",
                    json_string_value(json));
}

static any_list list_at(const codec *self, const void *value)
{
    any_list list;
    if (self->capacity)
        return (any_list){(char *)value + sizeof(size_t), *(const size_t *)value, self->capacity};
    memcpy(&list, value, sizeof list);
    return list;
}

void list_write(const codec *self, const void *value, buf *out)
{
    any_list list = list_at(self, value);
    jw_array(out, NULL);
    for (size_t i = 0; i < list.n; i++)
        self->item->write(self->item, list.at + i * self->item_size, out);
    jw_array_end(out);
}

status list_read(const codec *self, const json_t *json, void *value, diag *err)
{
    if (!json_is_array(json))
        return expected("an array", err);
    size_t n = json_array_size(json);
    if (!self->capacity)
        memcpy(value, &(any_list){n ? mem_new(n, self->item_size) : NULL, n, n}, sizeof(any_list));
    else if (n <= self->capacity)
        *(size_t *)value = n;
    else
        return diag_set(err, ERR_UNAVAILABLE, "this release takes at most %zu items",
                        self->capacity);
    any_list list = list_at(self, value);
    for (size_t i = 0; i < n; i++) {
        void *item = list.at + i * self->item_size;
        if (self->item->read(self->item, json_array_get(json, i), item, err) != OK)
            return diag_prefix(err, "item %zu", i);
    }
    return OK;
}

/* By how it is written, since a struct has padding and an empty list may have room. */
static bool is_left_out(const codec_member *m, const void *value)
{
    if (!m->codec->optional_size)
        return false;
    void *zeros = mem_new(1, m->codec->optional_size);
    bool differs = codec_differs(m->codec, (const char *)value + m->offset, zeros);
    free(zeros);
    return !differs;
}

static void write_members(const codec_member *members, const void *value, buf *out)
{
    for (const codec_member *m = members; m->name; m++) {
        if (is_left_out(m, value))
            continue;
        jw_key(out, span_of(m->name));
        m->codec->write(m->codec, (const char *)value + m->offset, out);
    }
}

static bool has_member(const codec_member *members, const char *name)
{
    for (const codec_member *m = members; m->name; m++)
        if (strcmp(m->name, name) == 0)
            return true;
    return false;
}

static status read_members(const codec_member *members, const json_t *json, void *value, diag *err)
{
    const char *name;
    json_t *item;
    json_object_foreach ((json_t *)json, name, item)
        if (!has_member(members, name))
            return diag_set(err, ERR_UNAVAILABLE, "the field \"%.64s\" is unknown to this release",
                            name);
    for (const codec_member *m = members; m->name; m++) {
        item = json_object_get(json, m->name);
        if (!item && m->codec->optional_size)
            continue;
        if (!item)
            return diag_set(err, ERR_BAD_INPUT, "the field \"%s\" is missing", m->name);
        if (m->codec->read(m->codec, item, (char *)value + m->offset, err) != OK)
            return diag_prefix(err, "%s", m->name);
    }
    return OK;
}

static const codec_member *members_of(const codec *self, const void *value)
{
    return self->variants ? self->variants[*(const unsigned *)value] : self->members;
}

void struct_write(const codec *self, const void *value, buf *out)
{
    jw_object(out, NULL);
    write_members(members_of(self, value), value, out);
    jw_object_end(out);
}

status struct_read(const codec *self, const json_t *json, void *value, diag *err)
{
    if (!json_is_object(json))
        return expected("an object", err);
    const codec_member *tag = self->variants ? self->variants[0] : NULL;
    if (tag && tag->codec->read(tag->codec, json_object_get(json, tag->name), value, err) != OK)
        return diag_prefix(err, "%s", tag->name);
    return read_members(members_of(self, value), json, value, err);
}

bool codec_differs(const codec *c, const void *a, const void *b)
{
    buf first = {0}, second = {0};
    c->write(c, a, &first);
    c->write(c, b, &second);
    bool differ = !span_equal(buf_span(&first), buf_span(&second));
    buf_free(&first);
    buf_free(&second);
    return differ;
}

void document_write(const document_format *format, const void *value, buf *out)
{
    jw_object(out, NULL);
    jw_int(out, "version", format->version);
    write_members(format->members, value, out);
    jw_object_end(out);
}

static status read_by_version(const document_format *format, json_t *json, void *value, diag *err)
{
    json_int_t version = json_integer_value(json_member(json, "version"));
    if (version < 1)
        return diag_set(err, ERR_BAD_INPUT, "it has no version");
    if (version > format->version)
        return format_too_new(err, ERR_UNAVAILABLE, "it", version, format->version);
    while (format->version > version)
        format = format->earlier;
    json_object_del(json, "version");
    return read_members(format->members, json, value, err);
}

status document_read(const document_format *format, span text, void *value, diag *err)
{
    json_t *json;
    /* Above the largest job and the largest trace, so that whatever was signed can be read. */
    enum { STORED_MAX_TREE_MIB = 2048 };
    json_allowance room = {.mebibytes = STORED_MAX_TREE_MIB};
    status s = json_parse_within(&room, text, 0, &json, err);
    if (s == OK)
        s = read_by_version(format, json, value, err);
    json_decref(json);
    return s == OK ? OK : diag_prefix(err, "the %s", format->name);
}
