// Applies Q = H(first) ... H(last - 1), or its adjoint, to `rows` x `columns` of `source`, or to
// the identity if there is no source. This is the trailing update, the forming of Q, and ormqr.
//
// One threadgroup is one team (tile.h) and keeps a block of whole columns in registers, while the
// reflectors stream past in chunks of `Chunk`. Each chunk is fetched while the one before it is
// applied; of the two barriers, one frees the mailboxes and one delivers them.
#include "place.h"
#include "reflector.h"

// A thread's part of a chunk on its way from device memory to the mailboxes.
template <typename Tile, int Chunk>
struct Parcel {
  using T = typename Tile::Scalar;
  static CONSTEXPR int kPacks = Chunk * Mailbox<Tile>::kPacks;  // of one row thread
  static CONSTEXPR int kShare = divide_up(kPacks, Tile::kColumnThreads);
  Pack<T> packs[kShare];
  T tau;
};

// The reflectors in the order of their use: start, start + step, and so on.
template <typename T>
struct Sequence {
  const DEVICE T* vectors;
  const DEVICE T* taus;
  long stride;  // between vectors
  int rows, start, step, count;
};

template <typename Tile, int Chunk, typename T>
INLINE void fetch(THREAD Parcel<Tile, Chunk>& parcel, int index, Sequence<T> all, int done) {
  using Box = Mailbox<Tile>;
  UNROLL for (int s = 0; s < parcel.kShare; ++s) {
    const unsigned pack = s * Tile::kColumnThreads + unsigned(index) / Tile::kRowThreads;
    const int position = done + pack / Box::kPacks, j = all.start + position * all.step;
    const int top = pack % Box::kPacks * (Box::kWidth * Tile::kRowThreads) +
                    unsigned(index) % Tile::kRowThreads;
    const int end = position < smaller(all.count, done + Chunk) ? all.rows : 0;
    const DEVICE T* vector = all.vectors + (j * all.stride + top);
    UNROLL for (int e = 0; e < Box::kWidth; ++e) {
      const int row = top + e * Tile::kRowThreads;
      parcel.packs[s].at[e] = scalar<T>(row == j ? 1 : 0);
      if (j < row && row < end) parcel.packs[s].at[e] = vector[e * Tile::kRowThreads];
    }
  }
  if (index < smaller(Chunk, all.count - done)) {
    parcel.tau = all.taus[all.start + (done + index) * all.step];
  }
}

template <typename Tile, int Chunk>
INLINE void deliver(const THREAD Tile& tile, const THREAD Parcel<Tile, Chunk>& parcel) {
  using Box = Mailbox<Tile>;
  const unsigned index = tile.index;
  UNROLL for (int s = 0; s < parcel.kShare; ++s) {
    const unsigned pack = s * Tile::kColumnThreads + index / Tile::kRowThreads;
    if (pack < parcel.kPacks) {
      mailboxes(tile)[pack / Box::kPacks]
          .v[pack % Box::kPacks * Tile::kRowThreads + index % Tile::kRowThreads] = parcel.packs[s];
    }
  }
  if (index < Chunk) {
    mailboxes(tile)[index].scalars.at[0] = parcel.tau;
    mailboxes(tile)[index].scalars.at[1] = parcel.tau;
  }
}

// Applies the first `count` mailboxes, whose vectors are zero above row `top`, with the shortest
// of the loops that skip Top, Top + Skip, ... row slots.
template <int Top, int Skip, typename Tile>
INLINE void apply_chunk(THREAD Tile& tile, int top, int count, bool adjoint) {
  using T = typename Tile::Scalar;
  if constexpr (Top + Skip < Tile::kRowSlots) {
    if (top >= (Top + Skip) * Tile::kRowThreads) {
      apply_chunk<Top + Skip, Skip>(tile, top, count, adjoint);
      return;
    }
  }
  ROLLED for (int box = 0; box < count; ++box) {
    T v[Tile::kRowSlots], w[Tile::kColumnSlots];
    const T tau = collect<Top>(tile, mailboxes(tile) + box, v).tau;
    project<Top, 0, Tile::kColumnSlots>(tile, v, adjoint ? conjugate(tau) : tau, w);
    subtract<Top, 0, Tile::kColumnSlots>(tile, v, w);
  }
}

// Columns of the identity from `left` on, with the signs of R's diagonal if `positive`.
template <typename Tile, typename T>
INLINE void start_q(THREAD Tile& tile, int left, bool positive, Sequence<T> all) {
  UNROLL for (int s = 0; s < Tile::kColumnSlots; ++s) {
    const int j = left + column_of(tile, s);
    T one = scalar<T>(1);
    if (positive && j <= all.start) {
      const T beta = all.vectors[j * all.stride + j];
      if (real_part(beta) < 0) one = -one;
    }
    UNROLL for (int i = 0; i < Tile::kRowSlots; ++i) {
      tile.at[i][s] = row_of(tile, i) == j ? one : scalar<T>(0);
    }
  }
}

template <typename Tile, int Chunk, int Skip, typename T>
INLINE void apply(CONSTANT Params& p, Context<T> c) {
  constexpr int kSlots = Tile::kColumnSlots;
  const int blocks = divide_up(p.columns, Tile::kColumns);
  const long matrix = c.group / blocks;
  // From the right, where Q's blocks take longest.
  const int left = (blocks - 1 - static_cast<int>(c.group - matrix * blocks)) * Tile::kColumns;
  const int columns = p.columns - left;
  const bool from_identity = p.source.slot == kNowhere;

  // A reflector leaves the identity's columns to its left as they are.
  const int last = from_identity ? smaller(p.last, left + Tile::kColumns) : p.last;
  const Sequence<T> all = {readable(c, p.reflectors, matrix),
                           readable(c, p.tau, matrix),
                           p.reflectors.column_stride,
                           p.rows,
                           p.adjoint ? p.first : last - 1,
                           p.adjoint ? 1 : -1,
                           last - p.first};
  Parcel<Tile, Chunk> parcel = {};
  fetch(parcel, c.index, all, 0);

  Tile tile;
  join_team(tile, c.index, c.scratch);
  Real<T> undo[kSlots] = {};
  if (from_identity) {
    start_q(tile, left, p.positive != 0, all);
  } else {
    load<kSlots>(
        tile, window(readable(c, p.source, matrix), p.source, 0, left, p.rows, columns, p.first));
  }
  if (p.scaling != kAsItIs) scale_columns<kSlots>(tile, undo);

  ROLLED for (int done = 0; done < all.count; done += Chunk) {
    gpu::scratch_barrier();
    deliver(tile, parcel);
    gpu::scratch_barrier();
    if (done + Chunk < all.count) fetch(parcel, c.index, all, done + Chunk);
    const int count = smaller(Chunk, all.count - done);
    const int top = p.adjoint ? p.first + done : last - done - count;
    apply_chunk<0, Skip>(tile, top, count, p.adjoint != 0);
  }

  UNROLL for (int s = 0; s < kSlots; ++s) {
    if (p.scaling == kScale) {
      store_for_column(tile, s, writable(c, p.scales, matrix) + left, columns, scalar<T>(undo[s]));
    } else if (p.scaling == kScaleAndUndo) {
      UNROLL for (int i = 0; i < Tile::kRowSlots; ++i) tile.at[i][s] = tile.at[i][s] * undo[s];
    }
  }
  store<Tile::kRowSlots, kSlots, false>(
      tile, window(writable(c, p.target, matrix), p.target, 0, left, p.rows, columns, p.first));
}
