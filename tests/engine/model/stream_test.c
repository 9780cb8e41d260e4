/* Streaming and hashing a model's weights. bad_files_test.py has the damaged ones. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/json_read.h"
#include "base/thread.h"
#include "engine/blocks/weights.h"
#include "engine/model/hasher.h"
#include "tests/engine/model/sample.h"

static size_t place_of(const char *role)
{
    size_t i = 0;
    while (strcmp(tensors[i].role, role) != 0)
        ck_assert_uint_lt(++i, COUNT_OF(tensors));
    return i;
}

typedef struct {
    int32_t rows[COUNT_OF(tensors)];
    size_t wrong_bytes, pieces, fail_at;
} tally;

static status count_piece(void *context, const weight_piece *p, diag *err)
{
    tally *t = context;
    if (++t->pieces == t->fail_at)
        return diag_set(err, ERR_UNAVAILABLE, "the sink is full");
    size_t row = (size_t)p->tensor->columns * dtype_size(p->tensor->format.type);
    ck_assert(p->first_row % WEIGHT_PIECE_ROWS == 0 &&
              (uintptr_t)p->rows.values % sizeof(float) == 0);
    size_t place = place_of(p->tensor->name);
    ck_assert_int_eq(p->first_row, t->rows[place]);
    t->rows[place] += p->n_rows;
    for (size_t at = 0; at < row * (size_t)p->n_rows; at++)
        t->wrong_bytes +=
            ((const char *)p->rows.values)[at] != byte_of(place, row * (size_t)p->first_row + at);
    return OK;
}

static status stream(model *m, const arch *a, tally *t, diag *err)
{
    model_weights *w = weights_declare(a);
    status s = m->weights.describe(m->weights.self, &w->list, err);
    if (s == OK)
        s = m->weights.stream(m->weights.self, &w->list, count_piece, t, err);
    weights_free(w);
    return s;
}

START_TEST(every_row_streams_once_and_every_byte_is_hashed)
{
    diag err;
    make_model("m", _i);
    model *m = open_model();
    model_files files = hash_model();
    arch a = m->arch;
    for (int pass = 0; pass < 2; pass++, a.head.tied = false) { /* then under a job's own arch */
        tally t = {0};
        assert_ok(stream(m, &a, &t, &err));
        ck_assert_uint_eq(t.wrong_bytes, 0);
        for (size_t i = 1; i < COUNT_OF(tensors); i++)
            ck_assert_int_eq(t.rows[i],
                             a.head.tied && i == place_of("head") ? 0 : MAX(tensors[i].rows, 1));
        ck_assert_uint_eq(m->files.n, _i ? 6 : 3);
        ck_assert(digest_equal(m->digest, model_files_digest(&files)));
    }
    vec_free(&files);
    model_close(m);
}
END_TEST

START_TEST(a_stream_fails_cleanly)
{
    diag err;
    make_model("m", true);
    model *m = open_model();
    tally t = {.fail_at = 2};
    assert_fails(stream(m, &m->arch, &t, &err), ERR_UNAVAILABLE, "the sink is full");
    ck_assert_uint_eq(t.pieces, 2);

    arch deeper = m->arch;
    assert_ok(arch_add(&deeper, arch_block(&m->arch, 0), &err));
    t = (tally){0};
    assert_fails(stream(m, &deeper, &t, &err), ERR_BAD_MODEL, "model.layers.1.");
    ck_assert_uint_eq(t.pieces, 0);

    arch doubled = m->arch;
    doubled.blocks.at[1] = doubled.blocks.at[0];
    assert_fails(stream(m, &doubled, &t, &err), ERR_BAD_MODEL, "two blocks ask for the tensor");
    arch foreign = m->arch;
    foreign.added.parts = 2;
    assert_fails(stream(m, &foreign, &t, &err), ERR_BAD_MODEL, "no tensor for embedding.parts");
    ck_assert_uint_eq(t.pieces, 0);

    ck_assert_int_eq(truncate(scratch_path("m/b.safetensors"), 700000), 0);
    assert_fails(stream(m, &m->arch, &t, &err), ERR_BAD_MODEL, "b.safetensors was cut short");
    model_close(m);
}
END_TEST

