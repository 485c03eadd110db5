#include "convopt/Algebra/Size.h"

#include "llvm/Support/MathExtras.h"

#include <numeric>

using namespace convopt;

static int64_t saturate(__int128 value) {
  return std::clamp<__int128>(value, -INT64_MAX, INT64_MAX);
}

Interval convopt::operator+(Interval a, Interval b) {
  return {saturate(__int128(a.min) + b.min), saturate(__int128(a.max) + b.max)};
}

Interval convopt::operator*(Interval a, Interval b) {
  auto [min, max] =
      std::minmax({__int128(a.min) * b.min, __int128(a.min) * b.max,
                   __int128(a.max) * b.min, __int128(a.max) * b.max});
  return {saturate(min), saturate(max)};
}

//===----------------------------------------------------------------------===//
// The canonical order: factors within a term, and terms within a sum
//===----------------------------------------------------------------------===//

static std::strong_ordering compare(const Size &a, const Size &b);

static std::strong_ordering compareFactor(const Size::Factor &a,
                                          const Size::Factor &b) {
  if (auto order =
          std::tie(a.divisor, a.symbol) <=> std::tie(b.divisor, b.symbol);
      order != 0 || !a.dividend)
    return order;
  return compare(*a.dividend, *b.dividend);
}

/// Higher degrees come first, so the constant is last.
static std::strong_ordering compareFactors(const Size::Term &a,
                                           const Size::Term &b) {
  if (auto order = b.factors.size() <=> a.factors.size(); order != 0)
    return order;
  for (auto [x, y] : llvm::zip_equal(a.factors, b.factors))
    if (auto order = compareFactor(x, y); order != 0)
      return order;
  return std::strong_ordering::equal;
}

static std::strong_ordering compare(const Size &a, const Size &b) {
  for (auto [x, y] : llvm::zip(a.terms(), b.terms())) {
    if (auto order = compareFactors(x, y); order != 0)
      return order;
    if (x.coefficient != y.coefficient)
      return x.coefficient <=> y.coefficient;
  }
  return a.terms().size() <=> b.terms().size();
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

Size::Size(int64_t value) { add({value, {}}); }

Size Size::symbol(unsigned index) {
  Size result;
  result.add({1, {Factor{index}}});
  return result;
}

void Size::add(Term term) {
  if (term.coefficient == 0)
    return;
  auto at = llvm::partition_point(
      sum, [&](const Term &other) { return compareFactors(other, term) < 0; });
  if (at == sum.end() || compareFactors(*at, term) != 0) {
    sum.insert(at, std::move(term));
    return;
  }
  at->coefficient = saturate(__int128(at->coefficient) + term.coefficient);
  if (at->coefficient == 0)
    sum.erase(at);
}

namespace convopt {

Size operator+(const Size &a, const Size &b) {
  Size result = a;
  for (const Size::Term &term : b.sum)
    result.add(term);
  return result;
}

Size operator*(const Size &a, const Size &b) {
  Size result;
  for (const Size::Term &x : a.sum) {
    for (const Size::Term &y : b.sum) {
      Size::Term term{saturate(__int128(x.coefficient) * y.coefficient), {}};
      std::ranges::merge(
          x.factors, y.factors, std::back_inserter(term.factors),
          [](const auto &p, const auto &q) { return compareFactor(p, q) < 0; });
      result.add(std::move(term));
    }
  }
  return result;
}

bool operator==(const Size &a, const Size &b) { return compare(a, b) == 0; }

} // namespace convopt

Size Size::floorDiv(int64_t divisor) const {
  // Whole multiples of the divisor leave the quotient, which keeps it
  // canonical.
  Size whole, rest;
  for (const Term &term : sum) {
    int64_t quotient = llvm::divideFloorSigned(term.coefficient, divisor);
    if (!term.factors.empty() && term.coefficient % divisor != 0)
      quotient = 0;
    whole.add({quotient, term.factors});
    rest.add({term.coefficient - quotient * divisor, term.factors});
  }
  if (!rest.constant())
    whole.add({1, {Factor{0, std::make_shared<Size>(rest), divisor}}});
  return whole;
}

Size Size::ceilDiv(int64_t divisor) const {
  return (*this + (divisor - 1)).floorDiv(divisor);
}

Size Size::alignUp(int64_t multiple) const {
  return ceilDiv(multiple) * multiple;
}

Size convopt::product(ArrayRef<Size> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Size(1),
                         std::multiplies<>());
}

