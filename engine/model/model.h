/* A Hugging Face model folder, opened for loading. One thread at a time may call.
 *
 * Every byte is hashed from the same private memory that it is used from, so the digest describes
 * what was loaded even if the files change meanwhile. A model that is damaged or unsupported is
 * ERR_BAD_MODEL; a folder that is missing is ERR_UNAVAILABLE. */
#pragma once

#include "engine/model/files.h"
#include "engine/model/weights.h"

enum { MODEL_MAX_EOS = 32 };

typedef struct shard_set shard_set;

/* Callers read these fields, and change none. */
typedef struct {
    char *folder;     /* absolute */
    char *hub_name;   /* "org/name" for a snapshot in a Hugging Face cache, else NULL */
    char *hub_commit; /* likewise */

    arch arch;

    /* Those of config.json, generation_config.json and tokenizer_config.json together. */
    int32_t eos[MODEL_MAX_EOS];
    size_t n_eos;

    /* generation_config.json's settings, as an object with a request's field names and valid
     * values: temperature, top_p, top_k, min_p, repetition_penalty and max_tokens, where it sets
     * them. `"do_sample": false` is temperature 0. Never NULL. */
    json_t *sampling_defaults;

    /* These three are NULL after model_release_text. */
    json_t *tokenizer;        /* tokenizer.json */
    json_t *tokenizer_config; /* {} if there is none; every number in it is a real */
    char *template_file;      /* chat_template.jinja's text, if there is one */

    /* Streams under any architecture that the tensors fit, not only `arch`. Each stream reads
     * each file once, in order, on threads of its own, with a few megabytes of buffers. */
    weight_source weights;

    /* The names are there from the start; the digests once `weights` has streamed. */
    model_files files;
    digest digest;

    /* Private. */
    shard_set *shards;
    buf tokenizer_text;
} model;

status model_open(const char *folder, model **out, diag *err);

/* The quick half of model_open. With `listed` files, it opens the model that a receipt names: those
 * files alone, whatever else the folder holds. One that is missing or differs is named, with
 * ERR_UNAVAILABLE: here for the small files, and by the stream for the weights. */
status model_begin(const char *folder, const model_files *listed, model **out, diag *err);

/* The slow half, which sets `tokenizer` and completes `eos`. It and model_release_text may run
 * while another thread streams the weights. */
status model_parse_tokenizer(model *m, diag *err);

/* Frees the parsed tokenizer files and the template, which can take a hundred megabytes. */
void model_release_text(model *m);

/* Accepts NULL. */
void model_close(model *m);
