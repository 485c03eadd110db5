#include "convopt/Dialect/ConvOpt/Window.h"

using namespace convopt;

static std::string lettersOf(StringRef leading, unsigned rank) {
  return (leading + StringRef("dhw").take_back(rank - AxisOrder::kSpatial))
      .str();
}

std::optional<AxisOrder> AxisOrder::parse(StringRef layout, StringRef leading,
                                          unsigned rank) {
  std::string letters = lettersOf(leading, rank);
  if (!std::ranges::is_permutation(layout, letters))
    return std::nullopt;
  AxisOrder order;
  for (char letter : letters)
    order.positions.push_back(layout.find(letter));
  return order;
}

AxisOrder AxisOrder::channelsFirst(unsigned rank) {
  AxisOrder order;
  llvm::append_range(order.positions, llvm::seq(rank));
  return order;
}

AxisOrder AxisOrder::channelsLast(unsigned rank) {
  AxisOrder order;
  order.positions = {0, rank - 1};
  llvm::append_range(order.positions, llvm::seq(1u, rank - 1));
  return order;
}

std::string AxisOrder::str(StringRef leading) const {
  std::string letters = lettersOf(leading, positions.size()), layout = letters;
  for (auto [letter, position] : llvm::zip_equal(letters, positions))
    layout[position] = letter;
  return layout;
}

SmallVector<Size> AxisOrder::toLogical(ArrayRef<Size> values) const {
  SmallVector<Size> result;
  for (unsigned position : positions)
    result.push_back(values[position]);
  return result;
}

SmallVector<Size> AxisOrder::fromLogical(ArrayRef<Size> values) const {
  SmallVector<Size> result(values.size());
  for (auto [value, position] : llvm::zip_equal(values, positions))
    result[position] = value;
  return result;
}
