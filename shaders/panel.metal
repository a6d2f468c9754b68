// Factors one panel of each matrix: `rows` x `columns` of `source`, into `target` and `tau` as
// geqrf leaves them. One threadgroup is one team (tile.h) and owns one panel. `FromRows`
// says that the source is row-major, and `Scales` is the Scaling.
//
// If `Leaves`, it is one level of a TSQR tree: each leaf (place.h) is a panel of its own, and puts
// its triangle on the `stack`; the head goes there whole. `target` may then be nowhere.
#include "householder.h"
#include "place.h"

template <typename Tile, bool Leaves, bool FromRows, int Scales, typename T>
INLINE void panel(CONSTANT Params& p, Context<T> c) {
  constexpr int kSlots = Tile::kColumnSlots, kPivots = smaller(Tile::kRows, Tile::kColumns);
  const Leaf leaf = leaf_at(p, c.group);
  const int height = smaller(leaf.rows, p.columns), pivots = leaf.is_head ? 0 : height;
  const int stack_top = leaf.index * p.columns;

  Tile tile;
  join_team(tile, c.index, c.scratch);
  load<kSlots>(tile, window<FromRows>(readable(c, p.source, leaf.matrix), p.source, leaf.top, 0,
                                      leaf.rows, p.columns));
  if constexpr (Scales == kScale) {
    Real<T> undo[kSlots];
    scale_columns<kSlots>(tile, undo);
    store_scales(tile, writable(c, p.scales, leaf.matrix) + stack_top, p.columns, undo);
  }
  Kept<T> kept[kSlots] = {};
  factor<0, Tile::kColumnThreads, kPivots, kSlots, false>(tile, pivots, kept);

  if constexpr (Leaves) {
    constexpr int kTopSlots = divide_up(kPivots, Tile::kRowThreads);
    const View<false, DEVICE T*> stacked =
        window<false>(writable(c, p.stack, leaf.matrix), p.stack, stack_top, 0, height, p.columns);
    if (leaf.is_head) {
      store<kTopSlots, kSlots, false>(tile, stacked);
      return;
    }
    store<kTopSlots, kSlots, true>(tile, stacked);
    if (p.target.slot == kNowhere) return;
  }
  store<Tile::kRowSlots, kSlots, false>(
      tile, window<false>(writable(c, p.target, leaf.matrix), p.target, leaf.top, 0, leaf.rows,
                          p.columns));
  store_taus(tile, writable(c, p.tau, leaf.matrix) + stack_top, pivots, kept);
}
