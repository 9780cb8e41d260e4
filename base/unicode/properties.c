#include "base/unicode/properties.h"

#include <assert.h>

#include "base/unicode/tables/properties.inc"

/* A leaf has a record for each of 16 characters, and a branch has 32 leaves. Equal ones are kept
 * once. */
enum { LEAF = 16, BRANCH = 32 };

const unicode_versions unicode_table_versions = {VERSION_OF_CATEGORIES, VERSION_OF_NORMALIZATION,
                                                 VERSION_OF_TOKENIZERS};

unicode_properties unicode_properties_of(int32_t c)
{
    size_t at = (size_t)c;
    assert(at <= UNICODE_LAST);
    size_t branch = trunk[at / LEAF / BRANCH];
    size_t leaf = branches[branch * BRANCH + at / LEAF % BRANCH];
    return records[leaves[leaf * LEAF + at % LEAF]];
}

bool unicode_is_white_space(int32_t c)
{
    return ('\t' <= c && c <= '\r') || c == 0x85 || unicode_is_among(c, CATEGORY_ZS, CATEGORY_ZP);
}

uint32_t unicode_categories_named(span name)
{
    static const char names[] = "LuLlLtLmLoMnMcMeNdNlNoPcPdPsPePiPfPoSmScSkSoZsZlZpCcCfCsCoCn";
    uint32_t found = 0;
    for (size_t category = 0; name.n && category <= CATEGORY_CN; category++)
        found |= (uint32_t)span_starts_with((span){names + 2 * category, 2}, name) << category;
    return found;
}
