// ormqr on small matrices of one exact shape: Q C, or Q^H C if `Adjoint`, for `Count` reflectors of
// `Rows` entries and `Columns` columns. With a rounding `Level` it is lstsq's pseudo-inverse
// instead: R^-1 Q^H C, or Q R^-H C if `Adjoint`.
//
// A team is one column of lanes (tile.h), owns one matrix, and takes C a column at a time. The
// reflectors come in, and the result goes out, through `Staging` scalars of scratch a team
// (staging.h, whose barriers are the only ones needed).
#include "context.h"
#include "staging.h"
#include "tile_io.h"
#include "triangle.h"
#include "vectors.h"

// Lane j % Lanes has tau j.
template <int Rows, int Count, bool Adjoint, typename Tile, typename Taus, typename T>
INLINE void times_q(THREAD Tile& x, const SHARED T* h, const THREAD Taus& taus) {
  constexpr int kLanes = Tile::kThreads;
  UNROLL for (int turn = 0; turn < Taus::kRowSlots; ++turn) {
    const int slot = Adjoint ? turn : Taus::kRowSlots - 1 - turn;
    const int lanes = smaller(kLanes, Count - slot * kLanes);
    ROLLED for (int step = 0; step < lanes; ++step) {
      const int lane = Adjoint ? step : lanes - 1 - step, j = slot * kLanes + lane;
      const T tau = from_neighbour<kLanes>(x.index, lane, taus.at[slot][0]);
      apply_reflector(x, j, h + j * Rows, Rows, Adjoint ? conjugate(tau) : tau);
    }
  }
}

template <int Rows, bool Adjoint, typename Tile, typename R, typename T>
INLINE void times_pseudo_inverse(THREAD Tile& x, const SHARED T* h,
                                 const THREAD typename R::Vector& taus, const THREAD R& r) {
  // Less this, the exponents bring R's columns near 1, and so C near the size of the result.
  constexpr int kColumn = Format<sizeof(Real<T>)>::kColumn;
  UNROLL for (int i = 0; Adjoint && i < R::kSlots; ++i) {
    x.at[i][0] = shifted(x.at[i][0], -r.exponent[i] - kColumn);
  }
  Real<T> undo[1];
  scale_columns<1>(x, undo);
  if (Adjoint) substitute_forward(r, x);
  times_q<Rows, R::kSize, !Adjoint>(x, h, taus);
  if (!Adjoint) substitute_back(r, x);
  UNROLL for (int i = 0; i < (Adjoint ? Tile::kRowSlots : R::kSlots); ++i) {
    x.at[i][0] = shifted(x.at[i][0], exponent_of(undo[0]) + (Adjoint ? kColumn : -r.exponent[i]));
  }
}

template <typename Tile, int Threads, int Staging, int Rows, int Count, int Columns, bool Adjoint,
          int Level, typename T>
INLINE void small_apply(CONSTANT Params& p, Context<T> c) {
  constexpr int kLanes = Tile::kThreads, kNeighbours = 32 / kLanes;
  constexpr int kRowsIn = Level > 0 && Adjoint ? Count : Rows;
  constexpr int kRowsOut = Level > 0 && !Adjoint ? Count : Rows;
  using In = Run<T, kLanes, Rows * Count>;
  using Out = Run<T, kLanes, kRowsOut * Columns>;
  using R = Triangle<T, kLanes, Count>;

  // A team past the batch's end works on zeros.
  const Assignment<T> job = assignment_of<kLanes, Threads, Staging>(p, c);
  const long matrix = job.position < job.count ? job.first + job.position : 0;
  SHARED T* out = job.stage + divide_up(kNeighbours * In::kPitch, In::kPack) * In::kPack;
  SHARED T* h = job.stage + job.position * In::kPitch;

  Tile x;
  typename R::Vector taus, spare;
  join_team(x, c.index, c.scratch);
  join_team(taus, c.index, c.scratch);
  join_team(spare, c.index, c.scratch);
  View<true, const DEVICE T*> source = {c.input2 + matrix * kRowsIn * Columns, Columns, kRowsIn, 1};
  View<true, SHARED T*> target = {out + job.position * Out::kPitch, Columns, kRowsOut, 1};
  load<1>(taus, dense<true>(c.input1 + matrix * Count, Count, 1));
  load<1>(x, source);
  stage_in<In>(job.stage, c.input0 + job.first * Rows * Count, job.count, c.index & 31);

  R r;
  if constexpr (Level > 0) {
    take_triangle(r, spare, h, Rows);
    const bool full = has_full_rank<Level>(r, spare);
    UNROLL for (int i = 0; i < R::kSlots; ++i) {
      if (!full) r.inverse[i] = not_a_number<Real<T>>();
    }
  }
  ROLLED for (int column = 1; column <= Columns; ++column) {
    if constexpr (Level > 0) {
      times_pseudo_inverse<Rows, Adjoint>(x, h, taus, r);
    } else {
      Real<T> undo[1];
      scale_columns<1>(x, undo);
      times_q<Rows, Count, Adjoint>(x, h, taus);
      unscale_columns(x, undo);
    }
    store<divide_up(kRowsOut, kLanes), 1, false>(x, target);
    ++source.origin;
    ++target.origin;
    if (column < Columns) load<1>(x, source);
    gpu::simd_barrier();  // or else the compiler keeps all the reflectors in registers
  }
  stage_out<Out>(out, c.output0 + job.first * kRowsOut * Columns, job.count, c.index & 31);
}
