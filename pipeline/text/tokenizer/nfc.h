/* Unicode Normalization Form C, in O(n log n) however many marks follow one letter. */
#pragma once

#include "base/buf.h"

/* Appends `text`, which is UTF-8, in NFC. */
void nfc_add(buf *out, span text);

/* Likewise in NFD, which stops before composing. */
void nfd_add(buf *out, span text);
