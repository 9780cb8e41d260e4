#include "app/cli/command.h"

#include <sys/ioctl.h>

enum { HELP_COLUMN = 30, HELP_WIDTH = 100 };

const flag all_flags[] = {{"all", .help = "every receipt"}, {0}};
const flag json_flags[] = {{"json", .help = "print JSON"}, {0}};

static void add_lines(FILE *out, const char *first, const char *rest, const char *text)
{
    const char *prefix = first;
    do {
        size_t n = strcspn(text, "\n");
        fprintf(out, "%s%.*s\n", prefix, (int)n, text);
        text += n + (text[n] == '\n');
        prefix = rest;
    } while (*text);
}

/* A term, and its meaning wrapped in a column beside it. */
static void add_entry(FILE *out, const char *term, const char *meaning)
{
    size_t column = 2 + strlen(term);
    fprintf(out, "  %s", term);
    while (*meaning) {
        size_t word = strcspn(meaning, " ");
        if (column + 1 + word > HELP_WIDTH) {
            fputc('\n', out);
            column = 0;
        }
        size_t gap = column < HELP_COLUMN ? HELP_COLUMN - column : 1;
        fprintf(out, "%*s%.*s", (int)gap, "", (int)word, meaning);
        column += gap + word;
        meaning += word + (meaning[word] == ' ');
    }
    fputc('\n', out);
}

static void add_flag(FILE *out, const flag *f)
{
    buf term = {0};
    if (f->letter)
        buf_printf(&term, "-%c, ", f->letter);
    buf_printf(&term, "--%s", f->name);
    if (f->value)
        buf_printf(&term, " %s", f->value);
    add_entry(out, term.at, f->help);
    buf_free(&term);
}

void command_help(const command *c, const char *path, FILE *out)
{
    char *first = str_format("Usage: %s ", path), *rest = str_format("       %s ", path);
    add_lines(out, first, rest, c->usage ? c->usage : "");
    free(first);
    free(rest);
    fprintf(out, "\n%s\n", c->summary);
    if (c->details)
        fprintf(out, "\n%s\n", c->details);
    if (c->subcommands)
        fputs("\nCommands:\n", out);
    for (const command *const *sub = c->subcommands; sub && *sub; sub++)
        add_entry(out, (*sub)->name, (*sub)->summary);
    if (c->flags[0])
        fputs("\nFlags:\n", out);
    for (size_t i = 0; i < MAX_FLAG_LISTS && c->flags[i]; i++)
        for (const flag *f = c->flags[i]; f->name; f++)
            add_flag(out, f);
    if (c->examples) {
        fputs("\nExamples:\n", out);
        add_lines(out, "  ", "  ", c->examples);
    }
}

void print_and_clear(buf *out)
{
    fwrite(buf_span(out).at, 1, out->n, stdout);
    buf_free(out);
}

size_t terminal_width(int fd)
{
    enum { USUAL_WIDTH = 80 };
    struct winsize size;
    if (ioctl(fd, TIOCGWINSZ, &size) != 0)
        return 0;
    return size.ws_col ? size.ws_col : USUAL_WIDTH;
}
