// The leading columns of a Cholesky factor, where they belong to levels that share only the later rows.
// Four levels are eliminated side by side, as dense columns. riskfit/engine/elimination.py puts them in that order.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace riskfit {

constexpr int ABREAST = 4;

// The log of the product of a factor's pivots, with few calls of log.
class Determinant {
 public:
  // Gives the pivot, or one in each lane, from its square.
  template <typename Number>
  Number root(Number square) {
    double* const lanes = reinterpret_cast<double*>(&square);
    double product = 1;
#pragma GCC unroll 8
    for (size_t lane = 0; lane < sizeof square / sizeof(double); ++lane) lanes[lane] = std::sqrt(lanes[lane]);
#pragma GCC unroll 8
    for (size_t lane = 0; lane < sizeof square / sizeof(double); ++lane) product *= lanes[lane];
    product_ *= product;
    if (!(product_ > 1e-50 && product_ < 1e50)) total_ += std::log(product_), product_ = 1;
    return square;
  }

  double value() const { return total_ + std::log(product_); }

 private:
  double total_ = 0, product_ = 1;
};

class Levels {
 public:
  std::vector<int> border;  // the later rows that any of the levels reach

  // Takes as many columns as it can, for levels of this many effects. `pattern` has each column's rows, in order.
  Levels(const std::vector<std::vector<int>>& pattern, int effects) : effects_(effects) {
    const int width = effects * ABREAST;
    int end = pattern.size();
    for (int column = 0; column < end; ++column)
      for (int row : pattern[column])
        if (row / width != column / width || row % ABREAST != column % ABREAST) end = std::min(end, row);
    batches_ = end / width;
    std::vector<bool> is_reached(pattern.size());
    for (int column = 0; column < columns(); ++column) {
      for (int row : pattern[column]) is_reached[row] = true;
      saving_ += cost(pattern[column].size());
    }
    for (size_t row = columns(); row < pattern.size(); ++row)
      if (is_reached[row]) border.push_back(row);
    height_ = effects + border.size();
    saving_ -= 1.5 * batches_ * effects * cost(height_);
    if (saving_ <= 0) saving_ = batches_ = height_ = effects_ = 0, border.clear();
    work_.resize(height_ * (height_ + 2));
  }

  double saving() const { return saving_; }
  int columns() const { return batches_ * effects_ * ABREAST; }
  int slots() const { return columns() * height_; }

  int slot(int row, int column) const {
    const int below = std::lower_bound(border.begin(), border.end(), row) - border.begin();
    const int place = row < columns() ? row / ABREAST % effects_ : effects_ + below;
    return (column / ABREAST * height_ + place) * ABREAST + column % ABREAST;
  }

  // It keeps the inverses of the pivots. `shared` has the slots of the border's lower triangle, by columns.
  void factor(double* entries, const int* shared, Determinant& determinant) {
    std::fill(work_.begin(), work_.end(), Held{});
    for (int at = 0; at < batches_ * effects_; ++at) {
      const int own = at % effects_;
      Four *column = fours(entries) + at * height_, inverse = column[own] = 1 / determinant.root(column[own]);
      for (int a = own + 1; a < height_; ++a) column[a] *= inverse;
      for (int b = own + 1; b < height_; ++b) {
        Four *target = updated(column, own, b), factor = column[b];
        for (int a = b; a < height_; ++a) target[a] -= column[a] * factor;
      }
    }
    for (int b = effects_; b < height_; ++b)
      for (int a = b; a < height_; ++a) entries[*shared++] += sum(work()[b * height_ + a]);
  }

  void solve(const double* entries, double* x) {
    Four* const totals = work();
    std::fill_n(work_.begin(), height_, Held{});
    for (int at = 0; at < batches_ * effects_; ++at) {
      const int own = at % effects_;
      const Four *column = fours(entries) + at * height_, solved = fours(x)[at] *= column[own];
      for (int a = own + 1; a < effects_; ++a) fours(x)[at - own + a] -= column[a] * solved;
      for (int a = effects_; a < height_; ++a) totals[a] += column[a] * solved;
    }
    for (int a = effects_; a < height_; ++a) x[border[a - effects_]] -= sum(totals[a]);
  }

  void solve_transposed(const double* entries, double* x) {
    const Four* const known = spread(x, 0);
    for (int at = batches_ * effects_ - 1; at >= 0; --at) {
      const int own = at % effects_;
      const Four* column = fours(entries) + at * height_;
      Four rest = fours(x)[at];
      for (int a = effects_; a < height_; ++a) rest -= column[a] * known[a];
      for (int a = own + 1; a < effects_; ++a) rest -= column[a] * fours(x)[at - own + a];
      fours(x)[at] = rest * column[own];
    }
  }

  // As `Cholesky::reverse`, which has set the adjoints of the later columns.
  void reverse(const double* entries, double* adjoint, const int* shared, const double* p, const double* q,
               const double* r, const double* s, double weight) {
    for (int b = effects_; b < height_; ++b)
      for (int a = b; a < height_; ++a) work()[b * height_ + a] = adjoint[*shared++] - Four{};
    const Four *border_p = spread(p, height_), *border_r = spread(r, height_ + 1);
    for (int at = batches_ * effects_ - 1; at >= 0; --at) {
      const int own = at % effects_;
      const Four *column = fours(entries) + at * height_, inverse = column[own], u = fours(q)[at], v = fours(s)[at];
      Four *bar = fours(adjoint) + at * height_, through_pivot = weight - Four{};
      for (int a = own; a < effects_; ++a) bar[a] = -fours(p)[at - own + a] * u - fours(r)[at - own + a] * v;
      for (int a = effects_; a < height_; ++a) bar[a] = -border_p[a] * u - border_r[a] * v;
      for (int b = own + 1; b < height_; ++b) {
        const Four *target = updated(bar, own, b), factor = column[b];
        Four total{};
        for (int a = b; a < height_; ++a) bar[a] -= target[a] * factor, total += target[a] * column[a];
        through_pivot += (bar[b] - total) * factor;
        bar[b] = (bar[b] - total) * inverse;
      }
      bar[own] = 0.5 * inverse * (bar[own] - through_pivot * inverse);
    }
  }

 private:
  typedef double Four __attribute__((vector_size(8 * ABREAST), aligned(8)));
  struct alignas(8 * ABREAST) Held {
    double lanes[ABREAST];
  };

  int effects_, batches_, height_;
  double saving_ = 0;
  std::vector<Held> work_;

  // Of a column of this length, in updates of one entry.
  static double cost(double length) { return length * length / 2 + 3 * length + 10; }
  static Four* fours(const double* values) { return reinterpret_cast<Four*>(const_cast<double*>(values)); }
  static double sum(const Four& four) { return (four[0] + four[1]) + (four[2] + four[3]); }
  Four* work() { return reinterpret_cast<Four*>(work_.data()); }

  // The column that row b of this one updates: a later one of the same levels, or one of the border's.
  Four* updated(Four* column, int own, int b) { return b < effects_ ? column + (b - own) * height_ : work() + b * height_; }

  // Copies the border's values to every lane, in this column of the work space.
  const Four* spread(const double* x, int column) {
    Four* const values = work() + column * height_;
    for (int a = effects_; a < height_; ++a) values[a] = x[border[a - effects_]] - Four{};
    return values;
  }
};

}  // namespace riskfit
