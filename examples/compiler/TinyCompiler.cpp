// A compiler that has convopt for a backend. It reads linalg or TOSA, makes a
// library of what convopt supports, and prints the rest, which calls it.
//
//   tiny-compiler network.mlir a100 out/kernels > host.mlir

#include "convopt/Compiler/Compiler.h"
#include "convopt/Conversion/Passes.h"
#include "convopt/Library/Library.h"

#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"

int main(int argc, char **argv) {
  llvm::ExitOnError check("tiny-compiler: error: ");
  if (argc != 4)
    check(convopt::makeError("expected FILE TARGET LIBRARY"));
  convopt::CompileOptions options;
  options.target = check(convopt::Target::parse(argv[2]));

  mlir::DialectRegistry registry;
  convopt::registerDialects(registry);
  mlir::MLIRContext context(registry);
  auto host = mlir::parseSourceFile<mlir::ModuleOp>(argv[1], &context);
  mlir::PassManager passes(&context);
  passes.addPass(convopt::createOutlinePass());
  if (!host || mlir::failed(passes.run(*host)))
    return 1;

  // The pass puts the outlined module last in the host's.
  auto outlined = llvm::cast<mlir::ModuleOp>(host->getBody()->back());
  mlir::FailureOr<convopt::Program> program =
      convopt::compile(outlined, options);
  if (mlir::failed(program))
    return 1;
  convopt::LibraryTarget target{std::move(*program)};
  check(convopt::writeLibrary(argv[3], target, /*takesMemrefs=*/true));
  outlined.erase();

  // A real compiler's own passes would go on from here.
  host->print(llvm::outs());
  return 0;
}
