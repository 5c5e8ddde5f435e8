// Arithmetic on a batch of rows, in the widest vectors that the CPU has.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#define RISKFIT_INLINE inline __attribute__((always_inline))
#define EACH_VECTOR _Pragma("GCC unroll 4") for (int v = 0; v < VECTORS; ++v)

namespace riskfit {

#if defined(__AVX512F__)
constexpr int WIDTH = 8;
#elif defined(__AVX__)
constexpr int WIDTH = 4;
#else
constexpr int WIDTH = 2;
#endif
// Several vectors side by side hide the latency of the long chains in exp and log.
constexpr int VECTORS = 4, LANES = WIDTH * VECTORS;

using Vector = double __attribute__((vector_size(8 * WIDTH)));
using Bits = std::int64_t __attribute__((vector_size(8 * WIDTH)));
using UnsignedBits = std::uint64_t __attribute__((vector_size(8 * WIDTH)));

struct Batch {
  Vector part[VECTORS];

  Batch() = default;
  RISKFIT_INLINE Batch(double value) { EACH_VECTOR part[v] = value - Vector{}; }
  double& operator[](int lane) { return reinterpret_cast<double*>(part)[lane]; }
  double operator[](int lane) const { return reinterpret_cast<const double*>(part)[lane]; }
};

#define RISKFIT_OPERATOR(op)                                                 \
  RISKFIT_INLINE Batch operator op(const Batch& a, const Batch& b) {         \
    Batch result;                                                            \
    EACH_VECTOR result.part[v] = a.part[v] op b.part[v];                     \
    return result;                                                           \
  }                                                                          \
  RISKFIT_INLINE void operator op##=(Batch & a, const Batch & b) { a = a op b; }
RISKFIT_OPERATOR(+)
RISKFIT_OPERATOR(-)
RISKFIT_OPERATOR(*)
RISKFIT_OPERATOR(/)
#undef RISKFIT_OPERATOR

RISKFIT_INLINE Batch operator-(const Batch& a) { return 0.0 - a; }

// Lane by lane, a < b ? yes : no.
RISKFIT_INLINE Batch if_less(const Batch& a, const Batch& b, const Batch& yes, const Batch& no) {
  Batch result;
  EACH_VECTOR result.part[v] = a.part[v] < b.part[v] ? yes.part[v] : no.part[v];
  return result;
}

// Both pass on a NaN in their first argument.
RISKFIT_INLINE Batch min(const Batch& a, const Batch& b) { return if_less(b, a, b, a); }
RISKFIT_INLINE Batch max(const Batch& a, const Batch& b) { return if_less(a, b, b, a); }

RISKFIT_INLINE Vector fold(const Batch& a) { return (a.part[0] + a.part[1]) + (a.part[2] + a.part[3]); }

RISKFIT_INLINE double sum(const Vector& a) {
  double total = 0;
  for (int lane = 0; lane < WIDTH; ++lane) total += a[lane];
  return total;
}

using Batches = std::vector<Batch>;

// A sparse matrix, as `by_rows` in riskfit/compiled.py lays it out.
struct Rows {
  const std::int64_t *start, *column;
  const double* value;
};

inline double* lanes(Batches& batches) { return &batches[0][0]; }

// The last batch is filled up with zeros.
inline Batches batched(const std::vector<double>& values) {
  Batches batches((values.size() + LANES - 1) / LANES, 0.0);
  std::copy(values.begin(), values.end(), lanes(batches));
  return batches;
}

RISKFIT_INLINE Batch inverse_sqrt(const Batch& x) {
  Batch root;
#pragma omp simd simdlen(WIDTH)
  for (int lane = 0; lane < LANES; ++lane) root[lane] = __builtin_sqrt(x[lane]);
  return 1.0 / root;
}

namespace detail {

constexpr double LOG_2_HIGH = 0x1.62e42feep-1, LOG_2_LOW = 0x1.a39ef35793c76p-33;
// Adding this rounds a double to a whole number and leaves that in the low bits.
constexpr double ROUNDER = 0x1.8p52;

// exp(x) = power (1 + rest), with power a power of two. x is held to where that is a normal number.
RISKFIT_INLINE void split_exp(const Batch& unbounded, Batch& power, Batch& rest) {
  const Batch x = min(max(unbounded, -708.0), 709.0);
  const Batch rounded = x * 0x1.71547652b82fep0 + ROUNDER, k = rounded - ROUNDER;
  const Batch r = x - k * LOG_2_HIGH - k * LOG_2_LOW;
  double coefficient = 1.0 / 479001600;  // Taylor's series, from 1/12! up
  Batch series = coefficient;
#pragma GCC unroll 12
  for (int order = 12; order > 1; --order) series = series * r + (coefficient *= order);
  rest = series * r;
  EACH_VECTOR power.part[v] = (Vector)(((UnsignedBits)rounded.part[v] + 1023) << 52);
}

// x = 2^k mantissa, with the mantissa between √½ and √2.
RISKFIT_INLINE void split_log(const Batch& x, Batch& k, Batch& mantissa) {
  constexpr std::uint64_t ONE = 0x3ff0000000000000, ROOT_HALF = 0x3fe6a09e667f3bcd;
  EACH_VECTOR {
    const UnsignedBits exponent = ((UnsignedBits)x.part[v] + (ONE - ROOT_HALF)) >> 52;
    mantissa.part[v] = (Vector)((UnsignedBits)x.part[v] - (exponent << 52) + ONE);
    k.part[v] = (Vector)(exponent | 0x4330000000000000) - (0x1p52 + 1023);
  }
}

// k log 2 + log(1 + f), by the series of 2 atanh(f / (2 + f)).
RISKFIT_INLINE Batch join_log(const Batch& k, const Batch& f) {
  const Batch s = f / (2.0 + f), square = s * s;
  Batch series = 2.0 / 19;
#pragma GCC unroll 9
  for (int order = 17; order > 0; order -= 2) series = series * square + 2.0 / order;
  return k * (LOG_2_HIGH + LOG_2_LOW) + s * series;
}

// Zero for a usable argument of log and otherwise NaN, which the sampler rejects.
RISKFIT_INLINE Batch poison(const Batch& x) { return if_less(x, 0x1p-1022, __builtin_nan(""), x - x); }

}  // namespace detail

RISKFIT_INLINE Batch exp(const Batch& x) {
  Batch power, rest;
  detail::split_exp(x, power, rest);
  return power * rest + power;
}

RISKFIT_INLINE Batch expm1(const Batch& x) {
  Batch power, rest;
  detail::split_exp(x, power, rest);
  return power * rest + (power - 1.0);
}

RISKFIT_INLINE Batch log(const Batch& x) {
  Batch k, mantissa;
  detail::split_log(x, k, mantissa);
  return detail::join_log(k, mantissa - 1.0) + detail::poison(x);
}

// For x >= 0.
RISKFIT_INLINE Batch log1p(const Batch& x) {
  Batch k, mantissa;
  detail::split_log(1.0 + x, k, mantissa);
  return detail::join_log(k, if_less(k, 0.5, x, mantissa - 1.0)) + (x - x);
}

// For x between 0 and 1, where the exponent is 0 or 1.
RISKFIT_INLINE Batch log1p_of_fraction(const Batch& x) {
  return detail::join_log(if_less(x, 0.4142, 0.0, 1.0), if_less(x, 0.4142, x, 0.5 * x - 0.5));
}

}  // namespace riskfit
