// Linked into every program. Draws are written with all 17 digits, and the C library takes longer over those than
// many a model takes to sample them. This writes the shortest text that reads back as the same number.
#include <algorithm>
#include <charconv>
#include <ios>
#include <locale>

namespace {

class ShortestDigits : public std::num_put<char> {
 protected:
  using std::num_put<char>::do_put;

  iter_type do_put(iter_type out, std::ios_base& stream, char fill, double value) const override {
    if (stream.precision() != 17 || stream.width() || (stream.flags() & std::ios_base::floatfield))
      return std::num_put<char>::do_put(out, stream, fill, value);
    char text[32];
    return std::copy(text, std::to_chars(text, text + sizeof text, value).ptr, out);
  }
};

// CmdStan opens its files in main(), so they all get this locale.
const std::locale before = std::locale::global(std::locale(std::locale::classic(), new ShortestDigits));

}  // namespace
