// The series by which a parameter's mixing is judged, and their moments. riskfit/posterior/convergence.py calls it.
#include <algorithm>
#include <cstdint>
#include <vector>

namespace riskfit {
namespace {

using Index = std::int64_t;

enum Series { FOLDED, SCORES, LOWER_TAIL, UPPER_TAIL, SCALED, SERIES };

struct Marks {
  double median, lower, upper, spread;
};

class Mixing {
 public:
  Mixing(Index chains, Index length, Index lags, const float* table)
      : chains_(chains), length_(length), lags_(lags), count_(chains * length), table_(table), first_(count_),
        places_(count_), folded_places_(count_), distances_(count_), padded_(chains * (length + lags)) {}

  // Each draw's place in its series is its origin less `base`.
  void fill(const double* ordered, const Index* origins, Index base, const Marks& marks, float* series) {
    for (Index at = 0; at < count_; ++at) places_[at] = origins[at] - base;
    score(ordered, places_, series + SCORES * count_);
    fold(ordered, marks.median);
    score(distances_.data(), folded_places_, series + FOLDED * count_);
    float *lower = series + LOWER_TAIL * count_, *upper = series + UPPER_TAIL * count_;
    std::fill_n(lower, count_, 0), std::fill_n(upper, count_, 0);
    for (Index at = 0; at < count_ && ordered[at] <= marks.lower; ++at) lower[places_[at]] = 1;
    for (Index at = count_ - 1; at >= 0 && ordered[at] > marks.upper; --at) upper[places_[at]] = 1;
    const double unit = 1 / marks.spread;
    for (Index at = 0; at < count_; ++at) series[SCALED * count_ + places_[at]] = (ordered[at] - marks.median) * unit;
  }

  // Each chain's mean, and the products of its centred draws at each lag, summed over the chains.
  void moments(const float* series, double* means, double* products) {
    for (Index chain = 0; chain < chains_; ++chain, series += length_) {
      float total = 0, *centred = &padded_[chain * (length_ + lags_)];
#pragma omp simd reduction(+ : total)
      for (Index at = 0; at < length_; ++at) total += series[at];
      const float mean = means[chain] = total / length_;
      for (Index at = 0; at < length_; ++at) centred[at] = series[at] - mean;
    }
    const Index size = padded_.size() - lags_;
    for (Index lag = 0; lag < lags_; ++lag) {
      float total = 0;
#pragma omp simd reduction(+ : total) simdlen(64)
      for (Index at = 0; at < size; ++at) total += padded_[at] * padded_[at + lag];
      products[lag] = total;
    }
  }

 private:
  Index chains_, length_, lags_, count_;
  const float* table_;  // the scores of the ranks 1, 1.5, 2, …
  std::vector<int> first_, places_, folded_places_;
  std::vector<double> distances_;
  std::vector<float> padded_;  // with zeros between the chains

  // Tied draws share their mean rank. Rejected moves make many ties, at random, so masks stand in for branches.
  void score(const double* ordered, const std::vector<int>& places, float* scores) {
    for (int at = 1, first = 0; at < count_; ++at)
      first_[at] = first = std::max(first, at & -(ordered[at] != ordered[at - 1]));
    for (int at = count_ - 1, last = at; at >= 0; --at) {
      scores[places[at]] = table_[first_[at] + last];
      last += (at - 1 - last) & -(first_[at] == at);
    }
  }

  // Sorts the distances from the median, by merging the two halves from their far ends.
  void fold(const double* ordered, double median) {
    for (Index at = count_ - 1, low = 0; at >= 0; --at) {
      const double below = median - ordered[low], above = ordered[low + at] - median;
      const bool takes_low = below > above;
      distances_[at] = std::max(below, above);
      folded_places_[at] = places_[low + (at & -Index(!takes_low))];
      low += takes_low;
    }
  }
};

}  // namespace
}  // namespace riskfit

// The last three are parameters × SERIES × …, and are filled in. Returns false if it ran out of memory.
extern "C" __attribute__((visibility("default"))) bool mixing_moments(
    std::int64_t parameters, std::int64_t chains, std::int64_t length, std::int64_t lags, const float* table,
    const double* ordered, const std::int64_t* origins, const riskfit::Marks* marks, float* series, double* means,
    double* products) try {
  riskfit::Mixing mixing(chains, length, lags, table);
  const std::int64_t count = chains * length;
  for (std::int64_t base = 0; base < parameters * count; base += count) {
    mixing.fill(ordered + base, origins + base, base, *marks++, series);
    for (int each = 0; each < riskfit::SERIES; ++each, series += count, means += chains, products += lags)
      mixing.moments(series, means, products);
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}
