/* What the fuzz targets share. They are one libFuzzer program, which tools/fuzz builds and runs.
 *
 * An input is one or more parts, with a form feed between them. A target says what each part is,
 * and takes a missing one as empty. No byte of an input is ever used as a path or an address. */
#pragma once

#include "base/json_read.h"
#include "base/mem.h"

enum { PART_END = '\f' };

typedef void fuzz_target(span input);
fuzz_target fuzz_adapter, fuzz_anchor, fuzz_archive, fuzz_bucket, fuzz_bundle, fuzz_checkpoint,
    fuzz_client, fuzz_event, fuzz_flags, fuzz_grammar, fuzz_http, fuzz_hub, fuzz_keys, fuzz_policy,
    fuzz_pooling, fuzz_quantised, fuzz_replay, fuzz_request, fuzz_safetensors, fuzz_saved,
    fuzz_schema, fuzz_suite, fuzz_template, fuzz_tokenizer;

/* Takes a part off the front of `rest`. It is a copy with nothing after it, not even a NUL, so that
 * reading past its end is a fault. It lasts until the target returns. */
span next_part(span *rest);
/* The same, parsed; NULL if it is not JSON. */
json_t *next_json(span *rest);
/* `text` is freed when the target returns. */
char *temporary(char *text);

/* A property that must hold. */
#define require(condition) ((condition) ? (void)0 : broken(#condition, __FILE__, __LINE__))
_Noreturn void broken(const char *what, const char *file, int line);

/* Gives `condition`, which must hold for some input of a seeded run. So a target whose seeds have
 * gone stale, and are all refused, fails. */
#define sometimes(condition) note_goal((condition), __FILE__, __LINE__)
bool note_goal(bool held, const char *file, int line);

/* Whether `call` succeeded. A refusal must have a message, in UTF-8. Both pass it `&err`, which
 * they declare. */
#define accepted(call)                                                                             \
    __extension__({                                                                                \
        diag err = {0};                                                                            \
        is_accepted((call), &err);                                                                 \
    })
#define require_ok(call)                                                                           \
    do {                                                                                           \
        diag err = {0};                                                                            \
        if ((call) != OK)                                                                          \
            broken(err.message, __FILE__, __LINE__);                                               \
    } while (0)
bool is_accepted(status s, const diag *err);

bool is_utf8(span text);
/* By its syntax alone: a number may be of any size, and a key may come twice. */
bool is_json(span text);

/* A path in the process's own temporary folder, which lasts until the target returns. */
const char *scratch(const char *name);
/* Writes a file there, and returns its path. */
const char *scratch_file(const char *name, span bytes);
/* Makes an empty folder there, and returns its path. */
const char *scratch_folder(const char *name);

/* A path in the folder that tools/fuzz prepares, which lasts until the target returns. */
const char *prepared(const char *name);

/* Runs a command of the program, in this process, and returns whether it succeeded. */
#define RUN(c, ...) run_words(&(c), (const char *[]){__VA_ARGS__, NULL})
struct command;
bool run_words(const struct command *c, const char **words);
