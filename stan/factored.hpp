// The stage that factorises its precision matrix at every gradient, or only once where no SD enters it.
#pragma once

#include <numeric>
#include <optional>

#include "cholesky.hpp"
#include "sparse.hpp"
#include "stage.hpp"

namespace riskfit {

// A stage's matrix, as a list of the entries of its lower triangle.
struct Entries {
  const std::vector<int>&position, &row, &column, &hyper;  // the first is in x, in the order of elimination
  const std::vector<double>&multiplier, &fixed, &information, &pull;
};

// Whole sets of effects that share no entry with any other, such as one site's. Each number has a lane for each of
// several sets with the same pattern.
template <typename Number>
class Factor {
 public:
  // `chosen` lists entries, with the twins of one in the other lanes straight after it.
  Factor(const Entries& all, const std::vector<int>& chosen) {
    std::map<int, const int*> diagonal;
    for (size_t at = 0; at < chosen.size(); at += N)
      if (all.row[chosen[at]] == all.column[chosen[at]]) diagonal[all.row[chosen[at]]] = &chosen[at];
    std::vector<int> local(all.position.size()), rows, columns;
    for (const auto& [row, twins] : diagonal) {
      local[row] = size_++;
      for (int lane = 0; lane < N; ++lane)
        place_.push_back(all.row[twins[lane]]), position_.push_back(all.position[place_.back()]);
      pull_.push_back(gather(all.pull.data(), &place_[N * local[row]]));
    }
    for (size_t at = 0; at < chosen.size(); at += N)
      rows.push_back(local[all.row[chosen[at]]]), columns.push_back(local[all.column[chosen[at]]]);
    cholesky_ = Cholesky<Number>(size_, rows, columns);
    fixed_ = information_ = cholesky_.value;
    std::map<std::pair<int, bool>, std::vector<Entry>> parts;
    for (size_t at = 0; at < rows.size(); ++at) {
      const int *twins = &chosen[N * at], row = rows[at], column = columns[at], slot = cholesky_.slot(row, column);
      fixed_[slot] += gather(all.fixed.data(), twins);
      information_[slot] += gather(all.information.data(), twins);
      if (const int hyper = all.hyper[*twins])
        parts[{hyper, row == column}].push_back({row, column, slot, gather(all.multiplier.data(), twins)});
    }
    for (auto& [key, entries] : parts) precision_.push_back({key.first, key.second, std::move(entries)});
    residual_ = solved_ = x_ = e_adjoint_ = linear_adjoint_ = std::vector<Number>(size_);
  }

  void factor(double scale, const double* hyper) {
    double* const values = reinterpret_cast<double*>(cholesky_.value.data());
#pragma omp simd
    for (size_t at = 0; at < N * fixed_.size(); ++at) values[at] = flat(fixed_)[at] + scale * flat(information_)[at];
    for (const PrecisionPart& part : precision_) {
      const double number = hyper[part.hyper];
      for (const auto& entry : part.entries) cholesky_.value[entry.slot] += number * entry.multiplier;
    }
    log_determinant_ = cholesky_.factor();
  }

  double forward(double scale, const double* residual, const double* e, double* known, const double* hyper) {
    for (int at = 0; at < size_; ++at)
      solved_[at] = pull_[at] + scale * (residual_[at] = gather(residual, &place_[N * at]));
    cholesky_.solve(solved_.data());
    for (int at = 0; at < size_; ++at) x_[at] = solved_[at] + gather(e, &position_[N * at]);
    cholesky_.solve_transposed(x_.data());
    scatter(x_, known, position_);
    double result = -log_determinant_;
    for (PrecisionPart& part : precision_) {
      Number squares{};
      for (const auto& entry : part.entries) squares += entry.multiplier * x_[entry.row] * x_[entry.column];
      part.half_squares = sum(squares) / (part.is_diagonal ? 2 : 1);
      result -= hyper[part.hyper] * part.half_squares;
    }
    return result;
  }

  void to_e(double weight, const double* hyper, const double* known_adjoint, double* e_out) {
    for (int at = 0; at < size_; ++at) e_adjoint_[at] = gather(known_adjoint, &position_[N * at]);
    for (const PrecisionPart& part : precision_) {
      const double pressure = weight * hyper[part.hyper];
      for (const auto& entry : part.entries) {
        e_adjoint_[entry.row] -= pressure * entry.multiplier * x_[entry.column];
        if (!part.is_diagonal) e_adjoint_[entry.column] -= pressure * entry.multiplier * x_[entry.row];
      }
    }
    cholesky_.solve(e_adjoint_.data());
    scatter(e_adjoint_, e_out, position_);
  }

  void to_residual(double* adjoint) {
    linear_adjoint_ = e_adjoint_;
    cholesky_.solve_transposed(linear_adjoint_.data());
    scatter(linear_adjoint_, adjoint, place_);
  }

  void to_hyper(double weight, double* hyper_adjoint) {
    cholesky_.reverse(x_.data(), e_adjoint_.data(), linear_adjoint_.data(), solved_.data(), weight);
    hyper_adjoint[0] += dot(linear_adjoint_, residual_) + dot(cholesky_.adjoint, information_);
    for (const PrecisionPart& part : precision_) {
      Number total{};
      for (const auto& entry : part.entries) total += entry.multiplier * cholesky_.adjoint[entry.slot];
      hyper_adjoint[part.hyper] += sum(total) - weight * part.half_squares;
    }
  }

