// output0 = B R^-1, or B R^-H if `adjoint`, for B = input1, `rows` x `columns`, and the upper
// triangle R of input0. R^H with its rows and columns reversed is upper triangular too, so the
// adjoint only changes what is read.
//
// A thread owns one row of B, Width columns at a time. A threadgroup owns all rows of Matrices
// matrices or, if Matrices is 1, up to Threads rows of one. Scratch holds a block of each R, and a
// strip through which the rows move, so that neighbouring threads touch neighbouring addresses.
// Barriers part the threads that fill scratch from those that read it. A thread reads from output0
// only what it wrote itself.
#include "context.h"
#include "rows.h"

// A threadgroup's part of the problem. Its rows are consecutive in the batch's buffers.
template <typename T>
struct Share {
  const DEVICE T* r;
  int matrices, rows, columns, index;
  bool adjoint;
};

// Where a column lies in memory. Everywhere else, columns count in the order of elimination.
template <typename T>
INLINE int stored_at(Share<T> s, int column) {
  return s.adjoint ? s.columns - 1 - column : column;
}

// What a thread asks memory for before it waits.
CONSTEXPR int kBytesInFlight = 64;

// A thread moves entries of one column of the strip.
template <int Width, int Threads, typename T>
INLINE void fill_strip(Share<T> s, const DEVICE T* from, int first, SHARED T* strip) {
  constexpr int kStep = Threads / Width;
  const int j = s.index % Width, top = s.index < kStep * Width ? s.index / Width : s.rows;
  const bool inside = first + j < s.columns;
  constexpr int kInFlight = smaller(kBytesInFlight / sizeof(T), Width);
  const DEVICE T* column = from + (inside ? stored_at(s, first + j) : 0);
  ROLLED for (int start = top; start < s.rows; start += kInFlight * kStep) {
    T values[kInFlight];
    UNROLL for (int i = 0; i < kInFlight; ++i) {
      const int row = start + i * kStep;
      values[i] = inside && row < s.rows ? column[long(row) * s.columns] : scalar<T>(0);
    }
    UNROLL for (int i = 0; i < kInFlight; ++i) {
      if (start + i * kStep < s.rows) strip[(start + i * kStep) * (Width + 1) + j] = values[i];
    }
  }
}

template <int Width, int Threads, typename T>
INLINE void drain_strip(Share<T> s, DEVICE T* to, int first, const SHARED T* strip) {
  constexpr int kStep = Threads / Width;
  const int j = s.index % Width;
  if (s.index >= kStep * Width || first + j >= s.columns) return;
  DEVICE T* column = to + stored_at(s, first + j);
  for (int row = s.index / Width; row < s.rows; row += kStep) {
    column[long(row) * s.columns] = strip[row * (Width + 1) + j];
  }
}

// Fills each matrix's block at (top, left), with the identity beyond R's edge.
template <int Threads, typename T, int Width>
INLINE void fill_blocks(Share<T> s, int top, int left, SHARED Block<T, Width, Width>* blocks) {
  constexpr int kInFlight = kBytesInFlight / sizeof(T) / 2;  // half, for the indices
  const int count = s.matrices * Width * Width;
  for (int first = s.index; first < count; first += kInFlight * Threads) {
    UNROLL for (int step = 0; step < kInFlight; ++step) {
      const int e = smaller(first + step * Threads, count);
      const int matrix = e / (Width * Width), major = e / Width % Width, minor = e % Width;
      const int i = s.adjoint ? minor : major, j = s.adjoint ? major : minor;
      T value = scalar<T>(top + i == left + j ? 1 : 0);
      if (e < count && top + i <= left + j && left + j < s.columns) {
        const long row = stored_at(s, s.adjoint ? left + j : top + i);
        const int column = stored_at(s, s.adjoint ? top + i : left + j);
        value = s.r[(long(matrix) * s.columns + row) * s.columns + column];
      }
      if (e < count) set_entry(blocks[matrix].at[i], j, s.adjoint ? conjugate(value) : value);
    }
  }
}

template <typename T, int Width, int Threads, int Matrices>
INLINE void solve(CONSTANT Params& p, Context<T> c) {
  const int strips = Matrices > 1 ? 1 : divide_up(p.rows, Threads);
  const long matrix = c.group / strips * Matrices;
  const int top = static_cast<int>(c.group % strips) * Threads;
  const int matrices = p.batch - matrix < Matrices ? static_cast<int>(p.batch - matrix) : Matrices;
  const Share<T> s = {c.input0 + matrix * p.columns * p.columns,
                      matrices,
                      smaller(matrices * p.rows - top, Threads),
                      p.columns,
                      c.index,
                      p.adjoint != 0};
  const long offset = (matrix * p.rows + top) * p.columns;
  const bool owns_row = c.index < s.rows;

  SHARED T* strip = c.scratch;
  SHARED T* row = strip + c.index * (Width + 1);
  SHARED Block<T, Width, Width>* blocks =
      reinterpret_cast<SHARED Block<T, Width, Width>*>(strip + Threads * (Width + 1));
  const SHARED Block<T, Width, Width>* block = blocks + (owns_row ? c.index / p.rows : 0);

  for (int left = 0; left < p.columns; left += Width) {
    T x[Width];
    fill_strip<Width, Threads>(s, c.input1 + offset, left, strip);
    if (left == 0) fill_blocks<Threads>(s, 0, 0, blocks);
    gpu::scratch_barrier();
    UNROLL for (int j = 0; j < Width; ++j) x[j] = owns_row ? row[j] : scalar<T>(0);

    for (int done = 0; done < left; done += Width) {
      gpu::scratch_barrier();
      fill_strip<Width, Threads>(s, c.output0 + offset, done, strip);
      fill_blocks<Threads>(s, done, left, blocks);
      gpu::scratch_barrier();
      if (!owns_row) continue;
      ROLLED for (int i = 0; i < Width; i += 4) {
        UNROLL for (int k = i; k < i + 4; ++k) add_row<Width>(x, -row[k], block->at[k]);
      }
    }
    if (left > 0) {
      gpu::scratch_barrier();
      fill_blocks<Threads>(s, left, left, blocks);
      gpu::scratch_barrier();
    }

    if (owns_row) {
      UNROLL for (int j = 0; j < Width; ++j) {
        const T solved = quotient(x[j], real_part(entry(block->at[j], j)));
        row[j] = solved;
        add_row<Width>(x, -solved, block->at[j], j + 1);
      }
    }
    gpu::scratch_barrier();
    // The next fill gives each thread the entries of the strip that it drains here.
    drain_strip<Width, Threads>(s, c.output0 + offset, left, strip);
  }
}
