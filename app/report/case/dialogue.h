/* A step's messages and answers, on a sheet. */
#pragma once

#include "app/report/case/sheet.h"
#include "app/report/case/threads.h"

/* Writes the messages that no earlier step has, and says where the others are. Returns a few words
 * on how the client changed what went before, or NULL. */
const char *write_messages(sheet *s, threads *earlier, size_t step, const exchange *e);

void write_prompts(sheet *s, const exchange *e); /* of plain text */
void write_answers(sheet *s, const exchange *e);
