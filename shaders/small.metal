// The whole QR of small matrices of one exact shape. A lane holds whole columns, so nothing is
// summed across lanes; a team is one row of lanes (tile.h), and owns one matrix.
//
// Each update also moves the rows up by one, at no cost, so the pivot is always in slot 0: the
// finished row of R goes straight to memory, and zeros come in from below. Forming Q moves them
// down again. As in householder.h, a stage is a loop over pivots compiled for the live slots.
//
// Each pivot column passes through the team's `Stash` packs of scratch, where it stays until Q is
// formed; the SIMD-group barriers around that free and deliver it. `Staging` scalars a team serve
// staging.h, or are 0 where rows are long enough to be accessed directly.
#include "context.h"
#include "reflect.h"
#include "reflector.h"
#include "staging.h"
#include "tile_io.h"

template <typename T, int Rows, int Columns, int StageLength, int Form, bool Positive>
struct Small {
  static CONSTEXPR int kRows = Rows, kColumns = Columns, kLength = StageLength;
  static CONSTEXPR int kPivots = smaller(Rows, Columns);
  static CONSTEXPR int kInner = Form == kComplete ? Rows : kPivots;  // Q's columns and R's rows
  static CONSTEXPR bool kFormsQ = Form == kReduced || Form == kComplete, kIsRaw = Form == kRaw;
  static CONSTEXPR bool kPositive = Positive;
  static CONSTEXPR int kWidth = 16 / sizeof(T);
};

// Takes pivots from `First` on, and writes R, or all of geqrf's result, to `out`.
template <typename S, int First, typename Tile, typename T, typename Pointer>
INLINE void factor(THREAD Tile& tile, SHARED Pack<T>* stash, Pointer out, bool writes,
                   const THREAD Real<T> (&undo)[Tile::kColumnSlots],
                   THREAD Reflector<T> (&kept)[Tile::kColumnSlots]) {
  using R = Real<T>;
  constexpr int kHeight = S::kRows - First, kEnd = smaller(First + S::kLength, S::kPivots);
  constexpr int kLeft = First / Tile::kColumnThreads;
  constexpr int kSlots = divide_up(S::kColumns, Tile::kColumnThreads);
  const int column = column_of(tile, kLeft);
  ROLLED for (int j = First; j < kEnd; ++j) {
    T v[Tile::kRowSlots], w[Tile::kColumnSlots];
    R squares, unrescue = 1;
    bool has_tail = true, rescued = false;
    ROLLED for (;;) {
      UNROLL for (int i = 0; i < kHeight; ++i) v[i] = tile.at[i][kLeft];
      if (!S::kFormsQ || rescued) gpu::simd_barrier();
      if (column == j) post<0, kHeight, 1>(stash, v);
      gpu::simd_barrier();
      if (Tile::kColumnThreads > 1) collect<0, kHeight, 1>(stash, v);
      dot_products<1, kHeight, 0, kLeft, kSlots>(tile, v, w);
      squares = from_column(tile, j, real_part(w[kLeft]));
      const bool tiny = !rescued && is_tiny(squares);
      if (!gpu::any(tiny)) break;

      R largest = 0;
      UNROLL for (int i = 1; i < kHeight; ++i) largest = gpu::fmax(largest, magnitude(v[i]));
      has_tail = !tiny || largest != 0;
      const int exponent = rescue_exponent(tiny, v[0]);
      if (!gpu::any(exponent != 0)) break;
      const R rescue = power_of_two<R>(column == j ? exponent : 0);
      UNROLL for (int i = 0; i < kHeight; ++i) tile.at[i][kLeft] = tile.at[i][kLeft] * rescue;
      unrescue = power_of_two<R>(-exponent);
      rescued = true;
    }
    const Reflector<T> h = reflector_for(v[0], squares, has_tail);
    if (column == j) kept[kLeft] = h;

    UNROLL for (int c = 0; c < kSlots; ++c) {
      T entry = scalar<T>(0);
      if (c >= kLeft) {
        w[c] = multiply_add(conjugate(h.head), tile.at[0][c], w[c]) * conjugate(h.gain);
        entry = multiply_add(h.head, -w[c], tile.at[0][c]);
        if (c == kLeft && column <= j) entry = scalar<T>(column == j ? h.beta * unrescue : 0);
        entry = entry * (S::kPositive ? undo[c] * sign_of(h) : undo[c]);
      }
      const int own = column_of(tile, c);
      if (writes && own < S::kColumns && (!S::kIsRaw || own >= j)) {
        out[S::kIsRaw ? own * S::kRows + j : j * S::kColumns + own] = entry;
      }
    }
    UNROLL for (int i = 1; i <= kHeight; ++i) {
      UNROLL for (int c = kLeft; c < kSlots; ++c) {
        tile.at[i - 1][c] = i < kHeight ? multiply_add(v[i], -w[c], tile.at[i][c]) : scalar<T>(0);
      }
    }
    if constexpr (S::kIsRaw) {
      const T normalizer = normalizer_of(h);
      for (int i = 1 + tile.column_thread; writes && j + i < S::kRows; i += Tile::kColumnThreads) {
        const T entry = reinterpret_cast<const SHARED T*>(stash)[i];
        out[j * S::kRows + j + i] = entry * normalizer;
      }
    }
    if (S::kFormsQ) stash += divide_up(kHeight, S::kWidth);
  }
  if constexpr (kEnd < S::kPivots) factor<S, kEnd>(tile, stash, out, writes, undo, kept);
}