START_TEST(the_digest_describes_the_bytes_that_were_used)
{
    diag err;
    make_model("m", false);
    model *m = open_model();
    change_last_byte("model.safetensors"); /* not yet read, so this is what is loaded */
    model_files loaded = hash_model();
    put("config.json", "{}"); /* read already, so this is not */
    tally t = {0};
    assert_ok(stream(m, &m->arch, &t, &err));
    ck_assert_uint_eq(t.wrong_bytes, 1);
    ck_assert(digest_equal(m->digest, model_files_digest(&loaded)));
    vec_free(&loaded);
    model_close(m);
}
END_TEST

START_TEST(a_hash_is_the_same_on_a_thread_of_its_own)
{
    static const size_t sizes[] = {0, 1, 256 << 10, 5 << 20, (5 << 20) + 77};
    size_t n = sizes[_i];
    char *bytes = mem_new(n + 1, 1);
    for (size_t at = 0; at < n; at += 61)
        bytes[at] = byte_of(0, at);
    digest want = sha256((span){bytes, n});
    hasher *h = hasher_begin(true);
    for (size_t at = 0, step = 1; at < n; at += step) {
        step = MIN(3 * step, n - at);
        hasher_add(h, bytes + at, step);
        memset(bytes + at, 0, step);
    }
    ck_assert(digest_equal(hasher_end(h), want));
    free(bytes);
}
END_TEST

static model_weights *described(model *m)
{
    diag err;
    model_weights *w = weights_declare(&m->arch);
    assert_ok(m->weights.describe(m, &w->list, &err));
    return w;
}

/* No wrong byte may reach the sink, even if it then fails. */
static status stream_as_a_range(model *m, const model_weights *w, diag *err)
{
    tally t = {0};
    status s = m->weights.stream_some(m, &w->list, 0, w->list.tensors.n, count_piece, &t, err);
    ck_assert_uint_eq(t.wrong_bytes, 0);
    ck_assert(s != OK || t.rows[place_of("embedding")] == VOCAB);
    return s;
}

START_TEST(a_settled_file_may_be_replaced_but_not_cut_or_changed)
{
    diag err;
    make_model("m", true);
    model_files files = hash_model();
    model *m = open_model();
    model_weights *w = described(m);
    assert_ok(m->weights.settle(m, &w->list, &err));
    ck_assert(digest_equal(m->digest, model_files_digest(&files)));

    put("other", "not these");
    ck_assert_int_eq(rename(scratch_path("m/other"), scratch_path("m/a.safetensors")), 0);
    assert_ok(stream_as_a_range(m, w, &err));
    ck_assert_int_eq(truncate(scratch_path("m/b.safetensors"), 700000), 0);
    assert_fails(stream_as_a_range(m, w, &err), ERR_UNAVAILABLE, "b.safetensors was cut short");
    ck_assert_int_eq(truncate(scratch_path("m/b.safetensors"), 2000000), 0);
    assert_fails(stream_as_a_range(m, w, &err), ERR_UNAVAILABLE, "b.safetensors has changed");
    vec_free(&files);
    weights_free(w);
    model_close(m);
}
END_TEST

START_TEST(listed_weights_that_differ_do_not_settle_and_give_no_range)
{
    diag err;
    model *m;
    make_model("m", true);
    model_files listed = hash_model();
    change_last_byte("c.safetensors");
    assert_ok(model_begin(folder, &listed, &m, &err));
    model_weights *w = described(m);
    assert_fails(m->weights.settle(m, &w->list, &err), ERR_UNAVAILABLE, "c.safetensors has SHA");
    assert_fails(stream_as_a_range(m, w, &err), ERR_UNAVAILABLE, "has not been taken");
    vec_free(&listed);
    weights_free(w);
    model_close(m);
}
END_TEST

static void *describe_often(void *m)
{
    for (int i = 0; i < 20; i++)
        weights_free(described(m));
    return NULL;
}

