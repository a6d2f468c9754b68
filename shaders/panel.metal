// Factors one panel of each matrix: `rows` x `columns` of `source`, into `target` and `tau` as
// geqrf leaves them. One threadgroup is one team (tile.h) and owns one panel.
#include "householder.h"
#include "place.h"

template <typename Tile, int StageLength, typename T>
INLINE void panel(CONSTANT Params& p, Context<T> c) {
  constexpr int kSlots = Tile::kColumnSlots, kPivots = smaller(Tile::kRows, Tile::kColumns);
  const long matrix = c.group;
  const int pivots = smaller(p.rows, p.columns);

  Tile tile;
  join_team(tile, c.index, c.scratch);
  load<kSlots>(tile, window(readable(c, p.source, matrix), p.source, 0, 0, p.rows, p.columns));
  if (p.scaling == kScale) {
    Real<T> undo[kSlots];
    scale_columns<kSlots>(tile, undo);
    UNROLL for (int s = 0; s < kSlots; ++s) {
      store_for_column(tile, s, writable(c, p.scales, matrix), p.columns, scalar<T>(undo[s]));
    }
  }
  Reflector<T> kept[kSlots] = {};
  factor<0, StageLength, kPivots, kSlots, false>(tile, pivots, kept);
  store<Tile::kRowSlots, kSlots, false>(
      tile, window(writable(c, p.target, matrix), p.target, 0, 0, p.rows, p.columns));
  UNROLL for (int s = 0; s < kSlots; ++s) {
    store_for_column(tile, s, writable(c, p.tau, matrix), pivots, kept[s].tau);
  }
}
