// Weighted sums of the rows' inverse links under each draw, for effects and league tables. riskfit/engine/pointwise.py
// calls it. No array of rows × draws is formed, so the work stays in the cache.
#include <algorithm>
#include <array>
#include <vector>

#include "special.hpp"

namespace riskfit {
namespace {

// A sparse matrix by rows.
struct Rows {
  const std::int64_t *start, *column;
  const double* value;
};

struct Sums {
  std::int64_t link, rows, parameters, sets, draws;
  Rows design, factors;  // rows × parameters, and rows × sets
  const double *offset, *parameter;  // the second is parameters × draws
  double* total;                     // sets × draws
};

template <Link link>
RISKFIT_INLINE Batch inverse(const Batch& eta) {
  if constexpr (link == Link::identity) return eta;
  // `exp` saturates, and a figure too large to hold must not pass for a number.
  else if constexpr (link == Link::log) return if_less(709.0, eta, INFINITY, if_less(eta, -708.0, 0.0, exp(eta)));
  else if constexpr (link == Link::logit) return 1.0 / (1.0 + exp(-eta));
  else return probability(link, eta).p;
}

template <Link link>
__attribute__((flatten)) void fill(const Sums& sums, std::int64_t first, std::int64_t end) {
  const Rows design = sums.design, factors = sums.factors;
  std::vector<Batch> parameter(sums.parameters, 0.0), total(sums.sets);
  for (; first < end; first += LANES) {
    const std::int64_t lanes = std::min<std::int64_t>(LANES, end - first);
    for (std::int64_t at = 0; at < sums.parameters; ++at)
      std::copy_n(sums.parameter + at * sums.draws + first, lanes, &parameter[at][0]);
    std::fill(total.begin(), total.end(), 0.0);
    for (std::int64_t row = 0; row < sums.rows; ++row) {
      Batch eta = sums.offset[row];
      for (std::int64_t at = design.start[row]; at < design.start[row + 1]; ++at)
        eta += design.value[at] * parameter[design.column[at]];
      const Batch mu = inverse<link>(eta);
      for (std::int64_t at = factors.start[row]; at < factors.start[row + 1]; ++at)
        total[factors.column[at]] += factors.value[at] * mu;
    }
    for (std::int64_t set = 0; set < sums.sets; ++set)
      std::copy_n(&total[set][0], lanes, sums.total + set * sums.draws + first);
  }
}

}  // namespace
}  // namespace riskfit

// Fills the totals of some of the draws. Returns false if it ran out of memory.
extern "C" __attribute__((visibility("default"))) bool link_sums(const riskfit::Sums* sums, std::int64_t first,
                                                                 std::int64_t end) try {
  using namespace riskfit;
  constexpr std::array BY_LINK{fill<Link::identity>, fill<Link::log>, fill<Link::logit>, fill<Link::probit>,
                               fill<Link::cloglog>};
  BY_LINK[sums->link](*sums, first, end);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}
