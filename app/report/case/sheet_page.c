/* A sheet of HTML. Others' text is only ever the content of an element that isolates its direction
 * and clips it, and never chooses a class. */
#include "app/report/case/sheet.h"

#include "base/json_write.h"

const char page_sheet_css[] =
    "section{margin-top:2.2rem;border-top:2px solid #1c2126}"
    "section header{break-inside:avoid;break-after:avoid;margin-bottom:.6rem}"
    "section h2{margin:.5rem 0 .3rem}"
    ".verdict{float:right;margin:.5rem 0 0 1rem;padding:.05rem .6rem;border:1.5px solid;"
    "border-radius:1rem;font-weight:600;font-size:.9em}"
    ".fact{display:inline-block;vertical-align:top;max-width:100%;box-sizing:border-box;"
    "padding-right:1.3em;font-size:.84em;color:#59636d;overflow:clip;overflow-wrap:anywhere}"
    ".fact bdi{color:#1c2126}"
    ".remark{font-style:italic;color:#454e57;break-inside:avoid}header+p{break-after:avoid}"
    "p.unsure{padding:.35rem .7rem;border:1.5px solid;border-radius:4px;font-weight:600;"
    "break-inside:avoid}"
    ".label,summary{font-size:.84em;font-weight:600;color:#454e57;margin:.7rem 0 .15rem;"
    "break-after:avoid;overflow:clip;overflow-wrap:anywhere}summary{cursor:pointer}"
    ".label bdi,summary bdi{font:400 1em ui-monospace,monospace;background:#eef0f3;padding:0 .3em}"
    ".said{font-family:Georgia,serif;padding:.45rem .8rem;border-left:4px solid #a9b2bb;"
    "background:#f4f6f8;overflow:clip;overflow-wrap:anywhere;box-decoration-break:clone}"
    ".answered .said{border-color:#2b62b0;background:#edf3fc}"
    ".stated .said{border-left:4px dashed #7a4fa3;background:#f6f1fa}"
    "details .said{border-left-style:dotted;font-size:.92em}"
    ".verbatim .said{font:.84em/1.45 ui-monospace,monospace}"
    ".text{white-space:pre-wrap;unicode-bidi:plaintext}"
    ".text:empty:before{content:'(empty)';font:italic .9em system-ui,sans-serif;color:#59636d}"
    ".said table{margin:0;font-size:1em}.said tr{break-inside:auto}"
    ".said:has(>table):not(:has(tr:nth-child(7))){break-inside:avoid}"
    ".said th,.said td{padding:.1rem 0;border:0}.said tr+tr>*{border-top:1px solid #d8dde2}"
    ".said th{width:1%;padding-right:1rem;font-weight:400;color:#59636d}"
    ".said th div{width:max-content;max-width:11em}"
    "@media print{details::details-content{content-visibility:visible}"
    ".said{padding:.25rem .7rem}.label,summary{margin-top:.4rem}"
    "summary{list-style:none}section{margin-top:1.4rem}a{color:inherit;text-decoration:none}"
    "@supports not selector(::details-content){details:not([open]) summary:after"
    "{content:' (folded: open it before printing)'}}}";

static void add_theirs(buf *out, const char *open, span text, bool multiline, const char *close)
{
    buf shown = {0};
    visible_text(&shown, text, multiline);
    buf_add_text(out, open);
    html_text(out, buf_span(&shown));
    buf_add_text(out, close);
    buf_free(&shown);
}

static void begin_step(sheet *s, size_t number, const char *title, tone t, const char *verdict)
{
    buf_printf(&s->out, "<section id=\"step-%zu\">\n<header>\n<div class=\"verdict %s\">", number,
               tone_class(t));
    html_text(&s->out, span_of(verdict));
    buf_printf(&s->out, "</div>\n<h2>Step %zu: ", number);
    html_text(&s->out, span_of(title));
    buf_add_text(&s->out, "</h2>\n</header>\n");
}

/* It goes inside the header, which print keeps in one piece with what follows. */
static void fact(sheet *s, const char *name, span value)
{
    static const char header_end[] = "</header>\n";
    buf_truncate(&s->out, s->out.n - strlen(header_end));
    buf_add_text(&s->out, "<span class=\"fact\">");
    html_text(&s->out, span_of(name));
    add_theirs(&s->out, " <bdi>", value, false, "</bdi></span>\n");
    buf_add_text(&s->out, header_end);
}

/* Each "step N" becomes a link. */
static void remark(sheet *s, bool warns, const char *text)
{
    buf_printf(&s->out, "<p class=\"%s\">", warns ? tone_class(TONE_UNSURE) : "remark");
    for (const char *word; (word = strstr(text, "step "));) {
        const char *number = word + strlen("step ");
        int digits = (int)strspn(number, "0123456789");
        html_text(&s->out, (span){text, (size_t)((digits ? word : number) - text)});
        if (digits)
            buf_printf(&s->out, "<a href=\"#step-%.*s\">step %.*s</a>", digits, number, digits,
                       number);
        text = number + digits;
    }
    html_text(&s->out, span_of(text));
    buf_add_text(&s->out, "</p>\n");
}

static bool is_folded(box_kind kind)
{
    return kind == BOX_FOLDED || kind == BOX_VERBATIM;
}

static void begin_box(sheet *s, box_kind kind, const char *label, span name)
{
    static const char *const classes[] = {"asked", "answered", "stated", "folded", "verbatim"};
    buf_printf(&s->out,
               is_folded(kind) ? "<details class=\"%s\"><summary>"
                               : "<div class=\"%s\"><div class=\"label\">",
               classes[kind]);
    html_text(&s->out, span_of(label));
    if (name.n)
        add_theirs(&s->out, " <bdi>", name, false, "</bdi>");
    buf_printf(&s->out, "%s<div class=\"said\">", is_folded(kind) ? "</summary>" : "</div>");
}

static void text(sheet *s, span content)
{
    add_theirs(&s->out, "<div class=\"text\">", content, true, "</div>");
}

static void add_data(sheet *s, const json_t *value, int depth)
{
    if (!data_has_rows(value, depth)) {
        buf plain = {0};
        json_add_plain(&plain, value);
        text(s, buf_span(&plain));
        buf_free(&plain);
        return;
    }
    const char *key;
    json_t *member;
    size_t i;
    buf_add_text(&s->out, "<table>");
    json_object_foreach ((json_t *)value, key, member) {
        add_theirs(&s->out, "<tr><th><div dir=\"auto\">", span_of(key), false, "</div></th><td>");
        add_data(s, member, depth + 1);
        buf_add_text(&s->out, "</td></tr>");
    }
    json_array_foreach (value, i, member) {
        buf_printf(&s->out, "<tr><th><div>%zu.</div></th><td>", i + 1);
        add_data(s, member, depth + 1);
        buf_add_text(&s->out, "</td></tr>");
    }
    buf_add_text(&s->out, "</table>");
}

static void data(sheet *s, const json_t *value)
{
    add_data(s, value, 0);
}

static void end_box(sheet *s)
{
    buf_add_text(&s->out, is_folded(s->box) ? "</div></details>\n" : "</div></div>\n");
}

static void end_step(sheet *s)
{
    buf_add_text(&s->out, "</section>\n");
}

const sheet_methods page_methods = {begin_step, fact, remark,  begin_box,
                                    text,       data, end_box, end_step};
