/* What a server answers to the commands that take --url. */
#include "app/cli/command.h"
#include "tests/fuzz/forger.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/peer.h"

/* The answer that is recorded first is then checked against the next. */
static void ask_for_goldens(span cases, const char *form)
{
    scratch_folder("suite");
    const char *path = scratch_file("suite/x.jsonl", cases);
    if (sometimes(RUN(golden_command, "record", path, "--url", PEER_URL, "--concurrency", "1",
                      "--arithmetic", "portable-1", "--template-date", "2026-01-01")))
        sometimes(
            !RUN(golden_command, "check", path, "--url", PEER_URL, "--concurrency", "1", form));
}

static void ask_what_would_change(span records, const char *field, const char *form)
{
    sometimes(RUN(whatif_command, forge_bundle(records), "--trust", forger_trust_file(), "--url",
                  PEER_URL, "--concurrency", "1", "--by", "case", "--report",
                  scratch("whatif.html"), field, form));
}

/* Parts: a suite, or the value of --field; the server's answers, as in peer.h; an empty
 * one; and for `whatif`, forge_bundle's. */
void fuzz_client(span input)
{
    static const char *const forms[] = {"--json", "--", "--csv"};
    size_t form = input.n;
    span first = next_part(&input);
    peer_add_parts(&input);
    char *text = temporary(mem_copy(first.at, first.n));
    if (!input.n)
        ask_for_goldens(first, forms[form % 2]);
    else if (is_utf8(span_of(text)))
        ask_what_would_change(input,
                              *text ? temporary(str_format("--field=%s", text)) : "--by=model",
                              forms[form % 3]);
}
