// Left-looking blocked QR, and products with Q.
//
// A step copies one group of columns into its thread's workspace, applies panel after panel to it
// there, and writes it out. Steps share only the Reflectors, and wait only for earlier steps, so
// any number of threads can take them in order, and the arithmetic stays the same.
#pragma once

#include "ffi/cpu/kernels/reflectors.h"

namespace metalqr::cpu::VARIANT {

template <typename T>
class Blocked {
 public:
  static void factor(const Shape& s, const Batch& batch, const Threads& threads) {
    const Groups<T> a_groups(s.n), q_groups(s.q_columns);
    const Steps steps{s.m, s.k, max(s.n, s.q_columns), a_groups.count + q_groups.count,
                      cost<T>(s.flops(), s.m * s.n)};
    const auto step = [&](int64_t matrix, int64_t number, const Reflectors<T>& h, V* workspace) {
      const Factors<T> f(s, batch, matrix);
      if (number < a_groups.count) {
        factor_group(s, f, h, {a_groups, number, s.m, workspace});
      } else {  // from the right, so that the longest steps come first
        form_group(s, f.q, h, {q_groups, steps.count - 1 - number, s.m, workspace});
      }
    };
    run(steps, batch, threads, step);
  }

  static void apply(const Problem& p, const Batch& batch, const Threads& threads) {
    apply(p, batch, threads, [](int64_t, const Strips<T>&, auto reflect) { reflect(); });
  }

  // Calls work(matrix, strips, reflect) for each group of C, where reflect() applies Q or Q^H.
  template <typename Work>
  static void apply(const Problem& p, const Batch& batch, const Threads& threads, Work work) {
    const Groups<T> groups(p.columns);
    const int64_t panels = ceil_div(p.reflectors, kW);
    const double flops = 4.0 * p.rows * p.reflectors * (p.columns + kW);
    const Steps steps{p.rows, p.reflectors, p.columns, panels + groups.count,
                      cost<T>(flops, p.rows * p.columns)};
    const auto step = [&](int64_t matrix, int64_t number, const Reflectors<T>& h, V* workspace) {
      const Operands<T> x(p, batch, matrix);
      if (number < panels) {
        h.load_v(number, x.h);
        BlockUpdate<T>::make_t(h.panel(number), x.tau + number * kW);
        h.ready(number).raise();
      } else {
        const Group<T> group(groups, number - panels, p.rows, workspace);
        group.load(x.c);
        work(matrix, group.strips, [&] { apply_group(p, h, group); });
        group.store(x.product);
      }
    };
    run(steps, batch, threads, step);
  }

 private:
  using V = Row<T>;
  using X = Real<V>;
  static constexpr int kW = kWidth<T>;

  // The work on one matrix.
  struct Steps {
    int64_t rows, reflectors, columns, count;
    double cost;
  };

  // Calls step(matrix, number, its reflectors, the thread's workspace) for all steps of a batch.
  template <typename Step>
  static void run(const Steps& steps, const Batch& batch, const Threads& available, Step step) {
    const int64_t m = steps.rows, k = steps.reflectors, matrices = batch.count;
    const Threads threads =
        available.worth(matrices * steps.cost, matrices * ceil_div(steps.count, 2));
    const int64_t group_size = Group<T>::workspace(m, steps.columns),
                  reflectors_size = Reflectors<T>::workspace(m, k);
    const int64_t slots = min<int64_t>(matrices, threads.size());
    const Arrays<V> memory(1, threads.size() * group_size + slots * reflectors_size);
    const auto workspace = [&](int worker) { return memory[0] + worker * group_size; };
    const auto reflectors = [&](int64_t slot, Prefetcher& ahead) {
      return Reflectors<T>(m, k, workspace(threads.size()) + slot * reflectors_size, ahead);
    };

    const int64_t whole = whole_items(threads, matrices), shared = matrices - whole;
    for_each_item(threads, whole, steps.cost, [&](int64_t matrix, int worker) {
      Prefetcher ahead(Reflectors<T>::steps(m, k, steps.columns), batch, matrix + 1, 1);
      const Reflectors<T> own = reflectors(worker, ahead);
      own.clear();
      for (int64_t number = 0; number < steps.count; ++number) {
        step(matrix, number, own, workspace(worker));
      }
    });
    if (shared == 0) return;

    for (int64_t slot = 0; slot < shared; ++slot) {
      Prefetcher idle;
      reflectors(slot, idle).clear();
    }
    const int64_t per_task = max<int64_t>(1, tuning::kFlopsPerStep * steps.count / steps.cost);
    const auto take_steps = [&](int64_t task, int worker) {
      Prefetcher idle;
      const int64_t slot = task % shared, first = task / shared * per_task;
      for (int64_t number = first; number < min(steps.count, first + per_task); ++number) {
        step(whole + slot, number, reflectors(slot, idle), workspace(worker));
      }
    };
    threads.worth(shared * steps.cost)
        .for_each(shared * ceil_div(steps.count, per_task), take_steps);
  }

  static void factor_group(const Shape& s, const Factors<T>& f, const Reflectors<T>& reflectors,
                           const Group<T>& group) {
    X units[kGroupStrips];
    group.load(f.a);
    group.scale(s.m, units);
    reflectors.triangularize(group);
    for (int i = 0; i < group.strips.count; ++i) {
      V* const strip = group.strips[i];
      const int64_t p = group.first + i, r_rows = min(s.k, (p + 1) * kW);
      multiply_columns<T>(strip, r_rows, units[i]);
      for (int64_t row = 0; s.positive && row < r_rows; ++row) {
        strip[row] = strip[row] * X(reflectors.signs(row / kW)[row % kW]);
      }
      if (!s.raw) {
        clear_below_diagonal<T>(strip, p * kW, s.r_rows);
      } else if (p < reflectors.panels()) {
        merge_raw(reflectors.panel(p), strip + p * kW, f.tau + p * kW);
      }
    }
    group.store(s.raw ? f.h : f.r);
  }

  // Puts V below the diagonal, as geqrf does.
  static void merge_raw(const Panel<T> panel, V* x, T* tau) {
    for (int j = 0; j < panel.count; ++j) tau[j] = panel.t[j][j];
    for (int64_t i = 1; i < panel.rows; ++i) {
      x[i] = first_lanes_from(min<int64_t>(i, kW), panel.v[i], x[i]);
    }
  }

  static void form_group(const Shape& s, const Matrix<T>& q, const Reflectors<T>& reflectors,
                         const Group<T>& group) {
    for (int i = 0; i < group.strips.count; ++i) {
      const int64_t p = group.first + i;
      V diagonal(1);
      if (s.positive && p < reflectors.panels()) {
        reflectors.ready(p).wait();
        diagonal = first_lanes_from(reflectors.panel(p).count, V(reflectors.signs(p)), diagonal);
      }
      set_to_zero<T>(group.strips[i], round_up(s.m, kRowMultiple<T>));
      for (int j = 0; j < min<int64_t>(kW, s.m - p * kW); ++j) {
        group.strips[i][p * kW + j] = ending_in(j, V(0), diagonal);
      }
    }
    reflectors.expand(group);
    group.store(q);
  }

  static void apply_group(const Problem& p, const Reflectors<T>& reflectors,
                          const Group<T>& group) {
    X units[kGroupStrips];
    group.scale(p.rows, units);
    reflectors.apply(reflectors.panels(), takes_adjoint_of_q(p), group.strips);
    for (int i = 0; i < group.strips.count; ++i) {
      multiply_columns<T>(group.strips[i], p.rows, units[i]);
    }
  }
};

}  // namespace metalqr::cpu::VARIANT
