/* Marks: how a grammar and a parser, which read text, tell a format's tokens from text that only
 * spells them.
 *
 * The job respells each such token as one character, its mark, from planes that Unicode leaves
 * unassigned. In UTF-8 those all start with MARK_LEAD, and the job bans every other token that has
 * that byte. So a mark in a choice's text is always its token. No client sees one. */
#pragma once

#include <stdint.h>

#include "base/buf.h"

enum { MOST_MARKS = 6, MARK_BYTES = 4, FIRST_MARK = 0x80000, LAST_MARK = 0xbffff };
#define MARK_LEAD '\xf2'
#define MARK_0 "\xf2\x80\x80\x80"
#define MARK_1 "\xf2\x80\x80\x81"
#define MARK_2 "\xf2\x80\x80\x82"
#define MARK_3 "\xf2\x80\x80\x83"
#define MARK_4 "\xf2\x80\x80\x84"
#define MARK_5 "\xf2\x80\x80\x85"

/* The mark numbered `index`, as text. */
span mark_text(size_t index);
/* The character of the mark at `text`. */
uint32_t mark_character(const char *text);

/* Appends `text`, which is whole characters, without its marks. */
void marks_strip(buf *out, span text);
