// The host's side of shaders/tile.h: which tiles exist, and what scratch they need.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "ffi/gpu/program.h"
#include "ffi/plan.h"

namespace metalqr {

constexpr int64_t divide_up(int64_t x, int64_t y) { return (x + y - 1) / y; }
constexpr int64_t round_up(int64_t x, int64_t y) { return divide_up(x, y) * y; }
constexpr bool is_power_of_two(int64_t x) { return x > 0 && (x & (x - 1)) == 0; }

// "name<first, rest...>"
template <typename... Numbers>
std::string instance(const std::string& name, const std::string& first, Numbers... rest) {
  return ((name + "<" + first) + ... + (", " + std::to_string(rest))) + ">";
}

// Sizes of scratch are in scalars.
struct Team {
  Dtype dtype;
  int64_t row_threads, column_threads, row_slots, column_slots;

  // The plan's row_threads, column_threads, row_slots and column_slots, if they make a team.
  static std::optional<Team> of(Dtype dtype, const Plan& plan) {
    const Team team = {dtype, plan.get("row_threads"), plan.get("column_threads"),
                       plan.get("row_slots"), plan.get("column_slots")};
    const bool is_grid =
        is_power_of_two(team.row_threads) &&
        (team.columns_spread() ? team.threads() % 32 == 0
                               : is_power_of_two(team.column_threads) && team.column_threads <= 32);
    // No GPU gives a thread more than 1 KB of registers.
    const int64_t slots = team.row_slots * team.column_slots;
    if (!is_grid || slots == 0 || slots > 1024 / info(dtype).bytes) return {};
    return team;
  }

  int64_t threads() const { return row_threads * column_threads; }
  int64_t rows() const { return row_threads * row_slots; }
  int64_t columns() const { return column_threads * column_slots; }
  int64_t pack() const { return 16 / info(dtype).bytes; }
  bool rows_spread() const { return row_threads > 32; }
  bool columns_spread() const { return threads() > 32 && !rows_spread(); }

  int64_t mailbox() const {
    return round_up(row_slots, pack()) * row_threads + std::max<int64_t>(pack(), 2);
  }

  // For the mailboxes of `factor` and `form_q`, where they use any.
  int64_t mailboxes(int64_t count) const { return columns_spread() ? count * mailbox() : 0; }

  // For partial sums, and then either `own` or what loads and stores use.
  int64_t scratch(int64_t own) const {
    const int64_t partials =
        rows_spread() ? 2 * threads() / 32 * column_threads * round_up(column_slots, 4) : 0;
    const int64_t lanes = 32 / row_threads;
    const bool exchanges = columns_spread() && lanes < 2 * pack();
    return partials +
           std::max(own, exchanges ? 2 * pack() * row_threads * (column_threads + lanes) : 0);
  }

  std::string type() const {
    return instance("Tile", std::string(info(dtype).shader_name), row_threads, column_threads,
                    row_slots, column_slots);
  }
};

// What a kernel asks of a device.
struct Resources {
  int64_t threads;
  int64_t scratch;  // in scalars
  int registers;    // the plan's wish, or 0
};

// The kernel `name<type, arguments...>` of name.metal, or nothing if it breaks a limit.
template <typename... Numbers>
std::optional<Kernel> make_kernel(const std::string& name, Dtype dtype, Resources wanted,
                                  const Limits& limits, const std::string& type,
                                  Numbers... arguments) {
  const int64_t threads = wanted.threads, bytes = round_up(wanted.scratch * info(dtype).bytes, 16);
  if (threads == 0 || threads % 32 != 0 || threads > limits.threads || bytes > limits.scratch_bytes)
    return {};
  return Kernel{name + ".metal",
                instance(name, type, arguments...),
                dtype,
                static_cast<int>(threads),
                static_cast<int>(bytes),
                std::min(wanted.registers >= 32 ? wanted.registers : 255, limits.registers)};
}

// Of one multiplication and addition.
constexpr double flops(Dtype dtype) {
  return dtype == Dtype::kComplex64 || dtype == Dtype::kComplex128 ? 8 : 2;
}

}  // namespace metalqr
