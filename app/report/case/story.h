/* The steps of a case, told one after another on a sheet. Only what has verified is told. */
#pragma once

#include "app/report/case/gist.h"
#include "app/report/case/prompts.h"
#include "app/report/case/threads.h"
#include "audit/verify/existence.h"

/* Set the first five members, and zero the rest. They are borrowed. */
typedef struct {
    sheet *sheet;
    audit_reader *reader;
    bool has_trust_file;
    prompt_reader *prompts; /* NULL unless exact prompts are wanted */
    dater *dater;           /* NULL unless anchors are to be checked */

    size_t steps;
    threads *earlier;
    diag trouble; /* why the first exact prompt that is missing is; else its code is OK */
    /* Those met so far, if the caller makes these objects: models' names by their digests, and
     * policies' contents by "id, digest". */
    json_t *models, *policies;
} story;

void story_free(story *s); /* the contents */

/* What replaying a step showed. */
typedef struct {
    tone tone;
    const char *verdict; /* in a few words; NULL if it was not replayed */
    char *why;           /* a sentence, or NULL */
} replayed;

/* Verifies the receipt or event at `place`, and tells it. A failure writes nothing. */
MUST_CHECK status story_tell(story *s, audit_place place, replayed replay, step_gist *out,
                             diag *err);

/* Tells that a record did not verify, and nothing of its content. `id` may be NULL. */
void story_withhold(story *s, const char *id, const diag *why, step_gist *out);
