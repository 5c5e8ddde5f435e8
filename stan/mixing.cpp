// Each parameter's R-hat, effective sample sizes and Monte Carlo error. riskfit/posterior/convergence.py calls it.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

namespace riskfit {
namespace {

using Index = std::int64_t;
using Figures = std::array<double, 4>;  // R-hat, the bulk's ESS, the tails' ESS and the mean's error

double quantile(const std::vector<double>& ordered, Index count, double probability) {
  const double position = probability * (count - 1), below = ordered[Index(position)];
  return below + (position - Index(position)) * (ordered[Index(std::ceil(position))] - below);
}

// One number for each draw of each half chain.
class Series {
 public:
  Series(Index halves, Index length)
      : length_(length), count_(halves * length), means_(halves), centred_(halves * 2 * (length + BLOCK)) {}

  // `half` gives the place of a half chain's first value.
  template <typename Half, typename Value>
  const Series& of(Half half, Value value) {
    for (size_t part = 0; part < means_.size(); ++part) {
      const auto* given = half(part);
      float *own = &centred_[start(part)], sums[BLOCK] = {};
      for (Index at = 0; at < length_; ++at) own[at] = value(given[at]);
      for (Index at = 0; at < length_; at += BLOCK)
        for (Index lane = 0; lane < BLOCK; ++lane) sums[lane] += own[at + lane];
      const float mean = means_[part] = total(sums) / length_;
      for (Index at = 0; at < length_; ++at) own[at] -= mean;
    }
    const double overall = std::accumulate(means_.begin(), means_.end(), 0.0) / means_.size();
    variance_ = autocovariance(0), within_ = variance_ * length_ / (length_ - 1);
    for (double mean : means_) variance_ += (mean - overall) * (mean - overall) / (means_.size() - 1);
    return *this;
  }

  double rhat() const { return std::sqrt(variance_ / within_); }

  // By Geyer's initial monotone sequence, which nearly always ends within a few lags.
  double ess() const {
    if (variance_ == 0) return count_;
    const auto rho = [&](Index lag) { return lag ? 1 - (within_ - autocovariance(lag)) / variance_ : 1; };
    double tau = -1, least = INFINITY;
    for (Index lag = 0;; lag += 2) {
      const double even = rho(lag), pair = lag + 4 < length_ ? even + rho(lag + 1) : 0;
      if (!(pair > 0)) return count_ / std::max(tau + std::max(even, 0.0), 1 / std::log10(count_));
      tau += 2 * (least = std::min(least, pair));
    }
  }

 private:
  static constexpr Index BLOCK = 64;  // sums that run side by side
  Index length_, count_;
  std::vector<double> means_;
  std::vector<float> centred_;  // with enough zeros after each half chain for any lag
  double within_ = 0, variance_ = 0;

  Index start(Index part) const { return part * 2 * (length_ + BLOCK); }

  static double total(const float* sums) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (Index lane = 0; lane < BLOCK; ++lane) sum += sums[lane];
    return sum;
  }

  double autocovariance(Index lag) const {
    float sums[BLOCK] = {};
    for (size_t part = 0; part < means_.size(); ++part) {
      const float* own = &centred_[start(part)];
      for (Index at = 0; at < length_ - lag; at += BLOCK)
        for (Index lane = 0; lane < BLOCK; ++lane) sums[lane] += own[at + lane] * own[at + lane + lag];
    }
    return total(sums) / count_;
  }
};

class Mixing {
 public:
  Mixing(Index chains, Index length, const float* table)
      : length_(length), whole_(chains * length), count_(length / 2 * 2 * chains), table_(table), first_(count_),
        places_(whole_), folded_places_(count_), ordered_(whole_), distances_(count_), scores_(count_),
        series_(2 * chains, length / 2) {}

  template <typename Real>
  Figures of(const Real* draws, const Index* keys, Index mask) {
    double sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum)
    for (Index at = 0; at < whole_; ++at) sum += draws[at] - double(draws[0]);
    if (!std::isfinite(sum)) return {INFINITY, 0, 0, NAN};
    order(draws, keys, mask);
    const double spread = ordered_.back() - ordered_.front(), mean = draws[0] + sum / whole_, unit = 1 / spread;
    if (!std::isfinite(spread)) return {INFINITY, 0, 0, NAN};
    if (spread == 0) return {NAN, NAN, NAN, 0};
#pragma omp simd reduction(+ : squares)
    for (Index at = 0; at < whole_; ++at) squares += (draws[at] - mean) * unit * ((draws[at] - mean) * unit);
    const double lower = quantile(ordered_, whole_, 0.05), upper = quantile(ordered_, whole_, 0.95);
    if (length_ % 2) drop_middles();
    const double median = quantile(ordered_, count_, 0.5);