// Applies the reflectors from the last back to `First`, whose vector is at `stash`.
template <typename S, int First, typename Tile, typename T>
INLINE void form_q(THREAD Tile& tile, const SHARED Pack<T>* stash,
                   const THREAD Reflector<T> (&kept)[Tile::kColumnSlots]) {
  constexpr int kHeight = S::kRows - First, kEnd = smaller(First + S::kLength, S::kPivots);
  constexpr int kLeft = First / Tile::kColumnThreads, kPacks = divide_up(kHeight, S::kWidth);
  constexpr int kSlots = divide_up(S::kInner, Tile::kColumnThreads);
  if constexpr (kEnd < S::kPivots) form_q<S, kEnd>(tile, stash + (kEnd - First) * kPacks, kept);
  const Reflector<T> own = kept[kLeft];
  const T sign = scalar<T>(S::kPositive ? sign_of(own) : 1);
  ROLLED for (int j = kEnd - 1; j >= First; --j) {
    T v[Tile::kRowSlots], w[Tile::kColumnSlots];
    collect<0, kHeight, 1>(stash + (j - First) * kPacks, v);
    const T head = from_column(tile, j, own.head), gain = from_column(tile, j, own.gain);
    dot_products<0, kHeight - 1, 1, kLeft, kSlots>(tile, v, w);
    // Row j comes in at the top as the identity's.
    const T top = column_of(tile, kLeft) == j ? sign : scalar<T>(0);
    w[kLeft] = multiply_add(conjugate(head), top, w[kLeft]);
    UNROLL for (int c = kLeft; c < kSlots; ++c) w[c] = w[c] * gain;
    UNROLL for (int i = kHeight - 1; i > 0; --i) {
      UNROLL for (int c = kLeft; c < kSlots; ++c) {
        tile.at[i][c] = multiply_add(v[i], -w[c], tile.at[i - 1][c]);
      }
    }
    UNROLL for (int c = kLeft; c < kSlots; ++c) {
      tile.at[0][c] = multiply_add(head, -w[c], c == kLeft ? top : scalar<T>(0));
    }
  }
}

// Which matrices a thread works on.
template <typename T>
struct Assignment {
  long first;    // of its SIMD-group
  int count;     // how many of the SIMD-group's are in the batch
  int position;  // of its team's among them
  SHARED T* stage;
};

