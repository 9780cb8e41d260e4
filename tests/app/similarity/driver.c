/* Lets similarity_test.py ask questions. The answer is JSON.
 *
 *   driver folder MODEL                           its folder, downloaded if need be
 *   driver tokens TOKENIZER.JSON TEXTS.JSON       each text's ids, and their decoding
 *   driver cosines FOLDER TEXTS.JSON THREADS [ISA]  the cosine of each text with each earlier one
 */
#include <stdio.h>

#include "app/eval/similarity.h"
#include "base/json_read.h"
#include "base/json_write.h"
#include "service/hub/hub.h"
#include "text/tokenizer/tokenizer.h"

enum { MAX_FILE_BYTES = 64 << 20 };

static status write_tokens(const char *path, const json_t *texts, buf *out, diag *err)
{
    json_t *file;
    tokenizer *t;
    TRY(json_parse_file(path, MAX_FILE_BYTES, 0, &file, err));
    status s = tokenizer_new(file, &t, err);
    json_decref(file);
    for (size_t i = 0; s == OK && i < json_array_size(texts); i++) {
        token_list ids = {0};
        buf decoded = {0};
        s = tokenizer_encode(t, json_span(json_array_get(texts, i)), true, SIZE_MAX, &ids, err);
        tokenizer_decode(t, ids.at, ids.n, true, &decoded);
        jw_array(out, NULL);
        jw_ints(out, NULL, ids.at, ids.n);
        jw_span(out, NULL, buf_span(&decoded));
        jw_array_end(out);
        vec_free(&ids);
        buf_free(&decoded);
    }
    tokenizer_free(t);
    return s;
}

static status write_cosines(const char *folder, const backend_options *options, const json_t *texts,
                            buf *out, diag *err)
{
    similarity *model;
    status s = similarity_open(&(model_location){.folder = (char *)folder}, options, &model, err);
    for (size_t i = 0; i < json_array_size(texts); i++)
        for (size_t j = 0; s == OK && j < i; j++) {
            double cosine = 0;
            s = similarity_between(model, json_span(json_array_get(texts, i)),
                                   json_span(json_array_get(texts, j)), &cosine, err);
            jw_real(out, NULL, cosine);
        }
    similarity_close(model);
    return s;
}

static status write_folder(const char *name, buf *out, diag *err)
{
    char *folder;
    TRY(hub_resolve(name, NULL, NULL, &folder, err));
    jw_text(out, NULL, folder);
    free(folder);
    return OK;
}

static status answer(int argc, char **argv, buf *out, diag *err)
{
    if (argc == 3 && strcmp(argv[1], "folder") == 0)
        return write_folder(argv[2], out, err);
    bool tokens = argc == 4 && strcmp(argv[1], "tokens") == 0;
    if (!tokens && argc < 5)
        return diag_set(err, ERR_BAD_INPUT, "see driver.c for the usage");
    json_t *texts;
    TRY(json_parse_file(argv[3], MAX_FILE_BYTES, 0, &texts, err));
    backend_options options = {0};
    if (!tokens)
        options = (backend_options){.threads = (int)strtol(argv[4], NULL, 10), .isa = argv[5]};
    jw_array(out, NULL);
    status s = tokens ? write_tokens(argv[2], texts, out, err)
                      : write_cosines(argv[2], &options, texts, out, err);
    jw_array_end(out);
    json_decref(texts);
    return s;
}

int main(int argc, char **argv)
{
    diag err = {0};
    buf out = {0};
    status s = answer(argc, argv, &out, &err);
    fputs(s == OK ? out.at : err.message, s == OK ? stdout : stderr);
    buf_free(&out);
    return status_exit_code(s);
}
