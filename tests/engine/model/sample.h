/* A Llama of one layer in a scratch folder, whose tensors' bytes can be told from their place. */
#pragma once

#include "engine/model/model.h"
#include "tests/support/support.h"

#define LAYER "model.layers.0."

/* The embedding is several pieces long, and ends in a ragged one. */
enum { VOCAB = 9001, HIDDEN = 64, MLP = 40, N_TENSORS = 13 };

typedef struct {
    const char *name;
    const char *role;  /* as a block declares it */
    int rows, columns; /* no rows: a vector, which is F32 among BF16 matrices */
} sample_tensor;

extern const sample_tensor tensors[N_TENSORS];
char byte_of(size_t place, size_t offset);

/* Writes it at that place in the scratch folder, in one file or three. That is then `folder`, on
 * which the rest work. */
void make_model(const char *place, bool split);
extern const char *folder;

void put_bytes(const char *name, span bytes);
/* Writes JSON that is quoted with '. */
void put(const char *name, const char *json);
void change_last_byte(const char *name);

model *open_model(void);
model_files hash_model(void);
