#include "base/note.h"

#include <stdarg.h>

#include "base/mem.h"

static void (*show_note)(const char *text);

void notes_go_to(void (*show)(const char *text))
{
    show_note = show;
}

void note_printf(const char *format, ...)
{
    if (!show_note)
        return;
    va_list args;
    va_start(args, format);
    char *text = str_vformat(format, args);
    va_end(args);
    show_note(text);
    free(text);
}
