// `target` = A B, or `target` -= A B if `subtract`: `rows` x `columns`, a sum of `count` terms.
// A is `reflectors`, conjugated if `adjoint`; B is `source`. With `leaves` above one, each run of
// `leaf_size` terms has a target of its own, after the one before, for sum.metal to add up.
//
// A threadgroup owns one tile of one target.
#include "place.h"
#include "slabs.h"

template <typename T, int Down, int Across, int I, int J, int Depth, bool ADeep, bool BDeep,
          bool Units>
INLINE void product(CONSTANT Params& p, Context<T> c) {
  using Tile = Sums<T, Down, Across, I, J, Depth, Units>;
  const int down = divide_up(p.rows, Tile::kRows), across = divide_up(p.columns, Tile::kColumns);
  const long tiles = long(down) * across, matrix = c.group / (tiles * p.leaves);
  const long leaf = c.group / tiles - matrix * p.leaves, tile = c.group % tiles;
  const int top = static_cast<int>(tile % down) * Tile::kRows;
  const int left = static_cast<int>(tile / down) * Tile::kColumns;
  const int first = static_cast<int>(leaf) * p.leaf_size;

  const long a_pitch = ADeep ? p.reflectors.row_stride : p.reflectors.column_stride;
  const long b_pitch = BDeep ? p.source.column_stride : p.source.row_stride;
  const long a_step = ADeep ? 1 : a_pitch, b_step = BDeep ? 1 : b_pitch;
  const Operand<T> a = {
      readable(c, p.reflectors, matrix) + (top * p.reflectors.row_stride + first * a_step), a_pitch,
      p.rows - top};
  const Operand<T> b = {
      readable(c, p.source, matrix) + (left * p.source.column_stride + first * b_step), b_pitch,
      p.columns - left};
  const long offset =
      leaf * p.rows * p.columns + top * p.target.row_stride + left * p.target.column_stride;
  const Entries<DEVICE T*, long> target = {writable(c, p.target, matrix) + offset,
                                           p.target.row_stride, p.target.column_stride,
                                           p.rows - top, p.columns - left};
  const Real<T> sign = p.subtract ? -1 : 1;

  Tile sums = {};
  auto terms = terms_of<Tile, ADeep, BDeep>(c.index, a, b, smaller(p.leaf_size, p.count - first));
  if (p.subtract) transfer<false>(sums, c.index, target, sign);
  add_terms(sums, terms, c, Conjugated{p.adjoint != 0}, Conjugated{false});
  transfer<true>(sums, c.index, target, sign);
}
