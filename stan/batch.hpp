// Arithmetic on a batch of rows, in the widest vectors that the CPU has.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

#define RISKFIT_INLINE inline __attribute__((always_inline))
#define EACH_VECTOR _Pragma("GCC unroll 4") for (int v = 0; v < VECTORS; ++v)

// cells.cpp is compiled a second time in single precision. The namespace keeps the two sets of names apart.
#ifndef RISKFIT_REAL
#define RISKFIT_REAL double
#endif
#define RISKFIT_JOINED(a, b) a##b
#define RISKFIT_NAMED(real) RISKFIT_JOINED(in_, real)
#define RISKFIT_PRECISION RISKFIT_NAMED(RISKFIT_REAL)

namespace riskfit {
inline namespace RISKFIT_PRECISION {

using Real = RISKFIT_REAL;
constexpr bool IS_ROUGH = sizeof(Real) == 4;

#if defined(__AVX512F__)
constexpr int VECTOR_BYTES = 64;
#elif defined(__AVX__)
constexpr int VECTOR_BYTES = 32;
#else
constexpr int VECTOR_BYTES = 16;
#endif
// Several vectors side by side hide the latency of the long chains in exp and log.
constexpr int WIDTH = VECTOR_BYTES / sizeof(Real), LANES = VECTOR_BYTES / 2, VECTORS = LANES / WIDTH;

using Word = std::conditional_t<IS_ROUGH, std::uint32_t, std::uint64_t>;
using Vector = Real __attribute__((vector_size(VECTOR_BYTES)));
using UnsignedBits = Word __attribute__((vector_size(VECTOR_BYTES)));

struct Batch {
  Vector part[VECTORS];

  Batch() = default;
  RISKFIT_INLINE Batch(double value) { EACH_VECTOR part[v] = Real(value) - Vector{}; }
  Real& operator[](int lane) { return reinterpret_cast<Real*>(part)[lane]; }
  Real operator[](int lane) const { return reinterpret_cast<const Real*>(part)[lane]; }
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

RISKFIT_INLINE Vector fold(const Batch& a) {
  const Vector half = a.part[0] + a.part[1];
  return VECTORS == 2 ? half : half + (a.part[VECTORS - 2] + a.part[VECTORS - 1]);
}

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

inline Real* lanes(Batches& batches) { return &batches[0][0]; }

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

using Limits = std::numeric_limits<Real>;
constexpr int FRACTION_BITS = Limits::digits - 1, BIAS = Limits::max_exponent - 1;
constexpr double LOG_2_HIGH = 0x1.62e42feep-1, LOG_2_LOW = 0x1.a39ef35793c76p-33;
// From here on, the numbers are the whole numbers, and each is held in the low bits.
constexpr double WHOLE = Word(1) << FRACTION_BITS, ROUNDER = 1.5 * WHOLE;
// The series give sixteen digits, or five where they are rough.
constexpr int EXP_ORDER = IS_ROUGH ? 5 : 12, LOG_ORDER = IS_ROUGH ? 5 : 19;
constexpr double MOST_EXPONENT = IS_ROUGH ? 88 : 709;

constexpr double factorial(int n) { return n ? n * factorial(n - 1) : 1; }

// exp(x) = power (1 + rest), with power a power of two. x is held to where that is a normal number.
RISKFIT_INLINE void split_exp(const Batch& unbounded, Batch& power, Batch& rest) {
  const Batch x = min(max(unbounded, 1 - MOST_EXPONENT), MOST_EXPONENT);
  const Batch rounded = x * 0x1.71547652b82fep0 + ROUNDER, k = rounded - ROUNDER;
  const Batch r = IS_ROUGH ? x - k * LOG_2_HIGH : x - k * LOG_2_HIGH - k * LOG_2_LOW;
  constexpr double LAST = 1 / factorial(EXP_ORDER);  // of Taylor's series
  double coefficient = LAST;
  Batch series = coefficient;
#pragma GCC unroll 12
  for (int order = EXP_ORDER; order > 1; --order) series = series * r + (coefficient *= order);
  rest = series * r;
  EACH_VECTOR power.part[v] = (Vector)(((UnsignedBits)rounded.part[v] + BIAS) << FRACTION_BITS);
}

// x = 2^k mantissa, with the mantissa between √½ and √2.
RISKFIT_INLINE void split_log(const Batch& x, Batch& k, Batch& mantissa) {
  const auto bits = [](double value) { return (UnsignedBits)(Real(value) - Vector{}); };
  EACH_VECTOR {
    const UnsignedBits exponent = ((UnsignedBits)x.part[v] + (bits(1) - bits(0x1.6a09e667f3bcdp-1))) >> FRACTION_BITS;
    mantissa.part[v] = (Vector)((UnsignedBits)x.part[v] - (exponent << FRACTION_BITS) + bits(1));
    k.part[v] = (Vector)(exponent | bits(WHOLE)) - Real(WHOLE + BIAS);
  }
}

// k log 2 + log(1 + f), by the series of 2 atanh(f / (2 + f)).
RISKFIT_INLINE Batch join_log(const Batch& k, const Batch& f) {
  const Batch s = f / (2.0 + f), square = s * s;
  Batch series = 2.0 / LOG_ORDER;
#pragma GCC unroll 9
  for (int order = LOG_ORDER - 2; order > 0; order -= 2) series = series * square + 2.0 / order;
  return k * (LOG_2_HIGH + LOG_2_LOW) + s * series;
}

// Zero for a usable argument of log and otherwise NaN, which the sampler rejects.
RISKFIT_INLINE Batch poison(const Batch& x) { return if_less(x, Limits::min(), __builtin_nan(""), x - x); }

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

}  // namespace RISKFIT_PRECISION
}  // namespace riskfit