// Where a team reads or writes its matrix of `batch`. A team past the batch's end gets matrix 0.
template <typename R, bool Staged, typename T, typename Pointer>
INLINE auto own_matrix(Assignment<T> job, Pointer batch) {
  if constexpr (Staged) {
    return job.stage + job.position * R::kPitch;
  } else {
    return batch +
           (job.position < job.count ? job.first + job.position : 0) * R::kPieces * R::kWidth;
  }
}

template <typename Tile, int Threads, int Staging, int Stash, int Rows, int Columns,
          int StageLength, int Form, bool Positive, typename T>
INLINE void small(CONSTANT Params& p, Context<T> c) {
  using S = Small<T, Rows, Columns, StageLength, Form, Positive>;
  constexpr int kLanes = Tile::kThreads, kTeams = Threads / kLanes, kNeighbours = 32 / kLanes;
  constexpr int kSlots = divide_up(Columns, kLanes), kInnerSlots = divide_up(S::kInner, kLanes);
  constexpr int kASize = Rows * Columns, kQSize = Rows * S::kInner;
  constexpr int kRSize = S::kIsRaw ? kASize : S::kInner * Columns;
  constexpr bool kStaged = Staging > 0;
  using ARun = Run<T, kLanes, kASize>;
  using RRun = Run<T, kLanes, kRSize>;
  using QRun = Run<T, kLanes, kQSize>;

  const int team = unsigned(c.index) / kLanes, lane = c.index & 31;
  Assignment<T> job;
  job.position = team & (kNeighbours - 1);
  job.first = c.group * kTeams + (team - job.position);
  job.count =
      p.batch - job.first < kNeighbours ? static_cast<int>(p.batch - job.first) : kNeighbours;
  job.stage = c.scratch + (team - job.position) * Staging;
  const bool writes = kStaged || job.position < job.count;
  SHARED Pack<T>* stash =
      reinterpret_cast<SHARED Pack<T>*>(c.scratch + kTeams * Staging) + team * Stash;

  Tile tile;
  join_team(tile, c.index, c.scratch);
  if (kStaged) stage_in<ARun>(job.stage, c.input0 + job.first * kASize, job.count, lane);
  load<kSlots>(tile, row_major(own_matrix<ARun, kStaged>(job, c.input0), Rows, Columns));
  Real<T> undo[Tile::kColumnSlots];
  scale_columns<kSlots>(tile, undo);

  DEVICE T* results = S::kIsRaw ? c.output0 : c.output1;
  const auto r = own_matrix<RRun, kStaged>(job, results);
  Reflector<T> kept[Tile::kColumnSlots] = {};
  gpu::simd_barrier();  // A has left the stage
  factor<S, 0>(tile, stash, r, writes, undo, kept);
  if constexpr (S::kIsRaw) {
    UNROLL for (int s = 0; s < kSlots; ++s) {
      if (job.position < job.count && column_of(tile, s) < S::kPivots) {
        c.output1[(job.first + job.position) * S::kPivots + column_of(tile, s)] = tau_of(kept[s]);
      }
    }
  } else {
    for (int e = S::kPivots * Columns + tile.column_thread; writes && e < kRSize; e += kLanes) {
      r[e] = scalar<T>(0);
    }
  }
  if (kStaged) stage_out<RRun>(job.stage, results + job.first * kRSize, job.count, lane);

  if constexpr (S::kFormsQ) {
    UNROLL for (int i = 0; i < Rows; ++i) {
      UNROLL for (int s = 0; s < kInnerSlots; ++s) {
        const bool on_diagonal = S::kPivots + i < S::kInner && (S::kPivots + i) / kLanes == s &&
                                 column_of(tile, s) == S::kPivots + i;
        tile.at[i][s] = scalar<T>(on_diagonal ? 1 : 0);
      }
    }
    form_q<S, 0>(tile, stash, kept);
    if (writes) {
      store<Rows, kInnerSlots, false>(
          tile, row_major(own_matrix<QRun, kStaged>(job, c.output0), Rows, S::kInner));
    }
    if (kStaged) stage_out<QRun>(job.stage, c.output0 + job.first * kQSize, job.count, lane);
  }
}
