// What a worker process does: it compiles candidates on all cores, and then
// runs them one at a time, so that no compiling disturbs a measurement. Or it
// compiles and simulates one candidate at a time, beside other workers.
//
// Candidates share one filling of the inputs, and the reference's work on it.
// So each is checked again after it has been timed: one that has damaged an
// input then fails by its own result, and its worker is replaced.

#include "convopt/Search/Evaluator.h"
#include "convopt/Support/Text.h"

#include "Channel.h"
#include "Host.h"
#include "convopt/Cache/KernelCache.h"
#include "convopt/Compiler/Source.h"
#include "convopt/Dialect/ConvOpt/ConvOpt.h"
#include "convopt/Execution/Check.h"
#include "convopt/Execution/Simulation.h"
#include "convopt/Support/OutOfMemory.h"
#include "convopt/Target/Ptxas.h"
#include "llvm/Support/Parallel.h"

#include <csignal>
#include <sys/prctl.h>
#include <sys/time.h>
#include <unistd.h>

using namespace convopt;
namespace json = llvm::json;

/// The one function of a Problem's module.
constexpr unsigned kMain = 0;
/// Programs are kept, as the leaders come back; but not without end.
constexpr size_t kMaxBuilt = 512;

namespace {
/// Ends the process unless it is destroyed in time. Nothing less stops a
/// kernel.
class Watchdog {
public:
  explicit Watchdog(double seconds) { set(std::clamp(seconds, 1e-6, 1e9)); }
  ~Watchdog() { set(0); }

private:
  static void set(double seconds) {
    time_t whole = seconds;
    itimerval timer = {{}, {whole, suseconds_t((seconds - whole) * 1e6)}};
    setitimer(ITIMER_REAL, &timer, nullptr);
  }
};

struct Built {
  Outcome outcome;
  std::optional<Program> program;
  Cubin cubin;
};

class WorkerMain {
public:
  Expected<std::vector<Outcome>> serve(const json::Value &message);

private:
  Error open(const json::Value &greeting);
  Error compile(const Config &config, Built &built) const;
  std::vector<Outcome> build(ArrayRef<Config> configs);
  Expected<Outcome> run(Evaluator::Step step, const Config &config);
  Error run(Evaluator::Step step, const Executable &executable, uint64_t seed,
            Outcome &outcome);
  Error simulate(const Built &built, bool keepsTrace, Outcome &outcome) const;
  Error fillArguments(uint64_t seed);
  /// Makes the inputs and the checker those of `seed`, unless they are.
  Error useInputs(uint64_t seed, Coverage coverage);
  Error check(const Invocation &invocation);
  Error time(const Invocation &invocation, Outcome &outcome) const;

  WorkerOptions options;
  std::unique_ptr<Device> device;
  /// The problem's module. Each thread parses it into a context of its own.
  std::string text;
  std::unique_ptr<Source> source;
  std::vector<int64_t> sizes;
  std::optional<Operands> operands;
  std::optional<Checker> checker;
  uint64_t checkersSeed = 0;
  llvm::StringMap<Built> programs;
  KernelCache kernelCache;
  bool hasPtxas = !llvm::errorToBool(findPtxas().takeError());
};
} // namespace

static Expected<std::unique_ptr<Source>> parse(StringRef text) {
  return Source::parse(llvm::MemoryBuffer::getMemBufferCopy(text, "problem"));
}

static void reject(Outcome &outcome, Error error) {
  if (!error)
    return;
  outcome.rejection = StringRef(toString(std::move(error))).split('\n').first;
  outcome.measuredSeconds.reset();
}

Error WorkerMain::open(const json::Value &greeting) {
  checker.reset();
  operands.reset();
  programs.clear();
  std::string target;
  int kind = 0;
  json::Path::Root root;
  json::ObjectMapper fields(greeting, root);
  if (!fields.map("problem", text) || !fields.map("sizes", sizes) ||
      !fields.map("target", target) || !fields.map("device", kind) ||
      !fields.map("timeout", options.timeoutSeconds) ||
      !fields.map("seed", options.seed))
    return root.getError();
  options.device = DeviceKind(kind);
  if (Error error = Target::parse(target).moveInto(options.target))
    return error;
  if (!device) {
    if (Error error = KernelCache::fromEnvironment().moveInto(kernelCache))
      return error;
    if (Error error = Device::open(options.device).moveInto(device))
      return error;
    device->ensureResults();
    device->enableGuardZones();
  }
  if (Error error = device->retainContext())
    return error;
  return parse(text).moveInto(source);
}

