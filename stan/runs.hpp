// How sums.cpp goes through its rows.
//
// A row's linear predictor is that of its pattern plus that of its level. The level takes the pooled term that has
// the most effects, and the pattern all the rest. Many rows share each, so neither is worked out for every row.
#pragma once

#include <numeric>

#include "batch.hpp"
#include "distinct.hpp"

namespace riskfit {

// A sparse matrix that is built a row at a time.
struct GrowingRows {
  std::vector<std::int64_t> start{0}, column;
  std::vector<double> value;

  std::int64_t count() const { return start.size() - 1; }
  void add(std::int64_t at, double cell) { column.push_back(at), value.push_back(cell); }
  void end_row() { start.push_back(column.size()); }
  Rows rows() const { return {start.data(), column.data(), value.data()}; }
};

// The distinct rows of the parameters from `low` to `high`. `place` gives each column's parameter.
struct Part {
  GrowingRows design;
  std::vector<double> offset;
  std::vector<std::int64_t> of_row;

  Part(std::int64_t rows, Rows all, const std::int64_t* place, std::int64_t low, std::int64_t high,
       const double* offsets = nullptr)
      : of_row(rows) {
    const auto each_cell = [&](std::int64_t row, auto&& take) {
      for (std::int64_t at = all.start[row]; at < all.start[row + 1]; ++at)
        if (const std::int64_t own = place[all.column[at]]; low <= own && own < high) take(own, all.value[at]);
    };
    std::vector<std::uint64_t> hash(rows);
    for (std::int64_t row = 0; row < rows; ++row) {
      std::uint64_t total = 0;
      each_cell(row, [&](std::int64_t own, double value) { total += cell_hash(own, value); });
      hash[row] = hashed(total, offsets ? offsets[row] : 0);
    }
    for (const std::int64_t row : distinct(hash.data(), rows, of_row.data())) {
      each_cell(row, [&](std::int64_t own, double value) { design.add(own, value); });
      design.end_row();
      offset.push_back(offsets ? offsets[row] : 0);
    }
  }
};

// A run is some rows of one level in one set. The runs take one block of patterns after another, so that the
// patterns' exponentials stay in the cache.
struct Runs {
  static constexpr int LONGEST = 16;
  GrowingRows factors;  // runs × patterns
  std::vector<std::int64_t> level, set;

  Runs() = default;

  // `by_row` is rows × sets.
  Runs(Rows by_row, std::int64_t sets, const Part& patterns, const Part& levels, std::int64_t block) {
    struct Cell {
      std::int32_t block, level, set, pattern;
      double factor;
    };
    const std::int64_t rows = patterns.of_row.size();
    std::vector<Cell> cells(by_row.start[rows]), sorted(cells.size());
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::int32_t pattern = patterns.of_row[row], own = levels.of_row[row], in = pattern / std::int32_t(block);
      for (std::int64_t at = by_row.start[row]; at < by_row.start[row + 1]; ++at)
        cells[at] = {in, own, std::int32_t(by_row.column[at]), pattern, by_row.value[at]};
    }
    const auto sort_by = [&](std::int32_t Cell::*key, std::int64_t count) {
      if (count < 2) return;
      std::vector<std::int64_t> next(count + 1);
      for (const Cell& cell : cells) ++next[cell.*key + 1];
      std::partial_sum(next.begin(), next.end(), next.begin());
      for (const Cell& cell : cells) sorted[next[cell.*key]++] = cell;
      cells.swap(sorted);
    };
    sort_by(&Cell::set, sets);
    sort_by(&Cell::level, levels.design.count());
    sort_by(&Cell::block, (patterns.design.count() + block - 1) / block);

    factors.column.reserve(cells.size()), factors.value.reserve(cells.size());
    for (auto cell = cells.begin(); cell < cells.end(); factors.end_row()) {
      const auto head = cell;
      level.push_back(head->level), set.push_back(head->set);
      do factors.add(cell->pattern, cell->factor);
      while (++cell < cells.end() && cell - head < LONGEST && cell->block == head->block &&
             cell->level == head->level && cell->set == head->set);
    }
  }
};

}  // namespace riskfit
