/* The exact prompts of receipts: their jobs' tokens, spelled by the model's tokenizer. No weights
 * are read. */
#pragma once

#include "app/report/case/sheet.h"
#include "service/model_search.h"
#include "text/tokenizer/tokenizer.h"

enum { TOKENIZERS_KEPT = 4 };

/* Set `places`, and zero the rest. */
typedef struct {
    model_places places;
    struct {
        char *model; /* its digest */
        tokenizer *tokenizer;
    } kept[TOKENIZERS_KEPT];
    size_t opened;
} prompt_reader;

void prompt_reader_free(prompt_reader *p); /* the contents */

/* Writes a box for each prompt, or fails and writes nothing. */
status write_exact_prompts(sheet *s, prompt_reader *p, const audit_receipt *r, diag *err);
