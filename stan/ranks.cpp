// The steps before and after the sort that ranks the levels in each draw, for
// riskfit/analyses/regression/groups/ranks.py. numpy sorts whole numbers several times sooner than C++ does.
#include <algorithm>
#include <cstdint>
#include <cstring>

namespace riskfit {
namespace {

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