Error WorkerMain::compile(const Config &config, Built &built) const {
  auto own = parse(text);
  if (!own)
    return own.takeError();
  if (Error error =
          (*own)->compile({options.target, config}).moveInto(built.program))
    return error;
  Outcome &outcome = built.outcome;
  for (const Kernel &kernel : built.program->kernels)
    outcome.sharedBytes = std::max(outcome.sharedBytes, kernel.sharedBytes);
  if (!hasPtxas || built.program->kernels.empty())
    return Error::success();

  // A kernel cache that fails costs only time, and would warn for every trial.
  auto cubin = kernelCache.assemble(*built.program, [](const llvm::Twine &) {});
  if (!cubin) {
    if (llvm::errorToBool(
            checkAssembler(built.program->ptx, *options.target.architecture)))
      outcome.finding = Outcome::Finding::Host;
    return cubin.takeError();
  }
  for (const auto &[name, resources] : cubin->kernels) {
    outcome.registers =
        std::max(outcome.registers.value_or(0), resources.registers);
    if (std::string flaw = resources.flaw(); !flaw.empty())
      return llvm::createStringError(flaw);
  }
  built.cubin = std::move(*cubin);
  return Error::success();
}

std::vector<Outcome> WorkerMain::build(ArrayRef<Config> configs) {
  if (programs.size() > kMaxBuilt)
    programs.clear();
  std::vector<std::pair<Config, Built *>> missing;
  for (const Config &config : configs)
    if (auto [entry, isNew] = programs.try_emplace(config.str()); isNew)
      missing.emplace_back(config, &entry->second);
  llvm::parallelForEach(missing, [&](const std::pair<Config, Built *> &job) {
    reject(job.second->outcome, compile(job.first, *job.second));
  });

  std::vector<Outcome> outcomes;
  for (const Config &config : configs)
    outcomes.push_back(programs[config.str()].outcome);
  return outcomes;
}

Error WorkerMain::simulate(const Built &built, bool keepsTrace,
                           Outcome &outcome) const {
  Watchdog watchdog(options.timeoutSeconds);
  Expected<Simulation> simulation =
      convopt::simulate(*device, {*built.program, built.cubin, kMain, sizes,
                                  /*writeArguments=*/nullptr, keepsTrace,
                                  source->function("main")});
  if (!simulation) {
    outcome.finding = Outcome::Finding::Untimed;
    return simulation.takeError();
  }
  Simulated &summary = outcome.simulated.emplace();
  summary.seconds = simulation->seconds;
  summary.bottleneck = simulation->bottleneck();
  summary.trace = std::move(simulation->trace);
  if (const SimulatedLaunch *launch = simulation->slowest()) {
    summary.kernel = launch->kernel;
    summary.bound = describeUnit(launch->bound);
    summary.residentBlocks = launch->residentBlocks;
    summary.waves = launch->waves;
  }
  return Error::success();
}

/// At random; but attention gets all of its keys, as its time goes with them.
Error WorkerMain::fillArguments(uint64_t seed) {
  if (Error error =
          operands->randomizeArguments(source->function("main"), seed))
    return error;
  mlir::Value lengths;
  source->function("main")->walk(
      [&](AttentionLike attention) { lengths = attention.getKvLengths(); });
  if (!lengths)
    return Error::success();
  while (mlir::Operation *view = lengths.getDefiningOp())
    lengths = view->getOperand(0);
  DeviceTensor &tensor =
      operands->arguments[cast<mlir::BlockArgument>(lengths).getArgNumber()];
  Elements longest(ElementType::I32, tensor.placement().count());
  for (int64_t i = 0; i < longest.size(); ++i)
    longest.set(i, INT32_MAX);
  return tensor.write(std::move(longest));
}

Error WorkerMain::useInputs(uint64_t seed, Coverage coverage) {
  if (checker && checkersSeed == seed)
    return Error::success();
  checker.reset();
  checkersSeed = seed;
  if (Error error = fillArguments(seed))
    return error;
  return Checker::create(source->function("main"), *operands, coverage)
      .moveInto(checker);
}