SmallVector<Size> convopt::denseStrides(ArrayRef<Size> sizes) {
  SmallVector<Size> strides;
  for (size_t i = 0; i < sizes.size(); ++i)
    strides.push_back(product(sizes.drop_front(i + 1)));
  return strides;
}

//===----------------------------------------------------------------------===//
// Queries
//===----------------------------------------------------------------------===//

std::optional<int64_t> Size::constant() const {
  if (sum.empty())
    return 0;
  if (sum.front().factors.empty())
    return sum.front().coefficient;
  return std::nullopt;
}

std::optional<unsigned> Size::asSymbol() const {
  if (sum.size() != 1 || sum[0].coefficient != 1 ||
      sum[0].factors.size() != 1 || sum[0].factors[0].dividend)
    return std::nullopt;
  return sum[0].factors[0].symbol;
}

bool Size::isMultipleOf(int64_t n) const {
  return llvm::all_of(
      sum, [&](const Term &term) { return term.coefficient % n == 0; });
}

Size Size::substitute(ArrayRef<Size> values) const {
  Size result;
  for (const Term &term : sum) {
    Size value = term.coefficient;
    for (const Factor &factor : term.factors) {
      if (factor.dividend)
        value *= factor.dividend->substitute(values).floorDiv(factor.divisor);
      else
        value *= factor.symbol < values.size() ? values[factor.symbol]
                                               : symbol(factor.symbol);
    }
    result += value;
  }
  return result;
}

int64_t Size::evaluate(ArrayRef<int64_t> symbols) const {
  SmallVector<Interval> points;
  for (int64_t value : symbols)
    points.push_back({value, value});
  return range(points).max;
}

Interval Size::range(ArrayRef<Interval> symbols) const {
  auto rangeOf = [&](const Factor &factor) -> Interval {
    if (!factor.dividend)
      return factor.symbol < symbols.size() ? symbols[factor.symbol]
                                            : Interval{0, kMaxExtent};
    auto [min, max] = factor.dividend->range(symbols);
    return {llvm::divideFloorSigned(min, factor.divisor),
            llvm::divideFloorSigned(max, factor.divisor)};
  };
  Interval result;
  for (const Term &term : sum) {
    Interval value{term.coefficient, term.coefficient};
    for (const Factor &factor : term.factors)
      value = value * rangeOf(factor);
    result = result + value;
  }
  return result;
}

std::string Size::str(ArrayRef<std::string> names) const {
  auto factorText = [&](const Factor &factor) -> std::string {
    if (!factor.dividend)
      return factor.symbol < names.size() ? names[factor.symbol]
                                          : "s" + std::to_string(factor.symbol);
    return llvm::formatv(factor.dividend->asSymbol() ? "({0} floordiv {1})"
                                                     : "(({0}) floordiv {1})",
                         factor.dividend->str(names), factor.divisor);
  };
  std::string text;
  for (const Term &term : sum) {
    if (text.empty())
      text = term.coefficient < 0 ? "-" : "";
    else
      text += term.coefficient < 0 ? " - " : " + ";
    auto parts = llvm::map_to_vector(term.factors, factorText);
    if (parts.empty() || std::abs(term.coefficient) != 1)
      parts.push_back(std::to_string(std::abs(term.coefficient)));
    text += llvm::join(parts, " * ");
  }
  return text.empty() ? "0" : text;
}

llvm::hash_code convopt::hash_value(const Size &size) {
  llvm::hash_code hash = 0;
  for (const Size::Term &term : size.terms())
    hash = llvm::hash_combine(hash, term.coefficient, term.factors.size());
  return hash;
}

raw_ostream &convopt::operator<<(raw_ostream &os, const Size &size) {
  return os << size.str();
}
