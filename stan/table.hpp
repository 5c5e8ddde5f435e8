// One batch of draws from each row of an array of rows × draws.
#pragma once

#include <algorithm>
#include <memory>

#include "batch.hpp"

namespace riskfit {

// Unlike a vector, it is not filled with zeros first.
struct Table {
  Table(std::int64_t count) : count(count), values(new Batch[count]) {}
  Batch& operator[](std::int64_t at) const { return values[at]; }
  Batch* begin() const { return values.get(); }
  Batch* end() const { return begin() + count; }

  void load(const double* source, std::int64_t first, std::int64_t draws) { load(source, first, draws, 0, count); }

  // Fills some of the rows. The processor does not see that each of so many is read in order.
  void load(const double* source, std::int64_t first, std::int64_t draws, std::int64_t start, std::int64_t rows) {
    for (std::int64_t row = start; row < start + rows; ++row) {
      Batch& batch = values[row];
      for (int lane = 0; lane < LANES; lane += 8) __builtin_prefetch(source + first + LANES + lane, 0, 2);
      if (first + LANES <= draws) std::copy_n(source + first, LANES, &batch[0]);
      else std::copy(source + first, source + draws, &(batch = 0.0)[0]);
      source += draws;
    }
  }

  void store(double* target, std::int64_t first, std::int64_t draws) const {
    for (Batch& batch : *this) {
      for (int lane = 0; lane < LANES; lane += 8) __builtin_prefetch(target + first + LANES + lane, 1, 2);
      if (first + LANES <= draws) std::copy_n(&batch[0], LANES, target + first);
      else std::copy_n(&batch[0], draws - first, target + first);
      target += draws;
    }
  }

  std::int64_t count;
  std::unique_ptr<Batch[]> values;
};

}  // namespace riskfit
