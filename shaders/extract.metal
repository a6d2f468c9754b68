// Writes `rows` x `columns` of `target` as a Portion (params.h) of `source`, which has `count`
// reflectors, in either layout. One threadgroup owns one tile. With kScale, each row of tiles
// scales for itself and writes its own row of `scales`, which rescale.metal then evens out.
#include "place.h"
#include "scaling.h"

template <typename Tile, typename T>
INLINE void extract(CONSTANT Params& p, Context<T> c) {
  constexpr int kSlots = Tile::kColumnSlots;
  const int across = divide_up(p.columns, Tile::kColumns);
  const long tiles = long(across) * divide_up(p.rows, Tile::kRows);
  const long matrix = c.group / tiles, index = c.group - matrix * tiles;
  const int band = static_cast<int>(index / across), top = band * Tile::kRows;
  const int left = static_cast<int>(index - long(band) * across) * Tile::kColumns;
  const int rows = p.rows - top, columns = p.columns - left;
  const bool below = top >= left + Tile::kColumns;
  if (below && p.portion == kFactored) return;

  const DEVICE T* source = readable(c, p.source, matrix);
  const bool blank = p.portion == kIdentity || (below && p.portion == kUpper);
  Tile tile;
  join_team(tile, c.index, c.scratch);
  if (p.source.column_stride == 1) {
    load<kSlots>(tile, window<true>(source, p.source, top, left, blank ? 0 : rows, columns));
  } else {
    load<kSlots>(tile, window<false>(source, p.source, top, left, blank ? 0 : rows, columns));
  }
  if (p.scaling == kScale) {
    Real<T> undo[kSlots];
    scale_columns<kSlots>(tile, undo);
    store_scales(tile, writable(c, p.scales, matrix) + (long(band) * p.columns + left), columns,
                 undo);
  }

  if (p.portion != kWhole && !below) {
    const bool is_r = p.portion == kUpper || p.portion == kFactored;
    Real<T> signs[Tile::kRowSlots];
    UNROLL for (int i = 0; i < Tile::kRowSlots; ++i) {
      signs[i] = diagonal_sign(p, source, p.source, top + row_of(tile, i));
    }
    UNROLL for (int s = 0; s < kSlots; ++s) {
      const int column = left + column_of(tile, s);
      T undo = scalar<T>(0);
      if (is_r && column < p.columns) undo = readable(c, p.scales, matrix)[column];
      UNROLL for (int i = 0; i < Tile::kRowSlots; ++i) {
        const int row = top + row_of(tile, i);
        if (row <= column) {
          tile.at[i][s] = is_r ? tile.at[i][s] * (signs[i] * real_part(undo))
                               : scalar<T>(row == column ? signs[i] : 0);
        } else if (p.portion == kUpper) {
          tile.at[i][s] = scalar<T>(0);
        }
      }
    }
  }
  DEVICE T* target = writable(c, p.target, matrix);
  if (p.target.column_stride == 1) {
    store<Tile::kRowSlots, kSlots, false>(tile,
                                          window<true>(target, p.target, top, left, rows, columns));
  } else {
    store<Tile::kRowSlots, kSlots, false>(
        tile, window<false>(target, p.target, top, left, rows, columns));
  }
}
