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

  // The processor does not see that each of so many rows is read in order.
  void load(const double* source, std::int64_t first, std::int64_t draws) {
    for (Batch& batch : *this) {
      for (int lane = 0; lane < LANES; lane += 8) __builtin_prefetch(source + first + LANES + lane, 0, 2);
      if (first + LANES <= draws) std::copy_n(source + first, LANES, &batch[0]);
      else std::copy(source + first, source + draws, &(batch = 0.0)[0]);
      source += draws;
    }
  }

  void store(double* target, std::int64_t first, std::int64_t draws) const {
    for (Batch& batch : *this) {
      if (first + LANES <= draws) std::copy_n(&batch[0], LANES, target + first);
      else std::copy_n(&batch[0], draws - first, target + first);
      target += draws;
    }
  }

  std::int64_t count;
  std::unique_ptr<Batch[]> values;
};

}  // namespace riskfit
