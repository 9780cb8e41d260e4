/* An adapter's folder as PEFT saves it, opened for loading (docs/reference/adapters.md). Failures
 * are as a model's (engine/model/model.h). */
#pragma once

#include "engine/blocks/adapter.h"
#include "engine/model/model.h"

typedef struct adapter_weights adapter_weights;

/* Callers read these fields, and change none. All zeros is closed. It must not move. */
typedef struct {
    char *folder; /* absolute */
    model_files files;
    digest digest;
    adapter_weights *weights; /* private */
} adapter_files;

/* Hashes the files, and checks them against `base`. With `listed` files, those alone count, and
 * each must match. Close `out` even after a failure. */
status adapter_files_open(const char *folder, const model_files *listed, const model *base,
                          adapter_files *out, diag *err);
void adapter_files_close(adapter_files *a);

/* What an engine takes. It gives only the bytes that were hashed, and lasts until the next call
 * here, which closes the file. */
adapter adapter_files_for_engine(const adapter_files *a);
void adapter_files_release_weights(adapter_files *a);

/* The digest of the files that model_begin_over reads; all zeros if there are none. */
digest adapter_files_text_digest(const adapter_files *a);
