#include <catch2/catch.hpp>

#include "backends/kernels/numbers.h"

using namespace overlap::kernels;

namespace {

/// By the format's definition: a sign, 4 bits of exponent with a bias of 7, and 3 of fraction.
double value_of_e4m3(int bits) {
  const int exponent = bits >> 3 & 15, fraction = bits & 7;
  const double size =
      exponent == 0 ? std::ldexp(fraction, -9) : std::ldexp(8 + fraction, exponent - 10);
  return bits >= 128 ? -size : size;
}

}  // namespace

TEST_CASE("every fp8 number widens to its value, and narrows back to itself") {
  for (int bits = 0; bits < 256; ++bits) {
    const float wide = widen(Float8{static_cast<std::uint8_t>(bits)});
    if (bits % 128 == 127) {
      CHECK(std::isnan(wide));
    } else {
      CHECK(wide == value_of_e4m3(bits));
    }
    CHECK(to_float8(wide).bits == bits);
  }
}

TEST_CASE("fp8 rounds to the nearest number, ties to even, and stops at 448") {
  for (int bits = 0; bits < 126; ++bits) {
    const auto tie = static_cast<float>((value_of_e4m3(bits) + value_of_e4m3(bits + 1)) / 2);
    CHECK(to_float8(tie).bits == bits + bits % 2);
    CHECK(to_float8(std::nextafter(tie, 0.0F)).bits == bits);
    CHECK(to_float8(-std::nextafter(tie, 1e3F)).bits == 128 + bits + 1);
  }
  for (const float large : {464.0F, 480.0F, 1e30F, INFINITY}) CHECK(widen(to_float8(large)) == 448);
}
