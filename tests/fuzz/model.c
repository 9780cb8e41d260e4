/* The files of a model's folder. */
#include <math.h>
#include <unistd.h>

#include "engine/blocks/rope.h"
#include "engine/blocks/weights.h"
#include "engine/model/folder.h"
#include "engine/model/safetensors.h"
#include "request/front_end.h"
#include "service/adapter/adapter_files.h"
#include "tests/fuzz/fuzz.h"

enum { MAX_TENSOR_BYTES = 1 << 20 };

/* ---- Weights and settings ---- */

/* As many bytes as the header claims, so that it is not always refused for its length. */
static off_t claimed_bytes(span header)
{
    json_int_t end = 0;
    const char *name;
    json_t *tensors = next_json(&header), *tensor;
    json_object_foreach (tensors, name, tensor)
        end = MAX(end, json_integer_value(json_array_get(json_member(tensor, "data_offsets"), 1)));
    return MIN(end, MAX_TENSOR_BYTES);
}

/* A part that is no JSON object is the whole file. Otherwise the tensors' bytes begin with `data`.
 */
static void write_weights(const char *name, span part, span data)
{
    if (!span_starts_with(part, span_of("{"))) {
        scratch_file(name, part);
        return;
    }
    buf file = {0};
    buf_add(&file, &(uint64_t){part.n}, SAFETENSORS_PREFIX_BYTES);
    buf_add_span(&file, part);
    off_t size = (off_t)file.n + claimed_bytes(part);
    buf_add_span(&file, data);
    require(truncate(scratch_file(name, buf_span(&file)), size) == 0);
    buf_free(&file);
}

static const char *begin_folder(span config)
{
    static const char tokenizer_file[] =
        "{\"added_tokens\":[{\"id\":0,\"content\":\"<end>\",\"special\":true}],"
        "\"decoder\":{\"type\":\"ByteLevel\"},"
        "\"model\":{\"type\":\"BPE\",\"merges\":[],\"vocab\":{\"<end>\":0,\"a\":1}}}";
    const char *folder = scratch_folder("model");
    scratch_file("model/" FILE_TOKENIZER, span_of(tokenizer_file));
    scratch_file("model/" FILE_CONFIG, config);
    return folder;
}

static const char *write_folder(span input)
{
    const char *folder = begin_folder(next_part(&input));
    scratch_file("model/" FILE_GENERATION, next_part(&input));
    scratch_file("model/" FILE_TOKENIZER_CONFIG, next_part(&input));
    span first = next_part(&input), index = next_part(&input);
    write_weights(index.n ? "model/1.safetensors" : "model/" FILE_WEIGHTS, first, span_of(""));
    if (index.n) {
        scratch_file("model/" FILE_INDEX, index);
        write_weights("model/2.safetensors", next_part(&input), span_of(""));
    }
    return folder;
}

/* What weight_format.h promises the kernels. */
static void check_codes(const tensor *t, const weight_rows *rows, size_t n_rows)
{
    const weight_format *f = &t->format;
    size_t groups = (size_t)f->groups, scale_bytes = groups * scale_size(f->scales);
    require(t->kind == TENSOR_MATRIX && !(f->banded && f->zeros));
    require(!f->group || f->groups == CEIL_DIV(t->columns, f->group));
    for (size_t row = 0; row < n_rows; row++) {
        const char *codes = (const char *)rows->values + row * value_row_bytes(f, t->columns);
        const char *scales = (const char *)rows->scales + row * scale_bytes;
        require(!f->banded || row % BAND_ROWS == 0 ||
                memcmp(scales, scales - scale_bytes, scale_bytes) == 0);
        for (size_t g = 0; g < groups; g++) {
            require(fabsf(scale_load(f->scales, scales, g, rows->factor)) <= MAX_SCALE);
            require(!f->zeros || rows->zeros[row * groups + g] >> code_bits(f->codes) == 0);
        }
        for (size_t k = 0; k < (size_t)t->columns; k++) {
            require(f->group || (rows->group_of[k] >= 0 && rows->group_of[k] < f->groups));
            require(f->codes != CODES_E4M3 || (code_load(f->codes, codes, k) & 0x7f) != 0x7f);
            require(isfinite(weight_load(f, rows, t->columns, row, k)));
        }
    }
}

