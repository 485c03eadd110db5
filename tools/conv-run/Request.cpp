#include "Request.h"

using namespace convopt;

Error Request::addSizes(StringRef text) {
  for (StringRef pair : llvm::split(text, ',')) {
    auto [name, number] = pair.split('=');
    int64_t value = 0;
    if (number.trim().getAsInteger(10, value))
      return makeError("expected a size like n=8, got '{0}'", pair);
    if (!givenSizes.emplace(name.trim(), value).second)
      return makeError("'{0}' is given twice; put --then between two runs",
                       name.trim());
  }
  return Error::success();
}

Error Request::checkCounts(const Function &function) const {
  if (!inputPaths.empty() && inputPaths.size() != function.arguments.size())
    return makeError("@{0} takes {1} arguments, but got {2} --input; give one "
                     "for each, or none for random inputs",
                     function.name, function.arguments.size(),
                     inputPaths.size());
  if (!outputPaths.empty() && outputPaths.size() != function.results.size())
    return makeError("@{0} gives {1} result(s), but got {2} --output; give one "
                     "for each, or none",
                     function.name, function.results.size(),
                     outputPaths.size());
  return Error::success();
}

Error Request::readInputs(const Function &function) {
  for (auto [path, spec] : llvm::zip(inputPaths, function.arguments)) {
    Expected<NpyArray> array = NpyArray::read(path);
    if (!array)
      return array.takeError();
    Expected<Elements> elements = Elements::convert(*array, spec.type);
    if (!elements)
      return elements.takeError();
    inputs.push_back(std::move(*elements));
    shapes.emplace_back(array->shape());
  }
  return Error::success();
}

/// "?x56x56x64"
static std::string declaredShape(const TensorSpec &spec) {
  return llvm::join(llvm::map_range(spec.sizes,
                                    [](const Size &size) {
                                      return size.constant() ? size.str() : "?";
                                    }),
                    "x");
}

Error Request::findSizes(const Function &function) {
  SmallVector<std::string> names = function.sizeNames();
  for (const auto &[name, value] : givenSizes)
    if (!llvm::is_contained(names, name))
      return makeError("@{0} has no size '{1}'; {2}", function.name, name,
                       names.empty() ? "none of its extents is `?`"
                                     : "use " + llvm::join(names, ", "));

  std::map<std::string, int64_t> known = givenSizes;
  for (auto [index, shape] : llvm::enumerate(shapes)) {
    const TensorSpec &spec = function.arguments[index];
    if (shape.size() != spec.sizes.size())
      return makeError("'{0}' has shape {1}, but argument {2} is {3}",
                       inputPaths[index], shapeText(shape), index,
                       declaredShape(spec));
    for (auto [extent, size] : llvm::zip_equal(shape, spec.sizes))
      if (std::optional<unsigned> symbol = size.asSymbol())
        known.emplace(names[*symbol], extent);
  }

  for (const std::string &name : names) {
    if (!known.contains(name))
      return makeError("the size '{0}' of @{1} is unknown; give --input files, "
                       "or --size={2}=N",
                       name, function.name, llvm::join(names, "=N,"));
    values.push_back(known[name]);
  }
  return Error::success();
}

Error Request::checkShapes(const Function &function) const {
  for (auto [index, shape] : llvm::enumerate(shapes)) {
    const TensorSpec &spec = function.arguments[index];
    Placement wanted(spec, values);
    if (wanted.shape() == ArrayRef(shape))
      continue;
    std::string expected = shapeText(wanted.shape());
    if (!product(spec.sizes).constant())
      expected = declaredShape(spec) + ", here " + expected;
    return makeError("'{0}' has shape {1}, but argument {2} is {3}",
                     inputPaths[index], shapeText(shape), index, expected);
  }
  return Error::success();
}

Error Request::prepare(const Function &function) {
  if (Error error = checkCounts(function))
    return error;
  if (Error error = readInputs(function))
    return error;
  if (Error error = findSizes(function))
    return error;
  if (Error error = checkShapes(function))
    return error;
  for (const std::string &path : outputPaths)
    if (Error error = OutputFile::open(path).moveInto(outputs.emplace_back()))
      return error;
  return Error::success();
}

Error Request::writeArguments(mlir::Operation *function, Operands &operands,
                              uint64_t seed) {
  if (inputPaths.empty())
    return operands.randomizeArguments(function, seed);
  for (auto [path, input, tensor] :
       llvm::zip_equal(inputPaths, inputs, operands.arguments))
    if (Error error = tensor.write(std::move(input)))
      return makeError("'{0}': {1}", path, toString(std::move(error)));
  return Error::success();
}

Error Request::saveResults(const Operands &operands) {
  for (auto [output, tensor] : llvm::zip(outputs, operands.results)) {
    Expected<Elements> elements = tensor.read({0, tensor.placement().count()});
    if (!elements)
      return elements.takeError();
    if (Error error =
            output->write(elements->toNpy(tensor.placement().shape())))
      return error;
  }
  return Error::success();
}

Error Request::commit() {
  for (const std::unique_ptr<OutputFile> &output : outputs)
    if (Error error = output->commit())
      return error;
  return Error::success();
}
