// Writes R, `rows` x `columns`, from the scaled factorization in `source`: undoes the scaling, and
// takes the signs out of the diagonal if `positive`. What lies below the diagonal becomes zero, or
// stays in mode raw, where `target` is `source`. One threadgroup owns one tile of R.
#include "place.h"

template <typename Tile, typename T>
INLINE void triangle(CONSTANT Params& p, Context<T> c) {
  const int across = divide_up(p.columns, Tile::kColumns);
  const long tiles = long(across) * divide_up(p.rows, Tile::kRows);
  const long matrix = c.group / tiles, index = c.group - matrix * tiles;
  const int top = static_cast<int>(index / across) * Tile::kRows;
  const int left = static_cast<int>(index % across) * Tile::kColumns;
  const int rows = p.rows - top, columns = p.columns - left;
  const bool below = top >= left + Tile::kColumns;
  if (below && p.mode == kRaw) return;

  const DEVICE T* source = readable(c, p.source, matrix);
  Tile tile;
  join_team(tile, c.index, c.scratch);
  load<Tile::kColumnSlots>(tile, window(source, p.source, top, left, below ? 0 : rows, columns));
  UNROLL for (int s = 0; s < Tile::kColumnSlots; ++s) {
    const int column = smaller(left + column_of(tile, s), p.columns - 1);
    const T undo = readable(c, p.scales, matrix)[column];
    UNROLL for (int i = 0; i < Tile::kRowSlots; ++i) {
      const int row = top + row_of(tile, i);
      if (row <= column && row < p.rows) {
        const T diagonal = p.positive ? source[row * (p.source.row_stride + p.source.column_stride)]
                                      : scalar<T>(1);
        tile.at[i][s] =
            tile.at[i][s] * (real_part(diagonal) < 0 ? -real_part(undo) : real_part(undo));
      } else if (p.mode != kRaw) {
        tile.at[i][s] = scalar<T>(0);
      }
    }
  }
  store<Tile::kRowSlots, Tile::kColumnSlots, false>(
      tile, window(writable(c, p.target, matrix), p.target, top, left, rows, columns));
}
