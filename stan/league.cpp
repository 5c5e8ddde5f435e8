// A league table's arithmetic on levels × draws, for riskfit/analyses/regression/groups/.
//
// Ranking takes a step before and a step after numpy's sort, which is several times quicker than that of C++.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace riskfit {
namespace {

enum class Measure : std::int64_t { real, rate, risk };

// Each array is levels × draws, but `above`, which counts each level's draws.
struct Comparison {
  Measure measure;
  std::int64_t levels, draws;
  const double *own, *average, *overall;
  double *estimate, *ratio;
  float* score;
  std::int64_t* above;
};

// Values that both underflow to zero are equal, as far as can be told.
double quotient(double numerator, double denominator) {
  const double ratio = numerator / denominator;
  return numerator == denominator ? 1 : ratio;
}

// Like the logarithm, it rises with the ratio and keeps the digits of one near 1, but it takes no time.
float score_of(double ratio) {
  constexpr std::int64_t ONE = 0x3FF0000000000000;
  const double size = std::abs(ratio);
  std::int64_t bits;
  std::memcpy(&bits, &size, sizeof bits);
  const float score = bits - ONE;
  return ratio >= 0 ? score : NAN;
}

template <Measure measure>
void compare(const Comparison& given) {
  const auto [_, levels, draws, own, average, shared, estimate, ratio, score, above] = given;
  const double overall = *shared;
  for (std::int64_t level = 0; level < levels; ++level) {
    std::int64_t count = 0;
#pragma omp simd reduction(+ : count)
    for (std::int64_t at = level * draws; at < (level + 1) * draws; ++at) {
      count += own[at] > average[at];
      if constexpr (measure == Measure::real) {
        estimate[at] = overall + (own[at] - average[at]);
      } else {
        const double times = quotient(own[at], average[at]), scaled = overall * times;
        ratio[at] = times, score[at] = score_of(times);
        estimate[at] = measure == Measure::rate
                           ? scaled
                           : scaled / (scaled + (1 - overall) * quotient(1 - own[at], 1 - average[at]));
      }
    }
    above[level] = count;
  }
}

// Running figures over the levels, for each draw.
struct Moments {
  std::int64_t width, levels, draws;
  const double *effect, *row;            // width × levels × draws, and a value for each of the width
  double *total, *product, *low, *high;  // the first has the width once and the second twice, before the draws
};

struct Ranking {
  std::int64_t levels, draws, stride;
  float* score;       // levels × draws, with `stride` values from one level to the next
  std::int64_t* key;  // draws × levels
};

// A few levels whose ranks are found by counting, which needs no sort.
struct Count {
  std::int64_t levels, few, draws;
  const float *score, *own;  // levels × draws, and the few × draws
  float* rank;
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

// A real measure has no ratio or score.
extern "C" __attribute__((visibility("default"))) bool compare_levels(const riskfit::Comparison* comparison) {
  using namespace riskfit;
  constexpr std::array BY_MEASURE{compare<Measure::real>, compare<Measure::rate>, compare<Measure::risk>};
  BY_MEASURE[int(comparison->measure)](*comparison);
  return true;
}

// Adds the levels' effects and their products, and widens the range of their effects on the row.
extern "C" __attribute__((visibility("default"))) bool add_moments(const riskfit::Moments* moments) {
  const auto [width, levels, draws, effect, row, total, product, low, high] = *moments;
  constexpr std::int64_t STRETCH = 512;  // of draws, whose figures stay in the cache
  for (std::int64_t first = 0; first < draws; first += STRETCH)
    for (std::int64_t level = 0, end = std::min(first + STRETCH, draws); level < levels; ++level) {
      std::array<double, STRETCH> on_row{};
      for (std::int64_t a = 0; a < width; ++a) {
        const double *one = effect + (a * levels + level) * draws, value = row[a];
        for (auto at = first; at < end; ++at) total[a * draws + at] += one[at], on_row[at - first] += value * one[at];
        for (std::int64_t b = 0; b < width; ++b) {
          const double* other = effect + (b * levels + level) * draws;
          for (auto at = first; at < end; ++at) product[(a * width + b) * draws + at] += one[at] * other[at];
        }
      }
      for (auto at = first; at < end; ++at)
        low[at] = std::min(low[at], on_row[at - first]), high[at] = std::max(high[at], on_row[at - first]);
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

// Adds one to a rank for each of the levels that is above it, and a half for each tie.
extern "C" __attribute__((visibility("default"))) bool count_above(const riskfit::Count* count) {
  using riskfit::descending;
  const auto [levels, few, draws, score, own, rank] = *count;
  constexpr std::int64_t LEVELS = 64, DRAWS = 64;  // a tile that stays in the cache
  for (std::int64_t start = 0; start < levels; start += LEVELS)
    for (std::int64_t first = 0; first < draws; first += DRAWS) {
      const std::int64_t height = std::min(LEVELS, levels - start), width = std::min(DRAWS, draws - first);
      std::int32_t tile[LEVELS][DRAWS]{};
      for (std::int64_t level = 0; level < height; ++level)
        for (std::int64_t at = 0; at < width; ++at)
          tile[level][at] = descending(score[(start + level) * draws + first + at]);
      for (std::int64_t one = 0; one < few; ++one) {
        std::int32_t mine[DRAWS]{}, halves[DRAWS]{};
        for (std::int64_t at = 0; at < width; ++at) mine[at] = descending(own[one * draws + first + at]);
        for (std::int64_t level = 0; level < height; ++level)
          for (int at = 0; at < DRAWS; ++at) halves[at] += (tile[level][at] < mine[at]) + (tile[level][at] <= mine[at]);
        for (std::int64_t at = 0; at < width; ++at) rank[one * draws + first + at] += 0.5f * halves[at];
      }
    }
  return true;
}
