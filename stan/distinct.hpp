// Finds the equal rows of a table by their 64-bit hashes. Among a million different rows, the chance of any clash
// is 3 in 10^8.
#pragma once

#include <cstdint>
#include <cstring>
#include <vector>

namespace riskfit {

// The finaliser of SplitMix64: one to one, and every input bit reaches every output bit.
inline std::uint64_t mixed(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

inline std::uint64_t hashed(std::uint64_t hash, double value) {
  std::uint64_t bits;
  value += 0.0;  // which makes -0.0 and 0.0 alike
  std::memcpy(&bits, &value, sizeof bits);
  return mixed(hash ^ bits);
}

// Those of a sparse row are added up, so their order does not matter.
inline std::uint64_t cell_hash(std::int64_t column, double value) { return hashed(mixed(column + 1), value); }

// Gives the first of each set of equal rows, in their order, and writes each row's position among those.
inline std::vector<std::int64_t> distinct(const std::uint64_t* hash, std::int64_t rows, std::int64_t* position) {
  std::size_t size = 2;
  while (size < std::size_t(2 * rows)) size *= 2;
  std::vector<std::int32_t> holder(size, -1);
  std::vector<std::int64_t> first;
  for (std::int64_t row = 0; row < rows; ++row) {
    std::size_t slot = hash[row] & (size - 1);
    while (holder[slot] >= 0 && hash[holder[slot]] != hash[row]) slot = (slot + 1) & (size - 1);
    if (holder[slot] >= 0) {
      position[row] = position[holder[slot]];
    } else {
      holder[slot] = row, position[row] = first.size();
      first.push_back(row);
    }
  }
  return first;
}

}  // namespace riskfit
