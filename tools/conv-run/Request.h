// The files and sizes of one run, checked against the function.

#ifndef CONVOPT_TOOLS_CONV_RUN_REQUEST_H
#define CONVOPT_TOOLS_CONV_RUN_REQUEST_H

#include "convopt/Execution/Invocation.h"
#include "convopt/Support/Files.h"

#include <map>

namespace convopt {

class Request {
public:
  /// "n=8,w=56".
  Error addSizes(StringRef text);

  /// Reads the inputs, finds the run-time sizes and opens the outputs.
  Error prepare(const Function &function);
  ArrayRef<int64_t> sizes() const { return values; }

  /// Stores the inputs, or if there are none, random ones.
  Error writeArguments(mlir::Operation *function, Operands &operands,
                       uint64_t seed);
  /// The outputs appear only on `commit`.
  Error saveResults(const Operands &operands);
  Error commit();

  std::vector<std::string> inputPaths, outputPaths;

private:
  Error checkCounts(const Function &function) const;
  Error readInputs(const Function &function);
  Error findSizes(const Function &function);
  Error checkShapes(const Function &function) const;

  std::map<std::string, int64_t> givenSizes;
  SmallVector<int64_t> values;
  std::vector<Elements> inputs;
  std::vector<SmallVector<int64_t>> shapes;
  std::vector<std::unique_ptr<OutputFile>> outputs;
};

} // namespace convopt

#endif // CONVOPT_TOOLS_CONV_RUN_REQUEST_H
