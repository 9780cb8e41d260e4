/* A word for the user from deep inside, about something that is no failure. The program shows each
 * one; the library prints nothing, so there they are dropped. */
#pragma once

/* Call it before any other thread starts. `show` may then be called on any thread. */
void notes_go_to(void (*show)(const char *text));

void note_printf(const char *format, ...) __attribute__((format(printf, 1, 2)));