START_TEST(ranges_outlast_other_descriptions)
{
    diag err;
    make_model("m", false);
    model *m = open_model();
    model_weights *w = described(m);
    assert_ok(m->weights.settle(m, &w->list, &err));
    pthread_t other;
    ck_assert_int_eq(thread_start(&other, NULL, describe_often, m), 0);
    assert_ok(stream_as_a_range(m, w, &err));
    pthread_join(other, NULL);

    arch wider = m->arch;
    wider.vocab++;
    assert_fails(stream(m, &wider, &(tally){0}, &err), ERR_BAD_MODEL, "in use with another shape");
    assert_ok(stream_as_a_range(m, w, &err));
    weights_free(w);
    model_close(m);
}
END_TEST

static void add_entry(json_t *header, const char *stem, const char *ending, const char *type,
                      json_t *shape, int bytes, int *end)
{
    char *name = str_format("%s.%s", stem, ending);
    json_object_set_new(header, name,
                        json_pack("{ss so s[ii]}", "dtype", type, "shape", shape, "data_offsets",
                                  *end, *end + bytes));
    *end += bytes;
    free(name);
}

/* Phi-3 in FP8, with a scale for each matrix. The last matrix's comes first in the file, and
 * this returns its place. */
static off_t make_quantised_model(void)
{
    static const char *const matrices[] = {"model.embed_tokens", LAYER "self_attn.qkv_proj",
                                           LAYER "self_attn.o_proj", LAYER "mlp.gate_up_proj",
                                           LAYER "mlp.down_proj"};
    static const int rows[] = {16, 48, 16, 32, 16};
    static const char *const norms[] = {"model.norm", LAYER "input_layernorm",
                                        LAYER "post_attention_layernorm"};
    folder = scratch_path("m");
    put("config.json", "{'model_type':'phi3','num_hidden_layers':1,'hidden_size':16,"
                       "'intermediate_size':16,'vocab_size':16,'num_attention_heads':1,"
                       "'tie_word_embeddings':true,'quantization_config':{'quant_method':'fp8'}}");
    put("tokenizer.json", "{}");
    json_t *header = json_object();
    int end = 0;
    for (size_t i = COUNT_OF(matrices); i--;)
        add_entry(header, matrices[i], "weight_scale", "F32", json_array(), 4, &end);
    for (size_t i = 0; i < COUNT_OF(norms); i++)
        add_entry(header, norms[i], "weight", "F32", json_pack("[i]", 16), 64, &end);
    for (size_t i = 0; i < COUNT_OF(matrices); i++)
        add_entry(header, matrices[i], "weight", "F8_E4M3", json_pack("[ii]", rows[i], 16),
                  rows[i] * 16, &end);
    char *text = json_dumps(header, 0);
    buf file = {0};
    buf_add(&file, &(uint64_t){strlen(text)}, sizeof(uint64_t));
    buf_add_text(&file, text);
    off_t place = (off_t)file.n;
    memset(buf_extend(&file, (size_t)end), 0, (size_t)end);
    put_bytes("model.safetensors", buf_span(&file));
    buf_free(&file);
    free(text);
    json_decref(header);
    return place;
}

/* At the first piece the reader has hashed the scales, and is too few pieces ahead to have come to
 * the last matrix. */
static status change_a_hashed_scale(void *place, const weight_piece *p, diag *err)
{
    (void)p, (void)err;
    int fd = open(scratch_path("m/model.safetensors"), O_WRONLY);
    ck_assert_int_eq(pwrite(fd, "?", 1, *(off_t *)place), 1);
    close(fd);
    return OK;
}

START_TEST(a_scale_that_changes_between_its_hash_and_its_use_is_named)
{
    diag err;
    off_t place = make_quantised_model();
    model *m = open_model();
    model_weights *w = described(m);
    assert_fails(m->weights.stream(m, &w->list, change_a_hashed_scale, &place, &err), ERR_BAD_MODEL,
                 "down_proj.weight_scale changed");
    weights_free(w);
    model_close(m);
}
END_TEST

