/* As much of XML as S3's answers need: elements that do not nest in their like, and their text. */
#pragma once

#include "base/buf.h"

/* Gives what is inside the first element of that name in *text, and moves *text on past it. */
bool xml_next(span *text, const char *name, span *inside);

/* What is inside the first; empty if there is none. */
span xml_find(span text, const char *name);

/* The same, with its references replaced. The caller frees it. */
char *xml_text(span text, const char *name);
