/* Strings on their way into a template, with their voices written in them.
 *
 * A voiced string is a row of runs, each after one byte that names its voice. UTF-8 has no such
 * bytes, so no request can hold one. Any other string is all VOICE_TEXT. */
#pragma once

#include <jansson.h>

#include "base/buf.h"
#include "text/voice.h"

bool is_voiced(span text);

/* Appends `text`, in the voice `v` unless it is voiced already. Empty text adds nothing. */
void voiced_add(buf *out, span text, voice v);

/* The same, as a new JSON string. */
json_t *voiced_json(span text, voice v);

/* Takes the first run from a voiced string. */
span voiced_next(span *rest, voice *v);