static status ignore_piece(void *context, const weight_piece *p, diag *err)
{
    (void)context, (void)p, (void)err;
    return OK;
}

START_TEST(what_was_read_aside_must_be_what_settles)
{
    diag err;
    off_t place = make_quantised_model();
    model *m = open_model();
    model_weights *w = described(m);
    assert_ok(m->weights.stream(m, &w->list, ignore_piece, NULL, &err));
    assert_ok(change_a_hashed_scale(&place, NULL, &err));
    assert_fails(m->weights.settle(m, &w->list, &err), ERR_BAD_MODEL, "weight_scale changed");
    weights_free(w);
    model_close(m);
}
END_TEST

START_TEST(a_scale_beside_plain_weights_is_refused_unless_a_receipt_lists_it)
{
    diag err;
    model *m;
    make_model("m", true);
    put("model.safetensors.index.json", "{'weight_map':{'x':'c.safetensors','y':'a.safetensors',"
                                        "'z':'b.safetensors','w':'d.safetensors'}}");
    static const char header[] = "{\"" LAYER "mlp.up_proj.weight_scale\":{\"dtype\":\"F32\","
                                 "\"shape\":[0],\"data_offsets\":[0,0]}}";
    buf file = {0};
    buf_add(&file, &(uint64_t){strlen(header)}, sizeof(uint64_t));
    buf_add_text(&file, header);
    put_bytes("d.safetensors", buf_span(&file));
    buf_free(&file);
    assert_fails(model_open(folder, &m, &err), ERR_BAD_MODEL, "weight_scale is not supported");
    model_files listed = hash_model();
    assert_ok(model_begin(folder, &listed, &m, &err));
    model_close(m);
    vec_free(&listed);
}
END_TEST

START_TEST(a_list_opens_its_own_files_and_names_one_that_differs)
{
    diag err;
    model *m;
    make_model("m", true);
    model_files listed = hash_model();
    put("generation_config.json", "{'eos_token_id':8}");
    put("model.safetensors", "not these");
    assert_ok(model_begin(folder, &listed, &m, &err));
    assert_ok(stream(m, &m->arch, &(tally){0}, &err));
    ck_assert(m->n_eos == 1 && digest_equal(m->digest, model_files_digest(&listed)));
    model_close(m);

    change_last_byte("c.safetensors");
    assert_ok(model_begin(folder, &listed, &m, &err));
    assert_fails(stream(m, &m->arch, &(tally){0}, &err), ERR_UNAVAILABLE, "c.safetensors has SHA");
    model_close(m);
    put("b.safetensors", "not even safetensors");
    assert_fails(model_begin(folder, &listed, &m, &err), ERR_UNAVAILABLE, "b.safetensors has SHA");
    unlink(scratch_path("m/a.safetensors"));
    assert_fails(model_begin(folder, &listed, &m, &err), ERR_UNAVAILABLE, "a.safetensors");
    change_last_byte("model.safetensors.index.json");
    assert_fails(model_begin(folder, &listed, &m, &err), ERR_UNAVAILABLE, "index.json has SHA");
    vec_free(&listed);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, every_row_streams_once_and_every_byte_is_hashed, 0, 2);
    tcase_add_test(tests, a_stream_fails_cleanly);
    tcase_add_test(tests, the_digest_describes_the_bytes_that_were_used);
    tcase_add_loop_test(tests, a_hash_is_the_same_on_a_thread_of_its_own, 0, 5);
    tcase_add_test(tests, a_settled_file_may_be_replaced_but_not_cut_or_changed);
    tcase_add_test(tests, listed_weights_that_differ_do_not_settle_and_give_no_range);
    tcase_add_test(tests, ranges_outlast_other_descriptions);
    tcase_add_test(tests, what_was_read_aside_must_be_what_settles);
    tcase_add_test(tests, a_scale_that_changes_between_its_hash_and_its_use_is_named);
    tcase_add_test(tests, a_scale_beside_plain_weights_is_refused_unless_a_receipt_lists_it);
    tcase_add_test(tests, a_list_opens_its_own_files_and_names_one_that_differs);
}