Error WorkerMain::check(const Invocation &invocation) {
  if (Error error = operands->poisonResults())
    return error;
  if (Watchdog watchdog(options.timeoutSeconds); Error error = invocation.run())
    return error;
  if (Error error = device->checkGuardZones())
    return error;
  Expected<Verdict> verdict = checker->check();
  return verdict ? verdict->takeError() : verdict.takeError();
}

Error WorkerMain::time(const Invocation &invocation, Outcome &outcome) const {
  Watchdog watchdog(options.timeoutSeconds);
  Expected<std::optional<Timing>> timing = invocation.time();
  if (timing && *timing)
    outcome.measuredSeconds = (*timing)->median;
  // A kernel's fault spoils the context. A want of memory, say, does not.
  if (!timing && !llvm::errorToBool(device->synchronize()))
    outcome.finding = Outcome::Finding::Host;
  return timing.takeError();
}

Error WorkerMain::run(Evaluator::Step step, const Executable &executable,
                      uint64_t seed, Outcome &outcome) {
  auto invocation = Invocation::create(executable, kMain, *operands);
  if (!invocation)
    return invocation.takeError();
  // checkBlocks fills only as much of the inputs as it needs.
  if (options.device == DeviceKind::Emulator) {
    outcome.finding = Outcome::Finding::Faulty;
    Watchdog watchdog(options.timeoutSeconds);
    Expected<Verdict> verdict =
        checkBlocks(*invocation, source->function("main"),
                    blocksToCheck(*invocation, source->function("main")), seed);
    return verdict ? verdict->takeError() : verdict.takeError();
  }

  bool confirms = step == Evaluator::Step::Confirm;
  if (Error error =
          useInputs(seed, confirms ? Coverage::Affordable : Coverage::Sample))
    return error;
  // From here on, a failure is the kernels' own.
  outcome.finding = Outcome::Finding::Faulty;
  if (confirms)
    return check(*invocation);
  if (step == Evaluator::Step::Measure)
    if (Error error = check(*invocation))
      return error;
  if (Error error = time(*invocation, outcome))
    return error;
  if (Error error = check(*invocation))
    return makeError("after it was timed, {0}", toString(std::move(error)));
  return Error::success();
}

Expected<Outcome> WorkerMain::run(Evaluator::Step step, const Config &config) {
  Outcome outcome = build(config).front();
  if (!outcome.isSound())
    return outcome;
  const Built &built = programs[config.str()];
  if (step == Evaluator::Step::Simulate || step == Evaluator::Step::Trace) {
    reject(outcome, simulate(built, step == Evaluator::Step::Trace, outcome));
    return outcome;
  }
  auto executable =
      Executable::load(*device, *built.program, built.cubin.bytes);
  if (!executable) {
    reject(outcome, executable.takeError());
    return outcome;
  }
  if (!operands)
    if (Error error =
            Operands::allocate(**executable, kMain, sizes).moveInto(operands))
      return error;
  // A winner is confirmed on inputs that played no part in choosing it.
  uint64_t seed = options.seed + (step == Evaluator::Step::Confirm);
  reject(outcome, run(step, **executable, seed, outcome));
  return outcome;
}

Expected<std::vector<Outcome>> WorkerMain::serve(const json::Value &message) {
  std::optional<std::vector<Config>> configs;
  std::optional<int> step;
  json::Path::Root root;
  json::ObjectMapper fields(message, root);
  if (!fields || !fields.map("configs", configs) || !fields.map("step", step))
    return root.getError();
  if (!configs) {
    if (Error error = open(message))
      return error;
    return std::vector<Outcome>();
  }
  if (!step)
    return build(*configs);
  Expected<Outcome> outcome = run(Evaluator::Step(*step), configs->front());
  if (!outcome)
    return outcome.takeError();
  return std::vector{*outcome};
}

int convopt::serveAsWorker() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGALRM, SIG_DFL);
  Channel channel(STDIN_FILENO);
  WorkerMain worker;
  while (std::optional<json::Value> message = channel.receive()) {
    std::vector<Outcome> outcomes;
    if (Error error = catchOutOfMemory(
            [&] { return worker.serve(*message).moveInto(outcomes); }))
      channel.send(json::Object{{"error", asUtf8(toString(std::move(error)))}});
    else
      channel.send(json::Object{{"outcomes", outcomes}});
  }
  return 0;
}
