// Candidates are compiled in batches, on all cores, and then judged one at a
// time, so that no compiling disturbs a measurement.

#include "convopt/Tuning/Tuner.h"

#include "convopt/Execution/Check.h"
#include "convopt/Frontend/Source.h"
#include "convopt/Target/Ptxas.h"
#include "llvm/Support/Parallel.h"

#include <chrono>

using namespace convopt;

/// The one function of a Problem's module.
constexpr unsigned kMain = 0;
/// Without a stopwatch the first sound candidate wins, and it is seldom far.
constexpr size_t kMaxBatchWithoutTiming = 4;

Expected<std::optional<double>>
convopt::timeOnDevice(const Invocation &invocation) {
  auto timing = invocation.time();
  if (!timing)
    return timing.takeError();
  return *timing ? std::optional((*timing)->median) : std::nullopt;
}

namespace {
struct Built {
  Trial trial;
  std::optional<Program> program;
  std::string cubin;
};

class Search {
public:
  Search(const Problem &problem, Device &device, const TuneOptions &options)
      : problem(problem), device(device), options(options) {
    llvm::raw_string_ostream os(text);
    problem.module.get().print(os);
  }

  Expected<Trial> run(ArrayRef<Candidate> candidates);

private:
  Error build(Built &built) const;
  Error prepareOperands(const Executable &executable);
  Expected<Verdict> check(const Invocation &invocation);
  Error judge(Built &built);
  void record(const Trial &trial);
  bool isDone() const;

  const Problem &problem;
  Device &device;
  const TuneOptions &options;
  /// The problem's module. Each thread parses it into a context of its own.
  std::string text;
  bool hasPtxas = !llvm::errorToBool(findPtxas().takeError());
  std::chrono::steady_clock::time_point start =
      std::chrono::steady_clock::now();

  std::optional<Operands> operands;
  std::optional<Checker> checker;
  std::optional<Trial> winner, firstRejected;
  size_t tried = 0;
  bool deviceLost = false;
};
} // namespace

Error Search::build(Built &built) const {
  auto source =
      Source::parse(llvm::MemoryBuffer::getMemBuffer(text, "problem"));
  if (!source)
    return source.takeError();
  CompileOptions pinned{options.target, built.trial.candidate.config};
  if (Error error = (*source)->compile(pinned).moveInto(built.program))
    return error;
  if (!hasPtxas || built.program->kernels.empty())
    return Error::success();

  auto cubin = assemble(built.program->ptx, *options.target.architecture);
  if (!cubin)
    return cubin.takeError();
  for (const auto &[name, resources] : cubin->kernels) {
    built.trial.registers =
        std::max(built.trial.registers.value_or(0), resources.registers);
    if (std::string flaw = resources.flaw(); !flaw.empty())
      return llvm::createStringError(flaw);
  }
  built.cubin = std::move(cubin->bytes);
  return Error::success();
}

Error Search::prepareOperands(const Executable &executable) {
  if (operands)
    return Error::success();
  return Operands::allocate(executable, kMain, problem.typicalSizes)
      .moveInto(operands);
}

Expected<Verdict> Search::check(const Invocation &invocation) {
  mlir::Operation *function = problem.op()->getParentOp();
  if (!options.stopwatch)
    return checkBlocks(invocation, function, {0, -1}, options.seed);

  if (!checker) {
    if (Error error = operands->randomizeArguments(options.seed))
      return error;
    if (Error error = Checker::create(function, *operands, Coverage::Affordable)
                          .moveInto(checker))
      return error;
  }
  if (Error error = operands->poisonResults())
    return error;
  if (Error error = invocation.run())
    return error;
  return checker->check();
}

Error Search::judge(Built &built) {
  auto executable = Executable::load(device, *built.program, built.cubin);
  if (!executable)
    return executable.takeError();
  if (Error error = prepareOperands(**executable))
    return error;
  auto invocation = Invocation::create(**executable, kMain, *operands);
  if (!invocation)
    return invocation.takeError();
  Expected<Verdict> verdict = check(*invocation);
  if (!verdict)
    return verdict.takeError();
  if (Error error = verdict->takeError())
    return error;
  if (!options.stopwatch)
    return Error::success();
  return options.stopwatch(*invocation).moveInto(built.trial.measuredSeconds);
}

static double costOf(const Trial &trial) {
  return trial.measuredSeconds.value_or(trial.candidate.predictedSeconds);
}

void Search::record(const Trial &trial) {
  ++tried;
  if (trial.rejection.empty()) {
    if (!winner || costOf(trial) < costOf(*winner))
      winner = trial;
  } else if (!firstRejected) {
    firstRejected = trial;
  }
}

bool Search::isDone() const {
  std::chrono::duration<double> spent =
      std::chrono::steady_clock::now() - start;
  bool isLate = options.seconds && spent.count() >= *options.seconds;
  return deviceLost || (winner && (isLate || !options.stopwatch));
}

static void reject(Trial &trial, Error error) {
  if (error)
    trial.rejection = StringRef(toString(std::move(error))).split('\n').first;
}

Expected<Trial> Search::run(ArrayRef<Candidate> candidates) {
  size_t batchSize = llvm::parallel::strategy.compute_thread_count();
  if (!options.stopwatch)
    batchSize = std::min(batchSize, kMaxBatchWithoutTiming);

  while (!candidates.empty() && !isDone()) {
    std::vector<Built> batch;
    for (const Candidate &candidate : candidates.take_front(batchSize))
      batch.push_back({{candidate}});
    candidates = candidates.drop_front(batch.size());
    llvm::parallelForEach(
        batch, [&](Built &built) { reject(built.trial, build(built)); });

    for (Built &built : batch) {
      if (isDone())
        break;
      if (built.trial.rejection.empty()) {
        reject(built.trial, judge(built));
        // After a fault, a GPU's context refuses all work.
        deviceLost = llvm::errorToBool(device.synchronize());
      }
      record(built.trial);
      if (options.onTrial)
        if (Error error = options.onTrial(built.trial))
          return error;
    }
  }
  if (winner)
    return *winner;
  return makeError("none of the {0} configurations tried is sound (the first, "
                   "{1}: {2}); raise --trials or loosen --config",
                   tried, firstRejected->candidate.config.str(),
                   firstRejected->rejection);
}

Expected<Trial> convopt::tune(const Problem &problem, Device &device,
                              const TuneOptions &options) {
  auto ranked = rankConfigs(problem, options.target, options.pins);
  if (!ranked)
    return ranked.takeError();
  // Without a stopwatch the first sound candidate wins, so those chosen must
  // come in the model's order.
  Strategy strategy = options.strategy;
  if (!options.stopwatch && strategy == Strategy::Default)
    strategy = Strategy::Exhaustive;
  std::vector<Candidate> chosen =
      chooseCandidates(std::move(*ranked), strategy,
                       std::max<size_t>(options.trials, 1), options.seed);
  if (!options.stopwatch && strategy == Strategy::Random)
    std::ranges::sort(chosen, {}, &Candidate::predictedSeconds);
  return Search(problem, device, options).run(chosen);
}
