// Gives each op over views the little that tiling needs of a configuration, so
// that a program can be tiled without the cost model. The keys that an op has
// stay, and those that this leaves out have their defaults. The pipeline has no
// use for this, since it configures every op in full.

#include "KernelBuilder.h"
#include "convopt/Conversion/Passes.h"
#include "convopt/Dialect/ConvOpt/Passes.h"

namespace convopt {
#define GEN_PASS_DEF_DEFAULTCONFIGSPASS
#include "convopt/Conversion/Passes.h.inc"
} // namespace convopt

using namespace convopt;

/// Tensor cores, where they are legal.
static Config withAtom(Operation *op, Config config) {
  if (config.has(Key::Atom))
    return config;
  bool suitsMma = !tile::checkLegal(describeKernel(op),
                                    Config(config).set(Key::Atom, Atom::Mma),
                                    *tile::targetOf(op).architecture);
  return config.set(Key::Atom, suitsMma ? Atom::Mma : Atom::Fma);
}

/// A row of the first product must lie within one warp.
static Config forTwoProducts(std::optional<Config> given) {
  Config config =
      given.value_or(Config().set(Key::TileN, 16).set(Key::WarpsM, 4));
  return config.has(Key::WarpsN) ? config : config.set(Key::WarpsN, 1);
}

namespace {
struct DefaultConfigs : convopt::impl::DefaultConfigsPassBase<DefaultConfigs> {
  void runOnOperation() override {
    auto configure = [&](auto op, const Config &config) {
      op.setConfigAttr(
          tile::ConfigAttr::get(&getContext(), withAtom(op, config)));
    };
    for (func::FuncOp function : hostFunctionsOf(getOperation())) {
      if (failed(checkContractionsFormed(function)))
        return signalPassFailure();
      for (ContractOp op : function.getOps<ContractOp>())
        configure(op, op.getConfig().value_or(Config()));
      for (BilinearOp op : function.getOps<BilinearOp>())
        configure(op, op.getConfig().value_or(Config()));
      for (StencilOp op : function.getOps<StencilOp>())
        configure(op, op.getConfig().value_or(Config()));
      for (AttendOp op : function.getOps<AttendOp>())
        configure(op, forTwoProducts(op.getConfig()));
      for (AttendGradOp op : function.getOps<AttendGradOp>()) {
        Config config = forTwoProducts(op.getConfig());
        configure(op,
                  config.set(Key::Stages, std::max(config[Key::Stages], 1)));
      }
      for (BackToBackOp op : function.getOps<BackToBackOp>())
        configure(op, forTwoProducts(op.getConfig()));
    }
  }
};
} // namespace
