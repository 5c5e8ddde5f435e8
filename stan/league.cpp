// A league table's arithmetic on levels × draws, for riskfit/analyses/regression/groups/.
//
// Ranking takes a step before and a step after numpy's sort, which is several times quicker than that of C++.
#include <algorithm>
#include <cstdint>
#include <cstring>

namespace riskfit {
namespace {

struct Rates {
  std::int64_t count, is_risk;
  const double *own, *average, *overall;
  double* adjusted;
};

// Values that both underflow to zero are equal, as far as can be told.
double quotient(double numerator, double denominator) {
  const double ratio = numerator / denominator;
  return numerator == denominator ? 1 : ratio;
}

struct Ranking {
  std::int64_t levels, draws, stride;
  float* score;       // levels × draws, with `stride` values from one level to the next
  std::int64_t* key;  // draws × levels
};

constexpr std::int64_t DRAWS_A_LINE = 16;  // of the cache

// Bits that are in the scores' order from the highest, with NaN last and the two zeros alike.
std::int32_t descending(float score) {
  const float reversed = 0 - score;
  std::int32_t bits;
  std::memcpy(&bits, &reversed, sizeof bits);
  return score != score ? INT32_MAX : bits ^ ((bits >> 31) & INT32_MAX);
}

}  // namespace
}  // namespace riskfit

// Applies each ratio of rates, or for risks of odds, to the overall figure.
extern "C" __attribute__((visibility("default"))) bool adjusted_rates(const riskfit::Rates* rates) {
  using riskfit::quotient;
  const auto [count, is_risk, own, average, given, adjusted] = *rates;
  const double overall = *given;
  for (std::int64_t at = 0; at < count; ++at) {
    const double scaled = overall * quotient(own[at], average[at]);
    adjusted[at] = is_risk ? scaled / (scaled + (1 - overall) * quotient(1 - own[at], 1 - average[at])) : scaled;
  }
  return true;
}

// A key is a score's bits above its level.
extern "C" __attribute__((visibility("default"))) bool rank_keys(const riskfit::Ranking* ranking) {
  using namespace riskfit;
  const auto [levels, draws, stride, score, key] = *ranking;
  for (std::int64_t first = 0; first < draws; first += DRAWS_A_LINE) {
    const std::int64_t count = std::min(DRAWS_A_LINE, draws - first);
    for (std::int64_t level = 0; level < levels; ++level) {
      std::int64_t line[DRAWS_A_LINE];
      for (std::int64_t at = 0; at < count; ++at)
        line[at] = descending(score[level * stride + first + at]) * (std::int64_t(1) << 32) + level;
      for (std::int64_t at = 0; at < count; ++at) key[(first + at) * levels + level] = line[at];
    }
  }
  return true;
}

// Given the sorted keys, it replaces each score by its rank. Ties share the average of their places.
extern "C" __attribute__((visibility("default"))) bool place_ranks(const riskfit::Ranking* ranking) {
  auto [levels, draws, stride, score, key] = *ranking;
  for (std::int64_t draw = 0; draw < draws; ++draw, key += levels)
    for (std::int64_t at = 0; at < levels;) {
      std::int64_t end = at + 1;
      while (end < levels && key[end] >> 32 == key[at] >> 32) ++end;
      const float rank = 0.5f * (at + 1 + end);
      for (; at < end; ++at) score[(key[at] & UINT32_MAX) * stride + draw] = rank;
    }
  return true;
}