static status count_values(void *total, const weight_piece *piece, diag *err)
{
    (void)err;
    const tensor *t = piece->tensor;
    size_t n_rows = (size_t)piece->n_rows;
    require(piece->first_row + piece->n_rows <= t->rows);
    /* It must all be readable. */
    sha256((span){piece->rows.values, n_rows * value_row_bytes(&t->format, t->columns)});
    if (t->format.codes)
        check_codes(t, &piece->rows, n_rows);
    *(size_t *)total += n_rows * (size_t)t->columns;
    return OK;
}

/* Returns whether codes were streamed. Only those can be refused as late as this. */
static bool stream_every_weight(model *m)
{
    size_t wanted = 0, got = 0;
    bool quantised = false;
    model_weights *w = weights_declare(&m->arch);
    require_ok(m->weights.describe(m->weights.self, &w->list, &err));
    vec_foreach (const tensor, t, &w->list.tensors) {
        wanted += (size_t)t->rows * (size_t)t->columns;
        quantised |= t->format.codes != CODES_NONE;
    }
    bool streamed =
        accepted(m->weights.stream(m->weights.self, &w->list, count_values, &got, &err));
    weights_free(w);
    require(streamed ? got == wanted : quantised);
    return streamed && quantised;
}

/* Parts: config.json, generation_config.json, tokenizer_config.json, a safetensors header; and
 * perhaps an index, and a second header. */
void fuzz_safetensors(span input)
{
    model *m;
    if (!sometimes(accepted(model_open(write_folder(input), &m, &err))))
        return;
    require_ok(arch_check(&m->arch, &err));
    float rotations[ARCH_MAX_HEAD_DIM];
    const attention_spec *first = &arch_first(&m->arch, BLOCK_ATTENTION)->attention;
    rope_rotations(&first->rope, first->head_dim, m->arch.max_positions - 1, 1, rotations);
    stream_every_weight(m);
    front_end *front;
    vocab *v = NULL;
    if (accepted(vocab_from_tokenizer(m->tokenizer, m->arch.vocab, &v, &err)) &&
        sometimes(accepted(front_end_open(m, v, &front, &err))))
        front_end_free(front);
    vocab_free(v);
    model_close(m);
}

/* Parts: config.json, a safetensors header, and each of sentence-transformers' files or nothing. */
void fuzz_pooling(span input)
{
    const char *folder = begin_folder(next_part(&input));
    write_weights("model/" FILE_WEIGHTS, next_part(&input), span_of(""));
    scratch_folder("model/" FOLDER_POOLING);
    scratch_folder("model/" FOLDER_NORMALIZE);
    for (pooling_file which = 0; which < N_POOLING_FILES; which++) {
        span part = next_part(&input);
        if (part.n)
            scratch_file(temporary(str_format("model/%s", pooling_files[which])), part);
    }
    model *m;
    if (!accepted(model_open(folder, &m, &err)))
        return;
    require_ok(arch_check(&m->arch, &err));
    if (sometimes(arch_pools(&m->arch)))
        require(m->usage.max_tokens >= 1 && m->usage.max_tokens <= m->arch.max_positions);
    stream_every_weight(m);
    model_close(m);
}

/* Parts: config.json, hf_quant_config.json or nothing, and a safetensors header. All the rest is
 * the tensors' bytes. */
void fuzz_quantised(span input)
{
    const char *folder = begin_folder(next_part(&input));
    span modelopt = next_part(&input), header = next_part(&input);
    if (modelopt.n)
        scratch_file("model/" FILE_MODELOPT, modelopt);
    write_weights("model/" FILE_WEIGHTS, header, input);
    model *m;
    if (!accepted(model_open(folder, &m, &err)))
        return;
    sometimes(stream_every_weight(m));
    model_close(m);
}

/* Parts: the base's config.json and safetensors header, and then the adapter's two. All the rest is
 * its tensors' bytes. */
void fuzz_adapter(span input)
{
    const char *base = begin_folder(next_part(&input));
    write_weights("model/" FILE_WEIGHTS, next_part(&input), span_of(""));
    const char *folder = scratch_folder("adapter");
    scratch_file("adapter/" FILE_ADAPTER, next_part(&input));
    span header = next_part(&input);
    write_weights("adapter/" FILE_ADAPTER_WEIGHTS, header, input);
    model *m;
    adapter_files opened;
    if (!accepted(model_open(base, &m, &err)))
        return;
    if (sometimes(accepted(adapter_files_open(folder, NULL, m, &opened, &err)))) {
        adapter a = adapter_files_for_engine(&opened);
        require(a.n_projections > 0);
        for (const adapted_projection *p = a.projections; p < a.projections + a.n_projections; p++)
            require(p->rank >= 1 && p->rank <= MAX_RANK && isfinite(p->scale));
    }
    adapter_files_close(&opened);
    model_close(m);
}

