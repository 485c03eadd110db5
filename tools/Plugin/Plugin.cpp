// convopt's dialects and passes, for a stock mlir-opt.

#include "convopt/Compiler/Compiler.h"
#include "convopt/Support/Version.h"

#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

#include <mutex>

static const char *versionText() {
  static const std::string text(convopt::version());
  return text.c_str();
}

/// The plugin may be loaded in both roles, and a pipeline is registered once.
static void registerPassesOnce() {
  static std::once_flag once;
  std::call_once(once, convopt::registerPasses);
}

extern "C" mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "convopt", versionText(),
          [](mlir::DialectRegistry *registry) {
            convopt::registerDialects(*registry);
            registerPassesOnce();
          }};
}

extern "C" mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "convopt", versionText(),
          registerPassesOnce};
}
