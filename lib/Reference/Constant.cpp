#include "Rules.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/TypeUtilities.h"

#include <cstring>

using namespace convopt;
using namespace convopt::reference;

static double numberOf(const llvm::APInt &value) {
  return value.getBitWidth() == 1 ? double(value.getBoolValue())
                                  : double(value.getSExtValue());
}

/// A resource's elements, which take a whole number of bytes each.
static std::vector<double> decode(ArrayRef<char> bytes, mlir::Value result) {
  mlir::Type type = mlir::getElementTypeOrSelf(result);
  size_t width = llvm::divideCeil(type.getIntOrFloatBitWidth(), 8);
  FloatFormat format = formatOf(result);
  std::vector<double> values;
  for (; width <= 8 && bytes.size() >= width; bytes = bytes.drop_front(width)) {
    uint64_t bits = 0;
    std::memcpy(&bits, bytes.data(), width);
    values.push_back(type.isInteger()
                         ? double(llvm::SignExtend64(bits, 8 * width))
                         : format.decode(bits));
  }
  return values;
}

/// One for a splat, and none if the attribute is not known.
static std::vector<double> valuesOf(mlir::Attribute attribute,
                                    mlir::Value result) {
  if (auto dense = llvm::dyn_cast<mlir::DenseElementsAttr>(attribute);
      dense && dense.isSplat())
    return valuesOf(dense.getSplatValue<mlir::Attribute>(), result);
  if (auto real = llvm::dyn_cast<mlir::FloatAttr>(attribute))
    return {real.getValueAsDouble()};
  if (auto whole = llvm::dyn_cast<mlir::IntegerAttr>(attribute))
    return {numberOf(whole.getValue())};
  if (auto blob = llvm::dyn_cast<mlir::DenseResourceElementsAttr>(attribute))
    return decode(blob.getData(), result);

  std::vector<double> values;
  if (auto reals = llvm::dyn_cast<mlir::DenseFPElementsAttr>(attribute))
    for (const llvm::APFloat &value : reals)
      values.push_back(value.convertToDouble());
  if (auto wholes = llvm::dyn_cast<mlir::DenseIntElementsAttr>(attribute))
    for (const llvm::APInt &value : wholes)
      values.push_back(numberOf(value));
  return values;
}

TensorRef reference::constant(mlir::Operation *op, ArrayRef<TensorRef>) {
  Shape shape;
  if (auto type = llvm::dyn_cast<mlir::ShapedType>(op->getResult(0).getType()))
    llvm::append_range(shape, type.getShape());
  std::vector<double> values = valuesOf(op->getAttr("value"), op->getResult(0));
  bool isSplat = values.size() == 1;
  if (!isSplat && int64_t(values.size()) != llvm::product_of(shape))
    return nullptr;
  return std::make_shared<Tensor>(
      shape, 0, [isSplat, values = std::move(values)](int64_t index) {
        return Estimate{values[isSplat ? 0 : index]};
      });
}
