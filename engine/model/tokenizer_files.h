/* The files around tokenizer.json, read together as transformers reads them. */
#pragma once

#include "engine/model/folder.h"

/* Borrowed, but for `extras`. */
typedef struct {
    const json_t *model_config; /* config.json */
    const json_t *config;       /* tokenizer_config.json; {} if there is none */
    const json_t *tokenizer;    /* tokenizer.json, as written */
    const char *template_file;  /* chat_template.jinja, or NULL */
    int32_t rows;               /* of the embedding */
    /* Each of `extra_files` that is read, or NULL: an object, or a template as a string. */
    json_t **extras;
} tokenizer_files;

/* Whether transformers looks at an extra file, given tokenizer_config.json. */
bool tokenizer_files_reads(const json_t *config, extra_file which);

/* Releases each extra file that changes nothing. Unless all are templates, it needs `tokenizer`. */
void tokenizer_files_drop_idle(tokenizer_files *files);

/* The caller owns both members. */
typedef struct {
    /* tokenizer_config.json, as if every special token and template had been written there.
     * `extra_special_tokens` is then an object of all the named tokens. */
    json_t *config;
    json_t *added_tokens; /* for tokenizer.json */
} tokenizer_reading;

/* On failure `out` is empty, and the message begins with a file's name. */
status tokenizer_files_merge(const tokenizer_files *files, tokenizer_reading *out, diag *err);
