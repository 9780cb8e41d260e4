#include "text/tokenizer/decoding.h"

#include "base/utf8.h"

/* If a run of fallback bytes is not UTF-8 as a whole, every byte of it becomes U+FFFD. */
static void end_fallback_run(buf *run, buf *bytes)
{
    if (utf8_valid_prefix(run->at, run->n) < run->n)
        memset(run->at, 0xff, run->n);
    buf_add_span(bytes, buf_span(run));
    buf_truncate(run, 0);
}

static void add_without_marks(span spelling, buf *bytes)
{
    span mark = span_of(SPACE_MARK);
    for (size_t i = 0; i < spelling.n;)
        if (span_starts_with((span){spelling.at + i, spelling.n - i}, mark))
            i += mark.n;
        else
            buf_add_char(bytes, spelling.at[i++]);
}

void decode_ids(const decoder *d, const lexicon *words, const int32_t *ids, size_t n, buf *out)
{
    buf bytes = {0}, run = {0};
    for (size_t i = 0; i < n; i++) {
        span spelling = lexicon_spelling(words, ids[i]);
        if (d->byte_fallback && fallback_byte(spelling) >= 0) {
            decoder_add_bytes(d, spelling, &run);
        } else if (i == 0 && d->drops_first_marks) {
            add_without_marks(spelling, &bytes);
        } else {
            end_fallback_run(&run, &bytes);
            decoder_add_bytes(d, spelling, &bytes);
        }
    }
    end_fallback_run(&run, &bytes);

    span text = buf_span(&bytes);
    size_t stripped = d->strips_first_space && text.at[0] == ' ';
    utf8_add_lossy(out, (span){text.at + stripped, text.n - stripped}, true);
    buf_free(&bytes);
    buf_free(&run);
}