 private:
  static constexpr int N = sizeof(Number) / sizeof(double);
  struct Entry {
    int row, column, slot;
    Number multiplier;
  };
  // The entries of the effects' precision that one number in `hyper` multiplies: on the diagonal, or below it.
  struct PrecisionPart {
    int hyper;
    bool is_diagonal;
    std::vector<Entry> entries;
    double half_squares = 0;  // its share of u' precision u / 2, for each unit of that number
  };

  int size_ = 0;
  std::vector<int> place_, position_;  // in the stage and in x, of each lane of each effect
  Cholesky<Number> cholesky_{0, {}, {}};
  std::vector<Number> fixed_, information_;  // on the factor's pattern
  std::vector<PrecisionPart> precision_;
  double log_determinant_ = 0;
  std::vector<Number> pull_, residual_, solved_, x_, e_adjoint_, linear_adjoint_;

  static RISKFIT_INLINE Number gather(const double* values, const int* at) {
    if constexpr (N == 1) return values[*at];
    else {
      Number lanes{};
#pragma GCC unroll 8
      for (int lane = 0; lane < N; ++lane) lanes[lane] = values[at[lane]];
      return lanes;
    }
  }

  static const double* flat(const std::vector<Number>& numbers) {
    return reinterpret_cast<const double*>(numbers.data());
  }

  static void scatter(const std::vector<Number>& numbers, double* values, const std::vector<int>& places) {
    for (size_t at = 0; at < places.size(); ++at) values[places[at]] = flat(numbers)[at];
  }

  static double dot(const std::vector<Number>& a, const std::vector<Number>& b) {
    double total = 0;
#pragma omp simd reduction(+ : total)
    for (size_t at = 0; at < N * a.size(); ++at) total += flat(a)[at] * flat(b)[at];
    return total;
  }
};

// Gives the entries of the sets that can fill a vector's lanes with others of their pattern, and then the rest.
inline std::pair<std::vector<int>, std::vector<int>> in_lanes(const Entries& all) {
  std::vector<int> set(all.position.size()), local(set.size()), count(set.size());
  std::iota(set.begin(), set.end(), 0);
  const auto set_of = [&](int at) {
    while (set[at] != at) at = set[at] = set[set[at]];
    return at;
  };
  for (size_t entry = 0; entry < all.row.size(); ++entry) set[set_of(all.column[entry])] = set_of(all.row[entry]);
  for (size_t at = 0; at < set.size(); ++at) local[at] = count[set_of(at)]++;
  std::vector<std::vector<int>> entries(set.size());
  for (size_t entry = 0; entry < all.row.size(); ++entry) entries[set_of(all.row[entry])].push_back(entry);

  std::map<std::vector<int>, std::vector<const std::vector<int>*>> waiting;
  std::vector<int> shared, alone;
  for (const auto& own : entries) {
    std::vector<int> pattern;
    for (int entry : own)
      pattern.insert(pattern.end(), {local[all.row[entry]], local[all.column[entry]], all.hyper[entry]});
    auto& twins = waiting[pattern];
    twins.push_back(&own);
    if (twins.size() < WIDTH) continue;
    for (size_t at = 0; at < own.size(); ++at)
      for (const auto* twin : twins) shared.push_back((*twin)[at]);
    twins.clear();
  }
  for (const auto& [pattern, twins] : waiting)
    for (const auto* own : twins) alone.insert(alone.end(), own->begin(), own->end());
  return {shared, alone};
}

struct FactoredStage : Stage {
  bool is_static;  // the factor is computed once, with a scale of one
  std::vector<double> score, residual;
  Sparse coupling;
  std::optional<Factor<Vector>> shared;
  std::optional<Factor<double>> alone;

  template <typename Step>
  void each(Step step) {
    if (shared) step(*shared);
    if (alone) step(*alone);
  }

  FactoredStage(const Bundle& data, const std::string& prefix)
      : is_static(data.integer(prefix + "is_static")),
        score(data.reals.at(prefix + "score")),
        coupling(data, prefix + "coupling.") {
    const auto ints = [&](const char* name) -> auto& { return data.ints.at(prefix + name); };
    const auto reals = [&](const char* name) -> auto& { return data.reals.at(prefix + name); };
    const Entries all{ints("position"),    ints("row"),    ints("column"),       ints("hyper"),
                      reals("multiplier"), reals("fixed"), reals("information"), reals("pull")};
    const auto [together, apart] = in_lanes(all);
    if (!together.empty()) shared.emplace(all, together);
    if (!apart.empty()) alone.emplace(all, apart);
    if (is_static) each([](auto& part) { part.factor(1, nullptr); });
  }

  double forward(const double* e, double* known, const double* hyper) override {
    const double scale = is_static ? 1 : hyper[0];
    residual = score;
    coupling.add_product(known, residual.data());
    double result = 0;
    each([&](auto& part) {
      if (!is_static) part.factor(scale, hyper);
      result += part.forward(scale, residual.data(), e, known, hyper);
    });
    return result;
  }

  void reverse(double weight, const double* hyper, double* known_adjoint, double* hyper_adjoint,
               double* e_out) override {
    each([&](auto& part) { part.to_e(weight, hyper, known_adjoint, e_out); });
    if (is_static && coupling.empty()) return;
    each([&](auto& part) { part.to_residual(residual.data()); });
    if (!is_static) {
      for (double& adjoint : residual) adjoint *= hyper[0];
      each([&](auto& part) { part.to_hyper(weight, hyper_adjoint); });
    }
    coupling.add_transposed_product(residual.data(), known_adjoint);
  }
};

}  // namespace riskfit
