#include "engine/blocks/share.h"

/* With this many tiles each, one more is little. */
enum { ENOUGH_TILES = 16 };

row_range share_of_items(model_share s, int32_t n)
{
    int32_t first = s.index * n / s.count;
    return (row_range){first, (s.index + 1) * n / s.count - first};
}

row_range share_of_columns(model_share s, int32_t width)
{
    int32_t each = width / s.count;
    int32_t unit = each >= ENOUGH_TILES * CODED_SIDE ? CODED_SIDE
                   : each >= BAND_ROWS               ? BAND_ROWS
                                                     : 1;
    row_range own = range_times(share_of_items(s, CEIL_DIV(width, unit)), unit);
    return (row_range){own.first, MIN(own.n, width - own.first)};
}

head_share share_of_heads(model_share s, int32_t heads, int32_t groups)
{
    int32_t each = heads / groups;
    if (groups >= s.count) {
        row_range own = share_of_items(s, groups);
        return (head_share){range_times(own, each), own};
    }
    for (int32_t group = 0;; group++) {
        row_range holders = share_of_items((model_share){group, groups}, s.count);
        if (s.index >= holders.first + holders.n)
            continue;
        row_range own = share_of_items((model_share){s.index - holders.first, holders.n}, each);
        return (head_share){{group * each + own.first, own.n}, {group, 1}};
    }
}
