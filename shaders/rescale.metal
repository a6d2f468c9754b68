// Gives each column of `target`, column-major `rows` x `columns`, one scale, where each of its
// `leaves` runs of `leaf_size` rows had its own. `source` holds those, a row for each run; `scales`
// gets the largest. One threadgroup is one team, a column wide, and owns `count` rows of a column.
#include "place.h"
#include "scaling.h"

template <typename Tile, typename T>
INLINE void rescale(CONSTANT Params& p, Context<T> c) {
  using R = Real<T>;
  const int parts = divide_up(p.rows, p.count);
  const long position = c.group / parts, matrix = position / p.columns;
  const long column = position - matrix * p.columns;
  const int first = static_cast<int>(c.group - position * parts) * p.count;
  const int end = first + smaller(p.count, p.rows - first);
  const DEVICE T* undo = readable(c, p.source, matrix) + column;
  Tile tile;
  join_team(tile, c.index, c.scratch);

  T largest[1] = {scalar<T>(0)};
  for (long leaf = c.index; leaf < p.leaves; leaf += Tile::kThreads) {
    const T own = undo[leaf * p.columns];
    largest[0] = combine<kMaximum>(largest[0], own);
  }
  reduce_over_rows<kMaximum, 0, 1>(tile, largest);
  if (first == 0 && c.index == 0) writable(c, p.scales, matrix)[column] = largest[0];

  DEVICE T* entries = writable(c, p.target, matrix) + column * p.target.column_stride;
  for (int top = first; top < end; top += Tile::kRows) {
    int shifts[Tile::kRowSlots];
    UNROLL for (int i = 0; i < Tile::kRowSlots; ++i) {
      const int row = top + row_of(tile, i);
      shifts[i] = 0;
      if (row < p.rows) {
        const T own = undo[long(row / p.leaf_size) * p.columns];
        shifts[i] = exponent_of(real_part(own)) - exponent_of(real_part(largest[0]));
        tile.at[i][0] = entries[row];
      }
    }
    UNROLL for (int i = 0; i < Tile::kRowSlots; ++i) {
      // In two steps, since one factor might underflow where the product does not.
      if (shifts[i] != 0) {
        entries[top + row_of(tile, i)] = tile.at[i][0] * power_of_two<R>(shifts[i] / 2) *
                                         power_of_two<R>(shifts[i] - shifts[i] / 2);
      }
    }
  }
}