    const auto ess_of = [&](auto value) {
      return series_.of([&](Index part) { return draws + (part * length_ + 1) / 2; }, value).ess();
    };
    const double tail = std::min(ess_of([=](double x) { return float(x <= lower); }),
                                 ess_of([=](double x) { return float(x > upper); }));
    const double of_mean = ess_of([=](double x) { return float((x - median) * unit); });
    const Series& scores = scored(ordered_, places_);
    const double bulk = scores.ess(), rhat = scores.rhat();
    fold(median);
    const double folded_rhat = scored(distances_, folded_places_).rhat();
    return {std::fmax(rhat, folded_rhat), bulk, tail, spread * std::sqrt(squares / (whole_ - 1) / of_mean)};
  }

 private:
  Index length_, whole_, count_;  // the last is of the draws in the half chains
  const float* table_;            // the scores of the ranks 1, 1.5, 2, …
  std::vector<int> first_, places_, folded_places_;
  std::vector<double> ordered_, distances_;
  std::vector<float> scores_;
  Series series_;

  template <typename Real>
  void order(const Real* draws, const Index* keys, Index mask) {
    const auto gather = [&] {
      for (Index at = 0; at < whole_; ++at) ordered_[at] = draws[places_[at]];
    };
    for (Index at = 0; at < whole_; ++at) places_[at] = keys[at] & mask;
    gather();
    Index faults = 0;
    for (Index at = 1; at < whole_; ++at) faults += ordered_[at] < ordered_[at - 1];
    if (!faults) return;
    // Some draws differ only in the bits that their places took.
    std::stable_sort(places_.begin(), places_.end(), [&](int a, int b) { return draws[a] < draws[b]; });
    gather();
  }

  // The middle draw of a chain of odd length is in neither half.
  void drop_middles() {
    for (Index at = 0, kept = 0; at < whole_; ++at) {
      const Index chain = places_[at] / length_, draw = places_[at] % length_;
      if (draw == length_ / 2) continue;
      ordered_[kept] = ordered_[at], places_[kept++] = chain * (length_ - 1) + draw - (draw > length_ / 2);
    }
  }

  // Tied draws share their mean rank. Rejected moves make many ties, at random, so masks stand in for branches.
  const Series& scored(const std::vector<double>& ordered, const std::vector<int>& places) {
    for (int at = 1, first = 0; at < count_; ++at)
      first_[at] = first = std::max(first, at & -(ordered[at] != ordered[at - 1]));
    for (int at = count_ - 1, last = at; at >= 0; --at) {
      scores_[places[at]] = table_[first_[at] + last];
      last = std::min<unsigned>(last, (at - 1) | -(first_[at] != at));
    }
    return series_.of([&](Index part) { return &scores_[part * (length_ / 2)]; }, [](float score) { return score; });
  }

  // Sorts the distances from the median by merging the two halves, from both ends at once since each step waits
  // for the one before.
  void fold(double median) {
    const auto take = [&](Index to, Index low, Index high) {
      const bool is_nearer = median - ordered_[low] <= ordered_[high] - median;
      const Index takes_low = is_nearer == (to < count_ / 2), from = high + ((low - high) & -takes_low);
      distances_[to] = std::abs(ordered_[from] - median), folded_places_[to] = places_[from];
      return takes_low;
    };
    for (Index at = 0, inner = count_ / 2 - 1, outer = 0; at < count_ / 2; ++at) {
      inner -= take(at, inner, inner + at + 1);
      outer += take(count_ - 1 - at, outer, outer + count_ - 1 - at);
    }
  }
};

}  // namespace
}  // namespace riskfit

// `draws` is parameters × chains × length, in single precision if `is_single`. `keys` has each parameter's in about
// their order, with their places in the bits of `mask`. Returns false if it ran out of memory.
extern "C" __attribute__((visibility("default"))) bool mixing_figures(
    std::int64_t parameters, std::int64_t chains, std::int64_t length, std::int64_t is_single, const void* draws,
    const std::int64_t* keys, std::int64_t mask, const float* table, riskfit::Figures* figures) try {
  riskfit::Mixing mixing(chains, length, table);
  for (std::int64_t at = 0; at < parameters * chains * length; at += chains * length)
    *figures++ = is_single ? mixing.of(static_cast<const float*>(draws) + at, keys + at, mask)
                           : mixing.of(static_cast<const double*>(draws) + at, keys + at, mask);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}
