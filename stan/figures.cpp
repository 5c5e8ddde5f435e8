// The mean, the SD and a few order statistics of each quantity's draws, for riskfit/posterior/estimates.py.
//
// A histogram tells which few draws lie near each wanted place, and only those are put in order. That takes a third
// of the time of sorting them all. Where ties or a long tail crowd the draws into few bins, sorting is quicker.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

namespace riskfit {
namespace {

// The bins span this many SDs on each side of the mean, and the outermost take all that lies beyond.
constexpr int BINS = 512;
constexpr double REACH = 4;
// The bins count as crowded if so many of a few draws fall into the same one as the draw before. Those are far
// apart, since a chain often stays where it is.
constexpr int FEW = 32, CROWDED = 5;

struct Figures {
  std::int64_t quantities, draws, places;
  const std::int64_t* place;  // counted from 0
  double* found;              // quantities × (the mean, the SD, and the value at each place)
  bool* is_left;              // for each quantity, whether its places are left to the caller
};

// Measured from the first draw, the sums lose few digits, and a constant's are exact.
template <typename Value>
void moments(const Value* x, std::int64_t count, double& mean, double& sd) {
  const double origin = x[0];
  double total = 0, squares = 0;
#pragma omp simd reduction(+ : total, squares)
  for (std::int64_t at = 0; at < count; ++at) {
    const double step = x[at] - origin;
    total += step, squares += step * step;
  }
  mean = origin + total / count;
  sd = std::sqrt((squares - total * (total / count)) / (count - 1));
}

template <typename Value>
void fill(const Figures& figures, const Value* x) {
  const std::int64_t count = figures.draws;
  // Each bin's draws are a chain, from its `last` through each one's `previous`.
  std::vector<std::int32_t> bin(count), previous(count);
  std::vector<Value> near;
  for (std::int64_t quantity = 0; quantity < figures.quantities; ++quantity, x += count) {
    double* found = figures.found + quantity * (2 + figures.places);
    moments(x, count, found[0], found[1]);
    const double mean = found[0], scale = BINS / (2 * REACH * found[1]);
    const auto bin_of = [=](Value value) -> std::int32_t {
      const double place = (value - mean) * scale + BINS / 2, above = place > 0 ? place : 0;
      return above < BINS - 1 ? above : BINS - 1;
    };
    int repeats = 0;
    for (std::int64_t step = count / FEW + 1, at = step; at < count; at += step)
      repeats += bin_of(x[at]) == bin_of(x[at - step]);
    // A finite scale also shows that no draw is NaN, which has no order.
    if ((figures.is_left[quantity] = repeats >= CROWDED || !(scale > 0 && std::isfinite(scale)))) continue;

#pragma omp simd
    for (std::int64_t at = 0; at < count; ++at) bin[at] = bin_of(x[at]);
    std::array<std::int32_t, BINS> size{}, last{};
    for (std::int32_t at = 0; at < count; ++at) {
      const std::int32_t own = bin[at];
      ++size[own], previous[at] = last[own], last[own] = at;
    }
    for (std::int64_t k = 0, own = 0, below = 0, gathered = -1; k < figures.places; ++k) {
      while (below + size[own] <= figures.place[k]) below += size[own++];
      if (own != gathered) {
        near.resize(size[gathered = own]);
        std::int32_t at = last[own];
        for (Value& each : near) each = x[at], at = previous[at];
      }
      const auto wanted = near.begin() + (figures.place[k] - below);
      std::nth_element(near.begin(), wanted, near.end());
      found[2 + k] = *wanted;
    }
  }
}

}  // namespace
}  // namespace riskfit

// `values` is quantities × draws, and the places must not fall. Returns false if it ran out of memory.
extern "C" __attribute__((visibility("default"))) bool figures(const riskfit::Figures* figures, const void* values,
                                                               std::int64_t is_single) try {
  if (is_single) riskfit::fill(*figures, static_cast<const float*>(values));
  else riskfit::fill(*figures, static_cast<const double*>(values));
  return true;
} catch (const std::bad_alloc&) {
  return false;
}
