#include "app/report/html.h"

#include <stdarg.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/version.h"

static const char style[] =
    "body{font:15px/1.5 system-ui,sans-serif;color:#1c2126;background:#fff;max-width:62rem;"
    "margin:2rem auto;padding:0 1.25rem}"
    "h1{font-size:1.7rem;margin:0 0 1rem}"
    "h2{font-size:1.15rem;margin:2rem 0 .5rem;break-after:avoid}"
    "p{margin:.5rem 0;overflow-wrap:anywhere}"
    ".banner{border:1px solid;border-left-width:.5rem;border-radius:4px;padding:.75rem 1rem}"
    ".banner strong{font-size:1.35rem}.banner p{color:#1c2126;margin:.25rem 0 0}"
    ".good{color:#14612e;background:#ebf7ee}.unsure{color:#755300;background:#fdf6e1}"
    ".bad{color:#a21b1b;background:#fdeeee}td.good,td.unsure,td.bad{font-weight:600}"
    "table{border-collapse:collapse;width:100%;margin:.5rem 0;font-size:.92em}"
    "th,td{text-align:left;vertical-align:top;padding:.35rem .6rem;border-bottom:1px solid #d8dde2}"
    "th{border-bottom:2px solid #8a949e}tr{break-inside:avoid}"
    ".short{white-space:nowrap}.long{min-width:14em;overflow-wrap:anywhere}"
    ".number{text-align:right;font-variant-numeric:tabular-nums}"
    "pre{white-space:pre-wrap;overflow-wrap:anywhere;background:#f4f6f8;padding:.6rem .8rem;"
    "border-radius:4px;font-size:.88em}svg{max-width:100%;height:auto}"
    "footer{margin-top:2.5rem;color:#59636d;font-size:.85em}"
    "@media print{body{margin:0;max-width:none;font-size:10pt}table{font-size:8pt}"
    "th,td{padding:.25rem .4rem}.short{white-space:normal}*{print-color-adjust:exact}}";

static const char *const tone_classes[] = {"good", "unsure", "bad"};

status html_check_path(const char *path, diag *err)
{
    const char *slash = strrchr(path, '/');
    path_text folder = path_format("%.*s", slash ? (int)(slash - path) + 1 : 1, slash ? path : ".");
    if (!is_folder(folder.text))
        return diag_set(err, ERR_BAD_INPUT, "--report: there is no folder %s", folder.text);
    if (!*path || (access(path, F_OK) == 0 && !is_file(path)))
        return diag_set(err, ERR_BAD_INPUT, "--report needs the name of a plain file, not \"%s\"",
                        path);
    if (access(folder.text, W_OK | X_OK) != 0)
        return diag_errno(err, ERR_UNAVAILABLE, "cannot write %s", path);
    return OK;
}

void html_text(buf *out, span text)
{
    buf shown = {0};
    visible_text(&shown, text, true);
    for (size_t i = 0; i < shown.n; i++)
        if (strchr("&<>\"'", shown.at[i]))
            buf_printf(out, "&#%d;", shown.at[i]);
        else
            buf_add_char(out, shown.at[i]);
    buf_free(&shown);
}

static void element(buf *out, const char *tag, span text)
{
    buf_printf(out, "<%s>", tag);
    html_text(out, text);
    buf_printf(out, "</%s>\n", tag);
}

const char *tone_class(tone t)
{
    return tone_classes[t];
}

void html_begin(buf *out, const char *title)
{
    html_begin_styled(out, title, "");
}

void html_begin_styled(buf *out, const char *title, const char *more_css)
{
    buf_add_text(out, "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
                      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                      "<meta http-equiv=\"Content-Security-Policy\""
                      " content=\"default-src 'none'; style-src 'unsafe-inline'\">\n");
    element(out, "title", span_of(title));
    buf_printf(out, "<style>%s%s</style>\n</head>\n<body>\n", style, more_css);
    element(out, "h1", span_of(title));
}

void html_end(buf *out)
{
    buf_printf(out, "<footer>Made by Verbatim %s (%s) at %s.</footer>\n</body>\n</html>\n",
               product_version, product_commit, time_format(clock_unix_ms()).text);
}

void html_banner(buf *out, tone t, const char *headline, const char *detail)
{
    buf_printf(out, "<div class=\"banner %s\">\n", tone_classes[t]);
    element(out, "strong", span_of(headline));
    element(out, "p", span_of(detail));
    buf_add_text(out, "</div>\n");
}

void html_heading(buf *out, const char *text)
{
    element(out, "h2", span_of(text));
}

void html_paragraph(buf *out, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    char *text = str_vformat(format, values);
    va_end(values);
    element(out, "p", span_of(text));
    free(text);
}

void html_quote(buf *out, span text)
{
    element(out, "pre", text);
}

static const char *cell_class(const column *c, const char *text)
{
    enum { LONGEST_UNBROKEN = 34 }; /* a time or a receipt's id */
    static const char *const toned[][2] = {
        {"pass", "match"}, {"unchecked", "skipped"}, {"fail", "mismatch"}};
    for (size_t t = 0; t < COUNT_OF(toned); t++)
        if (strcmp(text, toned[t][0]) == 0 || strcmp(text, toned[t][1]) == 0)
            return tone_classes[t];
    return c->numeric ? "number" : strlen(text) <= LONGEST_UNBROKEN ? "short" : "long";
}

static void add_cell(buf *out, const char *tag, const char *class_name, const char *text)
{
    buf_printf(out, "<%s class=\"%s\">", tag, class_name);
    html_text(out, span_of(text));
    buf_printf(out, "</%s>", tag);
}

void html_table(buf *out, const table *t)
{
    size_t width = table_width(t);
    bool titled = false;
    for (size_t i = 0; i < width; i++)
        titled |= t->columns[i].title[0] != '\0';
    buf_add_text(out, "<table>\n");
    if (titled) {
        buf_add_text(out, "<thead><tr>");
        for (size_t i = 0; i < width; i++)
            add_cell(out, "th", t->columns[i].numeric ? "number" : "", t->columns[i].title);
        buf_add_text(out, "</tr></thead>\n");
    }
    for (size_t row = 0; row < table_rows(t); row++) {
        buf_add_text(out, "<tr>");
        for (size_t i = 0; i < width; i++) {
            const char *text = t->cells.at[row * width + i];
            add_cell(out, "td", cell_class(&t->columns[i], text), text);
        }
        buf_add_text(out, "</tr>\n");
    }
    buf_add_text(out, "</table>\n");
}
