/* A model's files: listing, copying and finding them, and the settings that they give. */
#include <unistd.h>

#include "base/json_read.h"
#include "engine/model/copy.h"
#include "service/hub/cache.h"
#include "service/hub/hub.h"
#include "tests/engine/model/sample.h"

#define COMMIT "0123456789abcdef0123456789abcdef01234567"

START_TEST(a_copy_holds_only_checked_files)
{
    diag err;
    make_model("m", true);
    model_files files = hash_model();
    assert_ok(model_copy(folder, &files, scratch_path("new/copy"), (copy_options){0}, &err));
    assert_ok(model_files_verify(scratch_path("new/copy"), &files, &err));

    change_last_byte("a.safetensors");
    assert_fails(model_files_verify(folder, &files, &err), ERR_UNAVAILABLE, "a.safetensors");
    assert_fails(model_copy(folder, &files, scratch_path("bad"), (copy_options){0}, &err),
                 ERR_UNAVAILABLE, "a.safetensors");
    ck_assert_msg(rmdir(scratch_path("bad")) == 0, "the failed copy left something behind");
    vec_free(&files);
}
END_TEST

START_TEST(a_list_survives_json_and_cannot_leave_its_folder)
{
    diag err;
    make_model("m", true);
    model_files files = hash_model(), again;
    buf text = {0};
    json_t *object;
    model_files_write(&text, NULL, &files);
    assert_ok(json_parse(buf_span(&text), 0, &object, &err));
    assert_ok(model_files_read(object, &again, &err));
    ck_assert(digest_equal(model_files_digest(&again), model_files_digest(&files)));
    vec_free(&again);

    json_object_set(object, "id_rsa", json_object_get(object, "config.json"));
    assert_fails(model_files_read(object, &again, &err), ERR_BAD_INPUT, "id_rsa");
    json_object_del(object, "id_rsa");
    json_object_set(object, "../config.json", json_object_get(object, "config.json"));
    assert_fails(model_files_read(object, &again, &err), ERR_BAD_INPUT, "../config.json");
    json_object_set_new(object, "config.json", json_string("abc"));
    assert_fails(model_files_read(object, &again, &err), ERR_BAD_INPUT, "\"config.json");
    assert_fails(model_files_read(NULL, &again, &err), ERR_BAD_INPUT, "object");
    json_decref(object);
    buf_free(&text);
    vec_free(&files);
}
END_TEST

START_TEST(the_cache_is_searched_by_content)
{
    diag err;
    char *found;
    setenv("HF_HUB_CACHE", scratch_path("hub"), 1);
    make_model("hub/models--a--tuned/snapshots/" COMMIT, false);
    change_last_byte("model.safetensors");
    make_model("hub/models--org--the-name/snapshots/" COMMIT, false);
    model_files files = hash_model();
    assert_ok(hub_find(&files, &found, &err));
    ck_assert_str_eq(found, folder);
    free(found);

    char *name, *commit;
    cache_identify(folder, &name, &commit);
    ck_assert_str_eq(name, "org/the-name");
    ck_assert_str_eq(commit, COMMIT);
    free(name);
    free(commit);

    /* As the hub's clients leave it: a link to a blob that is named by its SHA-256. */
    char *weights = str_format("%s/model.safetensors", folder);
    const char *blob = scratch_path(digest_hex(files.at[1].sha256).text);
    ck_assert(link(weights, blob) == 0 && unlink(weights) == 0 && symlink(blob, weights) == 0);
    assert_ok(hub_find(&files, &found, &err));
    free(found);
    unlink(blob);
    assert_fails(hub_find(&files, &found, &err), ERR_UNAVAILABLE, "not in the Hugging Face cache");
    free(weights);
    vec_free(&files);
}
END_TEST

static void assert_defaults(const model *m, json_t *want)
{
    ck_assert(json_equal(m->sampling_defaults, want));
    json_decref(want);
}

START_TEST(end_tokens_and_defaults_come_from_every_file)
{
    make_model("m", false);
    model *m = open_model();
    assert_defaults(m, json_object());
    ck_assert(!m->template_file && json_is_object(m->tokenizer_config));
    model_close(m);

    put("generation_config.json", "{'eos_token_id':[8,7,9001],'temperature':0.7,'top_k':20,"
                                  "'top_p':1,'max_new_tokens':64,'num_beams':1}");
    put("tokenizer_config.json", "{'eos_token':{'content':'<end>'},"
                                 "'model_max_length':1000000000000000019884624838656}");
    m = open_model();
    ck_assert(m->n_eos == 3 && m->eos[0] == 7 && m->eos[1] == 8 && m->eos[2] == 9);
    assert_defaults(m, json_pack("{sf si sf si}", "temperature", 0.7, "top_k", 20, "top_p", 1.0,
                                 "max_tokens", 64));
    model_close(m);

    put("generation_config.json", "\xef\xbb\xbf{'do_sample':false,\r\n'temperature':7}\r\n");
    m = open_model();
    assert_defaults(m, json_pack("{sf}", "temperature", 0.0));
    model_close(m);
}
END_TEST

START_TEST(the_template_file_is_kept_until_the_text_is_released)
{
    make_model("m", false);
    put("chat_template.jinja", "\xef\xbb\xbf"
                               "file");
    model *m = open_model();
    ck_assert_str_eq(m->template_file, "file");
    model_release_text(m);
    ck_assert(!m->template_file && !m->tokenizer);
    model_close(m);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_copy_holds_only_checked_files);
    tcase_add_test(tests, a_list_survives_json_and_cannot_leave_its_folder);
    tcase_add_test(tests, the_cache_is_searched_by_content);
    tcase_add_test(tests, end_tokens_and_defaults_come_from_every_file);
    tcase_add_test(tests, the_template_file_is_kept_until_the_text_is_released);
}
