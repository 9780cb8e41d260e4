/* Only utf8proc's codec is used. Its tables would make a job depend on its version of Unicode. */
#include "base/unicode/characters.h"

#include <utf8proc.h>

size_t character_read(span text, int32_t *c)
{
    utf8proc_ssize_t n = utf8proc_iterate((const uint8_t *)text.at, (utf8proc_ssize_t)text.n, c);
    return n > 0 ? (size_t)n : 0;
}

span character_spell(int32_t c, char *bytes)
{
    return (span){bytes, (size_t)utf8proc_encode_char(c, (uint8_t *)bytes)};
}
