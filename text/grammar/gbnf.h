/* GBNF, the grammar notation of llama.cpp. */
#pragma once

#include "text/grammar/builder.h"

/* The rule named "root". */
grammar_part gbnf_parse(grammar_builder *b, span text);
