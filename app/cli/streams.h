/* The program's stdout and stderr, on which other people's text stays text. */
#pragma once

/* Sends all that is written to stderr through terminal_text, and to stdout if it is a terminal. A
 * pipe or a file gets results as they are. For main, before any output. */
void guard_streams(void);
