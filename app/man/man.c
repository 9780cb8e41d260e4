/* Prints verbatim(1): the page that its argument names, with the program's own tables of commands
 * and flags in place of the line @COMMANDS@. The build runs it, and it is not installed. */
#include <stdio.h>

#include "app/cli/command.h"
#include "base/file.h"

#define MARK "@COMMANDS@\n"

enum { PAGE_MAX_BYTES = 1 << 20 };

typedef struct {
    const command *command;
    char *path; /* "verbatim log list" */
} entry;

typedef VEC(entry) entry_list;

static void collect(const command *parent, const char *path, entry_list *out)
{
    for (const command *const *sub = parent->subcommands; sub && *sub; sub++) {
        char *longer = str_format("%s %s", path, (*sub)->name);
        vec_push(out, (entry){*sub, longer});
        collect(*sub, longer, out);
    }
}

/* Each character as roff must have it, to print as it was typed. */
static void put(span text)
{
    static const char *const escapes[256] = {['\\'] = "\\e",  ['-'] = "\\-",   ['\''] = "\\(aq",
                                             ['"'] = "\\(dq", ['`'] = "\\(ga", ['^'] = "\\(ha",
                                             ['~'] = "\\(ti"};
    for (size_t i = 0; i < text.n; i++) {
        unsigned char c = (unsigned char)text.at[i];
        if (escapes[c])
            fputs(escapes[c], stdout);
        else
            putchar(c);
    }
}

static void put_bold(const char *lead, const char *text)
{
    fputs("\\fB", stdout);
    put(span_of(lead));
    put(span_of(text));
    fputs("\\fR", stdout);
}

/* `lead`, which may be NULL, starts each line in bold. */
static void put_lines(const char *lead, const char *text)
{
    do {
        span line = {text, strcspn(text, "\n")};
        if (lead)
            put_bold(lead, line.n ? " " : "");
        else if (!line.n)
            fputs(".PP", stdout);
        else if (text[0] == '.')
            fputs("\\&", stdout);
        put(line);
        putchar('\n');
        text += line.n + (text[line.n] == '\n');
    } while (*text);
}

static void put_flags(const flag *list)
{
    for (const flag *f = list; f->name; f++) {
        puts(".TP");
        if (f->letter)
            printf("\\fB\\-%c\\fR, ", f->letter);
        put_bold("--", f->name);
        if (f->value) {
            fputs(" \\fI", stdout);
            put(span_of(f->value));
            fputs("\\fR", stdout);
        }
        putchar('\n');
        put_lines(NULL, f->help);
    }
}

static bool takes(const command *c, const flag *list)
{
    for (size_t i = 0; i < MAX_FLAG_LISTS; i++)
        if (c->flags[i] == list)
            return true;
    return false;
}

/* How many of the first n commands take the list. */
static size_t takers(const entry *entries, size_t n, const flag *list)
{
    size_t count = 0;
    for (size_t i = 0; i < n; i++)
        count += takes(entries[i].command, list);
    return count;
}

static void name_shared_flags(const entry_list *all, const command *c)
{
    bool any = false;
    for (size_t i = 0; i < MAX_FLAG_LISTS && c->flags[i]; i++) {
        bool shared = takers(all->at, all->n, c->flags[i]) > 1;
        for (const flag *f = c->flags[i]; shared && f->name; f++) {
            fputs(any ? ",\n" : ".PP\nShared flags:\n", stdout);
            put_bold("--", f->name);
            any = true;
        }
    }
    if (any)
        puts(".");
}

static void put_command(const entry_list *all, const entry *e)
{
    const command *c = e->command;
    printf(".SS %s\n.nf\n", e->path);
    put_lines(e->path, c->usage ? c->usage : "");
    puts(".fi\n.PP");
    put_lines(NULL, c->summary);
    if (c->details) {
        puts(".PP");
        put_lines(NULL, c->details);
    }
    for (size_t i = 0; i < MAX_FLAG_LISTS && c->flags[i]; i++)
        if (takers(all->at, all->n, c->flags[i]) == 1)
            put_flags(c->flags[i]);
    name_shared_flags(all, c);
    if (c->examples) {
        puts(".PP\nExamples:\n.RS 2\n.nf");
        put_lines(NULL, c->examples);
        puts(".fi\n.RE");
    }
}

static void put_shared_list(const entry_list *all, const flag *list)
{
    const char *lead = ".PP\nFor\n";
    for (size_t i = 0; i < all->n; i++) {
        if (takes(all->at[i].command, list)) {
            fputs(lead, stdout);
            put_bold("", strchr(all->at[i].path, ' ') + 1);
            lead = ",\n";
        }
    }
    puts(":");
    put_flags(list);
}

static void put_commands(void)
{
    entry_list all = {0};
    collect(&program_command, program_command.name, &all);
    puts(".SH COMMANDS");
    for (size_t i = 0; i < all.n; i++)
        put_command(&all, &all.at[i]);
    puts(".SH SHARED FLAGS\nEach group follows the commands that take it.");
    for (size_t i = 0; i < all.n; i++) {
        const flag *const *lists = all.at[i].command->flags;
        for (size_t k = 0; k < MAX_FLAG_LISTS && lists[k]; k++)
            if (takers(all.at, i, lists[k]) == 0 && takers(all.at, all.n, lists[k]) > 1)
                put_shared_list(&all, lists[k]);
    }
    for (size_t i = 0; i < all.n; i++)
        free(all.at[i].path);
    vec_free(&all);
}

int main(int argc, char **argv)
{
    diag err = {.message = "give one file that has the line @COMMANDS@"};
    buf page = {0};
    bool read = argc == 2 && file_read(argv[1], PAGE_MAX_BYTES, &page, &err) == OK;
    const char *mark = read ? strstr(buf_span(&page).at, MARK) : NULL;
    if (mark) {
        printf("%.*s", (int)(mark - page.at), page.at);
        put_commands();
        fputs(mark + strlen(MARK), stdout);
    } else {
        fprintf(stderr, "%s\n", err.message);
    }
    buf_free(&page);
    return !mark || fflush(stdout) != 0;
}