/* ---- Tokenizers ---- */

static void encode_and_decode(const tokenizer *t, span text, bool special)
{
    token_list ids = {0}, again = {0};
    buf decoded = {0};
    if (accepted(tokenizer_encode(t, text, special, SIZE_MAX, &ids, &err)) && ids.n) {
        for (size_t i = 0; i < ids.n; i++)
            require(ids.at[i] >= 0 && ids.at[i] < tokenizer_size(t));
        require(!accepted(tokenizer_encode(t, text, special, ids.n - 1, &again, &err)));
        require_ok(tokenizer_encode(t, text, special, ids.n, &again, &err));
        require(again.n == ids.n && memcmp(again.at, ids.at, ids.n * sizeof *ids.at) == 0);
    }
    /* Any ids may be asked for, in any order. */
    for (size_t i = 0; i < MIN(text.n, 64); i++)
        vec_push(&ids, (int32_t)(uint8_t)text.at[i] - ' ');
    tokenizer_decode(t, ids.at, ids.n, special, &decoded);
    require(is_utf8(buf_span(&decoded)));
    vec_free(&ids);
    vec_free(&again);
    buf_free(&decoded);
}

static void encode_pair(const tokenizer *t, span text)
{
    token_list shared = {0};
    tokenizer_input in = {text, text, .is_pair = text.n % 4, .first_ids = &shared};
    encoded_input whole, cut;
    if (accepted(tokenizer_encode_input(t, &in, &whole, &err))) {
        require(whole.second_type <= whole.ids.n);
        in.cut = text.n % 2 ? CUT_LEFT : CUT_RIGHT;
        in.max_tokens = text.n % 16;
        if (accepted(tokenizer_encode_input(t, &in, &cut, &err)))
            require(cut.ids.n == MIN(whole.ids.n, in.max_tokens) && cut.second_type <= cut.ids.n);
        vec_free(&cut.ids);
    }
    vec_free(&whole.ids);
    vec_free(&shared);
}

static void set_charsmap(json_t *file, span table)
{
    buf text = {0};
    base64_encode(&text, table);
    json_object_set_new(
        file, "normalizer",
        json_pack("{ss ss}", "type", "Precompiled", "precompiled_charsmap", text.at));
    buf_free(&text);
}

/* Parts: tokenizer.json, a text, and perhaps the bytes of a charsmap to normalize with. */
void fuzz_tokenizer(span input)
{
    const json_t *file = next_json(&input);
    span text = next_part(&input);
    tokenizer *t;
    vocab *v;
    if (file && input.n)
        set_charsmap((json_t *)file, input);
    if (file && accepted(vocab_from_tokenizer(file, 64, &v, &err)))
        vocab_free(v);
    if (!file || !sometimes(accepted(tokenizer_new(file, &t, &err))))
        return;
    encode_and_decode(t, text, text.n % 2);
    encode_pair(t, text);
    tokenizer_free(t);
}

/* ---- Chat templates ---- */

static const json_t *member_of_type(const json_t *object, const char *key, json_type type)
{
    const json_t *value = json_member(object, key);
    return value && json_typeof(value) == type ? value : NULL;
}

static bool is_conversation(const json_t *messages)
{
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (!json_is_object(json_array_get(messages, i)))
            return false;
    return messages != NULL;
}

/* Parts: a template, and an object with what it is given. */
void fuzz_template(span input)
{
    span source = next_part(&input);
    const json_t *given = next_json(&input);
    chat_input chat = {.messages = member_of_type(given, "messages", JSON_ARRAY),
                       .tools = member_of_type(given, "tools", JSON_ARRAY),
                       .documents = member_of_type(given, "documents", JSON_ARRAY),
                       .kwargs = member_of_type(given, "kwargs", JSON_OBJECT),
                       .add_generation_prompt = !json_member(given, "continue"),
                       .continue_final_message = json_member(given, "continue")};
    if (!is_conversation(chat.messages))
        return;
    chat_template *t = chat_template_new(given, source);
    chat_prompt prompt = {0};
    bool rendered = sometimes(accepted(chat_template_render(t, &chat, &prompt, &err)));
    require(rendered ? is_utf8(buf_span(&prompt.text)) : prompt.text.n == 0);
    require(prompt.text.n == (prompt.voices.n ? prompt.voices.at[prompt.voices.n - 1].end : 0));
    chat_prompt_free(&prompt);
    chat_template_free(t);
}
