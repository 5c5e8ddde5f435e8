// A sparse Cholesky factor with a fixed pattern, and its reverse-mode derivative (Smith 1995).
#pragma once

#include "batch.hpp"
#include "levels.hpp"

namespace riskfit {

inline double sum(double value) { return value; }

// With a `Vector` for its numbers, it factors several matrices of one pattern at once.
template <typename Number>
class Cholesky {
 public:
  // By `slot`. Both hold the lower triangle of the matrix before `factor`.
  std::vector<Number> value, adjoint;

  Cholesky(int size, const std::vector<int>& rows, const std::vector<int>& columns) : size_(size), inverse_(size) {
    std::vector<std::vector<int>> pattern(size);
    for (size_t entry = 0; entry < rows.size(); ++entry) pattern[columns[entry]].push_back(rows[entry]);
    const auto tidy = [&](int column) -> auto& {
      auto& own = pattern[column];
      own.push_back(column);
      std::sort(own.begin(), own.end());
      own.erase(std::unique(own.begin(), own.end()), own.end());
      return own;
    };
    for (int column = 0; column < size; ++column) tidy(column);
    for (int effects = 1; IS_SCALAR && effects <= MOST_EFFECTS; ++effects)
      if (Levels levels(pattern, effects); levels.saving() > levels_.saving()) levels_ = std::move(levels);
    const std::vector<int>& border = levels_.border;
    if (!border.empty()) pattern[border[0]].insert(pattern[border[0]].end(), border.begin(), border.end());
    first_ = levels_.columns();
    row_.resize(levels_.slots()), start_.resize(first_);
    for (int column = first_; column < size; ++column) {
      auto& own = tidy(column);
      start_.push_back(row_.size());
      row_.insert(row_.end(), own.begin(), own.end());
      if (own.size() > 1) pattern[own[1]].insert(pattern[own[1]].end(), own.begin() + 2, own.end());
      own = {};
    }
    start_.push_back(row_.size());
    value.resize(row_.size());
    adjoint.resize(row_.size());
    for (size_t b = 0; b < border.size(); ++b)
      for (size_t a = b; a < border.size(); ++a) border_slots_.push_back(slot(border[a], border[b]));
  }

  int slot(int row, int column) const {
    if (column < first_) return levels_.slot(row, column);
    return std::lower_bound(&row_[start_[column]], row_.data() + start_[column + 1], row) - row_.data();
  }

  // Gives the log determinant of the factor, or NaN if the matrix is not positive definite.
  double factor() {
    Number* const entries = value.data();
    Determinant determinant;
    if constexpr (IS_SCALAR) levels_.factor(entries, border_slots_.data(), determinant);
    for (int column = first_; column < size_; ++column) {
      const int first = start_[column], end = start_[column + 1];
      const Number inverse = inverse_[column] = 1 / determinant.root(entries[first]);
      for (int a = first + 1; a < end; ++a) entries[a] *= inverse;
      for (int b = first + 1; b < end; ++b) {
        const Number factor = entries[b];
        for_updates(b, end, [&](int a, int target) { entries[target] -= entries[a] * factor; });
      }
    }
    return determinant.value();
  }

  // x = inv(L) x
  void solve(Number* x) {
    if constexpr (IS_SCALAR) levels_.solve(value.data(), x);
    for (int column = first_; column < size_; ++column) {
      const Number solved = x[column] *= inverse_[column];
      for (int a = start_[column] + 1; a < start_[column + 1]; ++a) x[row_[a]] -= value[a] * solved;
    }
  }

  // x = inv(L') x
  void solve_transposed(Number* x) {
    for (int column = size_ - 1; column >= first_; --column) {
      Number rest = x[column];
      for (int a = start_[column + 1] - 1; a > start_[column]; --a) rest -= value[a] * x[row_[a]];
      x[column] = rest * inverse_[column];
    }
    if constexpr (IS_SCALAR) levels_.solve_transposed(value.data(), x);
  }

  // Sets `adjoint` to that of the matrix, where the factor's is -(a b' + c d') - weight / diagonal.
  void reverse(const Number* a, const Number* b, const Number* c, const Number* d, double weight) {
    const Number* const entries = value.data();
    Number* const bar = adjoint.data();
    for (int column = size_ - 1; column >= first_; --column) {
      const int first = start_[column], end = start_[column + 1];
      for (int at = first; at < end; ++at) bar[at] = -a[row_[at]] * b[column] - c[row_[at]] * d[column];
      const Number inverse = inverse_[column];
      Number through_pivot = weight + Number{};
      for (int at = first + 1; at < end; ++at) {
        const Number factor = entries[at];
        Number own{};
        for_updates(at, end, [&](int other, int target) {
          bar[other] -= bar[target] * factor;
          own += bar[target] * entries[other];
        });
        through_pivot += (bar[at] - own) * factor;
        bar[at] = (bar[at] - own) * inverse;
      }
      bar[first] = 0.5 * inverse * (bar[first] - through_pivot * inverse);
    }
    if constexpr (IS_SCALAR) levels_.reverse(entries, bar, border_slots_.data(), a, b, c, d, weight);
  }

 private:
  static constexpr bool IS_SCALAR = std::is_same_v<Number, double>;
  static constexpr int MOST_EFFECTS = 6;

  Levels levels_{{}, 1};
  int size_, first_;  // the columns before this one are the levels'
  std::vector<int> start_, row_, border_slots_;
  std::vector<Number> inverse_;

  // Pairs each entry of a column, from `from` down, with the entry that it updates in column row_[from].
  template <typename Update>
  void for_updates(int from, int end, Update update) const {
    for (int at = from, target = start_[row_[from]]; at < end; ++at, ++target) {
      while (row_[target] != row_[at]) ++target;
      update(at, target);
    }
  }
};

}  // namespace riskfit
