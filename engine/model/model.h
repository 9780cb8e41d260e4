/* A Hugging Face model folder, opened for loading. One thread at a time may call.
 *
 * Every byte is hashed from the same private memory that it is used from, so the digest describes
 * what was loaded even if the files change meanwhile. A model that is damaged or unsupported is
 * ERR_BAD_MODEL; a folder that is missing is ERR_UNAVAILABLE. */
#pragma once

#include "engine/blocks/tensors.h"
#include "engine/model/families/family.h"
#include "engine/model/files.h"
#include "engine/model/generation_limits.h"

enum { MODEL_MAX_EOS = 32 };

typedef struct weight_files weight_files;
typedef struct model_text model_text;

/* How sentence-transformers would use a model that pools. All zeros for one that does not. */
typedef struct {
    int32_t max_tokens; /* of a text or a pair, with its special tokens */
    bool lower_case;    /* texts are put in lower case before the tokenizer */
    bool normalise;     /* as in a job's `pooling` */
    bool skips_prompt;  /* a mean leaves out a named prompt's tokens, and the special ones before */
    json_t *prompts;    /* an object, from a name to the text that goes before an input; or NULL */
    char *default_prompt; /* one of those names, or NULL */
    bool drops_padding;   /* a score is of the last token that is not `padding` */
    int64_t padding;
    bool has_parts; /* a pair's type ids pick its rows of the table of parts */
} pooling_usage;

/* Callers read these fields, and change none. */
typedef struct {
    char *folder; /* absolute */

    arch arch; /* config.json's, but not tied if the weights hold a head of their own */

    /* Those of config.json, generation_config.json and tokenizer_config.json together. */
    int32_t eos[MODEL_MAX_EOS];
    size_t n_eos;

    /* The settings of generation_config.json, or with no such file of config.json, as an object
     * with a request's field names and valid values. Never NULL. */
    json_t *sampling_defaults;
    generation_limits generation; /* the rest of what that file asks for */

    pooling_usage usage;

    /* Whether model_complete_tokenizer added a token to tokenizer.json's, or changed one. */
    bool tokenizer_completed;

    /* These three are NULL after model_release_text. */
    json_t *tokenizer;        /* tokenizer.json */
    json_t *tokenizer_config; /* {} if there is none; every number in it is a real */
    char *template_file;      /* chat_template.jinja's text, unless the config has all templates */

    /* Streams any tensors that the files have, not only those of `arch`. Each stream reads
     * each file once, in order, on threads of its own, with a few megabytes of buffers. Scales and
     * zeros are read a second time, and must be the same. `stream_some` reads on the calling
     * thread, and checks all that it reads against seals (seals.h) that `settle` made. */
    weight_source weights;

    /* The names are there from the start; the digests once `weights` has streamed or settled. */
    model_files files;
    digest digest;

    /* Private. */
    const model_family *family;
    weight_files *stored;
    model_text *text;
    bool listed;
} model;

/* model_begin, model_parse_tokenizer and model_complete_tokenizer, in one. */
status model_open(const char *folder, model **out, diag *err);

/* The quick part of model_open. With `listed` files, it opens the model that a receipt names: those
 * files alone, whatever else the folder holds. One that is missing or differs is named, with
 * ERR_UNAVAILABLE: here for the small files, and by the stream for the weights. What unsupported.h
 * refuses in a folder is then passed over, as it was when the receipt was made. */
status model_begin(const char *folder, const model_files *listed, model **out, diag *err);

/* The same for a base's text under an adapter, whose `files` are in `folder`: each of the
 * tokenizer's, the templates and generation_config.json takes the place of the base's. With a
 * tokenizer_config.json, none of the base's templates or extra files counts. It has no weights or
 * digest. `base` may be streaming meanwhile. */
status model_begin_over(const model *base, const char *folder, const model_files *files,
                        model **out, diag *err);

/* The slow part, which sets `tokenizer` to the file as it is written. It and the next two may run
 * while another thread streams the weights. */
status model_parse_tokenizer(model *m, diag *err);

/* Brings what the other files say into `tokenizer`, `tokenizer_config` and `eos`. */
status model_complete_tokenizer(model *m, diag *err);

/* Frees the parsed tokenizer files and the template, which can take a hundred megabytes. */
void model_release_text(model *m);

/* Accepts NULL. */
void model_close(model *m);

/* Whether the folder's config and weights are those of a model that pools, for which
 * sentence-transformers' files count. */
bool model_may_pool(const char *folder);

/* Lists the files of the model or the adapter in `folder`, and reads no weights. The second hashes
 * them too. */
status model_files_list(const char *folder, model_files *out, diag *err);
status model_files_hash(const char *folder, model_files *out, diag *err);
