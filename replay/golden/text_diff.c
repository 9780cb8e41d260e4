#include "base/json_write.h"
#include "base/mem.h"
#include "base/utf8.h"
#include "replay/golden/compare.h"

enum {
    MOST_TABLE_CELLS = 1 << 22, /* past this, lines in the middle are not matched up */
    CONTEXT_LINES = 2,
    MOST_SHOWN_LINES = 60,
    MOST_LINE_BYTES = 2000,
};

typedef VEC(span) line_list;

typedef struct {
    char sign; /* ' ', '-' or '+' */
    span line;
} edit;

typedef VEC(edit) edit_list;

static void add_part(buf *out, const char *label, const json_t *text)
{
    buf_add_text(out, label);
    buf_add_span(out, json_span(text));
    buf_add_char(out, '\n');
}

static void render(buf *out, const json_t *output)
{
    json_t *shown, *call;
    size_t i, k;
    json_array_foreach (output, i, shown) {
        if (!json_member(shown, "text")) { /* a vector's digest, or a result */
            jw_value(out, NULL, shown);
            buf_add_char(out, '\n');
            continue;
        }
        if (json_array_size(output) > 1)
            buf_printf(out, "[choice %zu]\n", i);
        if (json_member(shown, "reasoning"))
            add_part(out, "[reasoning] ", json_member(shown, "reasoning"));
        add_part(out, json_member(shown, "reasoning") ? "[answer] " : "",
                 json_member(shown, "text"));
        json_array_foreach (json_member(shown, "tool_calls"), k, call) {
            buf_printf(out, "[call %s] ", json_span(json_member(call, "name")).at);
            add_part(out, "", json_member(call, "arguments"));
        }
        buf_printf(out, "[%s]\n", json_member_text(shown, "finish_reason"));
    }
}

/* `text` ends in a newline. */
static line_list split(span text)
{
    line_list lines = {0};
    for (const char *at = text.at, *end = at + text.n; at < end;) {
        const char *newline = memchr(at, '\n', (size_t)(end - at));
        vec_push(&lines, (span){at, (size_t)(newline - at)});
        at = newline + 1;
    }
    return lines;
}

/* Cell (i, k) is the length of the longest common subsequence of a[i...] and b[k...]. */
static uint32_t *common_lengths(const span *a, size_t n, const span *b, size_t m)
{
    size_t width = m + 1;
    if ((n + 1) * width > MOST_TABLE_CELLS)
        return NULL;
    uint32_t *table = mem_new((n + 1) * width, sizeof *table);
    for (size_t i = n; i--;)
        for (size_t k = m; k--;)
            table[i * width + k] = span_equal(a[i], b[k])
                                       ? table[(i + 1) * width + k + 1] + 1
                                       : MAX(table[(i + 1) * width + k], table[i * width + k + 1]);
    return table;
}

static edit_list edits_between(const span *a, size_t n, const span *b, size_t m)
{
    edit_list edits = {0};
    uint32_t *table = common_lengths(a, n, b, m);
    for (size_t i = 0, k = 0; i < n || k < m;) {
        if (i < n && k < m && span_equal(a[i], b[k])) {
            vec_push(&edits, (edit){' ', a[i++]});
            k++;
        } else if (i < n && (k == m || !table ||
                             table[(i + 1) * (m + 1) + k] >= table[i * (m + 1) + k + 1])) {
            vec_push(&edits, (edit){'-', a[i++]});
        } else {
            vec_push(&edits, (edit){'+', b[k++]});
        }
    }
    free(table);
    return edits;
}

static bool is_near_a_change(const edit_list *edits, size_t at)
{
    for (size_t i = at - MIN(at, CONTEXT_LINES); i < MIN(edits->n, at + CONTEXT_LINES + 1); i++)
        if (edits->at[i].sign != ' ')
            return true;
    return false;
}

static void write_edits(buf *out, const edit_list *edits)
{
    size_t shown = 0, next = 0;
    for (size_t i = 0; i < edits->n; i++) {
        if (!is_near_a_change(edits, i))
            continue;
        if (i != next || shown == MOST_SHOWN_LINES)
            buf_add_text(out, "...\n");
        if (shown++ == MOST_SHOWN_LINES)
            return;
        span line = edits->at[i].line;
        buf_add_char(out, edits->at[i].sign);
        buf_add(out, line.at, utf8_valid_prefix(line.at, MIN(line.n, MOST_LINE_BYTES)));
        buf_add_text(out, line.n > MOST_LINE_BYTES ? "...\n" : "\n");
        next = i + 1;
    }
}

void text_diff(buf *out, const json_t *recorded, const json_t *computed)
{
    buf before = {0}, after = {0};
    render(&before, recorded);
    render(&after, computed);
    line_list a = split(buf_span(&before)), b = split(buf_span(&after));
    edit_list edits = edits_between(a.at, a.n, b.at, b.n);
    write_edits(out, &edits);
    vec_free(&edits);
    vec_free(&a);
    vec_free(&b);
    buf_free(&before);
    buf_free(&after);
}
