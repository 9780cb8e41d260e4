/* Reading a model's files other than its weights. text.c also has model.h's functions for the
 * tokenizer. */
#pragma once

#include "engine/model/folder.h"
#include "engine/model/model.h"

/* Fills all that they decide but the tokenizer, and lists each file that counts. */
status text_read(model *m, model_folder *f, diag *err);
