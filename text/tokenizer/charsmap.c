/* The table is a little-endian u32 that counts the trie's bytes, the trie, and the replacements,
 * each ended by a NUL. The trie is a double array of u32 units, whose root is the first:
 *
 *   bits 0-7    the byte that leads here         bit 9        shifts the offset left by 8
 *   bit 8       a key ends here                  bits 10-31   the offset
 *
 * A node's base is its place xor its offset, and its child for a byte is at the base xor that byte.
 * Where a key ends, the unit at the base has bit 31 set, and below it the replacement's place. */
#include "text/tokenizer/charsmap.h"

#include "base/hash.h"
#include "base/unicode/grapheme.h"
#include "base/utf8.h"

#define UNIT_IS_VALUE (UINT32_C(1) << 31)

enum { UNIT_BYTES = 4, UNIT_LABEL = 0xff, UNIT_ENDS_KEY = 1 << 8, UNIT_SHIFTS = 1 << 9 };
enum { LONGEST_CLUSTER = 5 }; /* in bytes, that the library looks up whole */

struct charsmap {
    buf table;
    size_t n_units;
    span replacements; /* within `table`, so a NUL follows them */
};

static uint32_t u32_at(const charsmap *map, size_t index)
{
    const uint8_t *b = (const uint8_t *)map->table.at + index * UNIT_BYTES;
    return b[0] | (uint32_t)b[1] << 8 | (uint32_t)b[2] << 16 | (uint32_t)b[3] << 24;
}

static uint32_t unit_at(const charsmap *map, size_t node)
{
    return u32_at(map, 1 + node);
}

static size_t base_of(const charsmap *map, size_t node)
{
    uint32_t unit = unit_at(map, node);
    return node ^ ((size_t)(unit >> 10) << (unit & UNIT_SHIFTS ? 8 : 0));
}

static size_t value_of(const charsmap *map, size_t node)
{
    return unit_at(map, base_of(map, node)) & ~UNIT_IS_VALUE;
}

static status check_key_end(const charsmap *map, size_t node, diag *err)
{
    size_t at = base_of(map, node) < map->n_units ? value_of(map, node) : SIZE_MAX;
    if (at > map->replacements.n || (map->replacements.at[at] & 0xc0) == 0x80)
        return diag_set(err, ERR_BAD_MODEL, "a key of precompiled_charsmap leads to no text");
    if (strnlen(map->replacements.at + at, CHARSMAP_MAX_REPLACEMENT + 1) > CHARSMAP_MAX_REPLACEMENT)
        return diag_set(err, ERR_BAD_MODEL, "a replacement has more than %d bytes",
                        CHARSMAP_MAX_REPLACEMENT);
    return OK;
}

status charsmap_new(span base64, charsmap **out, diag *err)
{
    charsmap *map = *out = mem_new(1, sizeof *map);
    if (!base64_decode(&map->table, base64))
        return diag_set(err, ERR_BAD_MODEL, "precompiled_charsmap is not base64");
    map->n_units = map->table.n >= UNIT_BYTES ? u32_at(map, 0) / UNIT_BYTES : 0;
    if (!map->n_units || map->n_units >= map->table.n / UNIT_BYTES)
        return diag_set(err, ERR_BAD_MODEL, "precompiled_charsmap has no whole trie");
    span texts = span_between(buf_span(&map->table), (1 + map->n_units) * UNIT_BYTES, map->table.n);
    if (utf8_valid_prefix(texts.at, texts.n) < texts.n)
        return diag_set(err, ERR_BAD_MODEL, "precompiled_charsmap has text that is not UTF-8");
    map->replacements = texts;
    for (size_t node = 0; node < map->n_units; node++)
        if ((unit_at(map, node) & (UNIT_IS_VALUE | UNIT_ENDS_KEY)) == UNIT_ENDS_KEY)
            TRY(check_key_end(map, node, err));
    return OK;
}

void charsmap_free(charsmap *map)
{
    if (map)
        buf_free(&map->table);
    free(map);
}

/* Puts the replacement for the shortest key that these bytes begin with in the place of them all.
 * SentencePiece takes the longest, and keeps the rest; the library does this. */
static bool replace(const charsmap *map, size_t start, size_t end, rewriting *out)
{
    size_t node = 0;
    for (size_t at = start; at < end; at++) {
        uint8_t byte = (uint8_t)out->from.text.at[at];
        node = base_of(map, node) ^ byte;
        if (!byte || node >= map->n_units ||
            (unit_at(map, node) & (UNIT_IS_VALUE | UNIT_LABEL)) != byte)
            return false;
        if (unit_at(map, node) & UNIT_ENDS_KEY) {
            rewriting_add(out, span_of(map->replacements.at + value_of(map, node)),
                          piece_source(out->from, start, end));
            return true;
        }
    }
    return false;
}

bool charsmap_normalize(const charsmap *map, size_t most, rewriting *out)
{
    span text = out->from.text;
    size_t cluster_end = 0;
    for (size_t at = 0; at < text.n && out->text.n <= most;) {
        size_t start = at;
        character_next(text, &at);
        if (start == cluster_end) {
            cluster_end = grapheme_end(text, start);
            if (at < cluster_end && cluster_end - start <= LONGEST_CLUSTER &&
                replace(map, start, cluster_end, out)) {
                at = cluster_end;
                continue;
            }
        }
        if (!replace(map, start, at, out))
            rewriting_keep(out, start, at);
    }
    return out->text.n <= most;
}
