// ormqr on few columns: applies the product of `count` reflectors, or its adjoint, to `rows` x
// `columns`. A team within a SIMD-group (tile.h) owns one matrix. With so little use for each
// reflector, threads read it straight from device memory, and there are no barriers.
#include "place.h"
#include "reflect.h"
#include "scaling.h"

template <typename Tile, int Threads, typename T>
INLINE void narrow(CONSTANT Params& p, Context<T> c) {
  constexpr int kSlots = Tile::kColumnSlots;
  const Turn turn = turn_of<Tile, Threads>(p, c);
  const long size = long(p.rows) * p.columns;
  Tile tile;
  join_team(tile, c.index, c.scratch);
  load<kSlots>(tile, dense<true>(c.input2 + turn.matrix * size, p.rows, p.columns));
  Real<T> undo[kSlots];
  scale_columns<kSlots>(tile, undo);

  ROLLED for (int step = 0; step < p.count; ++step) {
    const int j = p.adjoint ? step : p.count - 1 - step;
    const DEVICE T* vector = c.input0 + (turn.matrix * p.count + j) * p.rows;
    const T tau = c.input1[turn.matrix * p.count + j];
    T v[Tile::kRowSlots], w[kSlots];
    UNROLL for (int i = 0; i < Tile::kRowSlots; ++i) {
      const int row = row_of(tile, i);
      v[i] = scalar<T>(row == j ? 1 : 0);
      if (j < row && row < p.rows) v[i] = vector[row];
    }
    project<0, 0, kSlots>(tile, v, p.adjoint ? conjugate(tau) : tau, w);
    subtract<0, 0, kSlots>(tile, v, w);
  }

  unscale_columns(tile, undo);
  if (turn.writes) {
    store<Tile::kRowSlots, kSlots, false>(
        tile, dense<true>(c.output0 + turn.matrix * size, p.rows, p.columns));
  }
}
