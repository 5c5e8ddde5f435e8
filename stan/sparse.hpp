// A matrix with a few dense columns and the rest by rows, as `matrix_data` in riskfit/engine/bundle.py writes it.
#pragma once

#include "bundle.hpp"

namespace riskfit {

class Sparse {
 public:
  Sparse(const Bundle& data, const std::string& prefix)
      : dense_column_(data.ints.at(prefix + "dense_column")),
        row_(data.ints.at(prefix + "row")),
        start_(data.ints.at(prefix + "start")),
        column_(data.ints.at(prefix + "column")),
        dense_(data.reals.at(prefix + "dense")),
        value_(data.reals.at(prefix + "value")),
        height_(data.shapes.at(prefix + "dense")[0]) {}

  bool empty() const { return dense_column_.empty() && row_.empty(); }

  // y += A x
  void add_product(const double* x, double* y) const { add<true, false>(x, y, nullptr, nullptr); }
  // y += A' x
  void add_transposed_product(const double* x, double* y) const { add<false, true>(nullptr, nullptr, x, y); }
  // y += (A + A') x, in one pass over A
  void add_symmetric_product(const double* x, double* y) const { add<true, true>(x, y, x, y); }

 private:
  std::vector<int> dense_column_, row_, start_, column_;  // `row_` lists those that have sparse entries
  std::vector<double> dense_, value_;
  int height_;

  template <bool PLAIN, bool TRANSPOSED>
  void add(const double* x, double* y, const double* by_row, double* by_column) const {
    const double* dense = dense_.data();
    for (int column : dense_column_) {
      const double factor = PLAIN ? x[column] : 0;
      double total = 0;
#pragma omp simd reduction(+ : total) simdlen(32)
      for (int row = 0; row < height_; ++row) {
        if (PLAIN) y[row] += dense[row] * factor;
        if (TRANSPOSED) total += dense[row] * by_row[row];
      }
      if (TRANSPOSED) by_column[column] += total;
      dense += height_;
    }
    for (size_t at = 0; at < row_.size(); ++at) {
      const double factor = TRANSPOSED ? by_row[row_[at]] : 0;
      double total = 0;
      for (int entry = start_[at], end = start_[at + 1]; entry < end; ++entry) {
        const double value = value_[entry];
        if (PLAIN) total += value * x[column_[entry]];
        if (TRANSPOSED) by_column[column_[entry]] += value * factor;
      }
      if (PLAIN) y[row_[at]] += total;
    }
  }
};

}  // namespace riskfit
