/* Telling a file that only scores from one that generates, before a model is opened for it. */
#include <sys/stat.h>

#include "app/cli/run/run.h"
#include "base/json_read.h"
#include "request/dialect/dialect.h"

/* -1 if it names no limit. */
static int64_t new_tokens_of(const json_line *line)
{
    const json_t *body = line->parsed;
    int64_t limit = dialect_pools(line->dialect ? line->dialect : dialect_of_body(body)) ? 0 : -1;
    json_whole(json_member(body, "max_tokens"), &limit);
    json_whole(json_member(body, "max_completion_tokens"), &limit);
    json_whole(json_member(body, "max_output_tokens"), &limit);
    return limit;
}

sweep_rule sweep_rule_for(const char *path, bool has_policies)
{
    struct stat file;
    json_lines *input;
    diag ignored;
    /* Only a plain file can be read twice. */
    if (strcmp(path, "-") == 0 || stat(path, &file) != 0 || !S_ISREG(file.st_mode) ||
        json_lines_open(path, &input, &ignored) != OK)
        return SWEEP_IF_NEEDED;
    bool scores = false, generates = false;
    for (json_line line; !generates && json_lines_next(input, &line);) {
        if (line.error.code != OK)
            continue;
        int64_t limit = new_tokens_of(&line);
        generates = limit < 0 || limit > 1;
        scores |= !generates || (limit < 0 && has_policies); /* a policy may set one */
    }
    json_lines_close(input);
    return !scores ? SWEEP_NEVER : generates ? SWEEP_IF_NEEDED : SWEEP_IF_TIGHT;
}
