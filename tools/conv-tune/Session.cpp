// Tunes the ops of some files, the slowest first. Each gets a share of the
// budget by its share of the time, and starts from the winners before it.

#include "Commands.h"

#include "Headline.h"
#include "Interrupt.h"
#include "Progress.h"
#include "Report.h"
#include "Timeline.h"
#include "TrialLog.h"
#include "convopt/Execution/Simulation.h"
#include "convopt/Search/Budget.h"
#include "convopt/Search/CacheWriter.h"
#include "convopt/Support/Files.h"
#include "convopt/Target/Ptxas.h"
#include "llvm/Support/Path.h"

using namespace convopt;

constexpr double kGpuTimeout = 20, kEmulatorTimeout = 600, kLlmTimeout = 60;

namespace {
struct Op {
  Problem problem;
  size_t number = 0;
  /// Its pins, if another op differs from it in those alone.
  std::string label = {};
  /// Of all its uses together.
  double predictedSeconds = 0;
  size_t spaceSize = 0;
};

class Session : Listener {
public:
  Session(TuneRequest &request, const CommandLine &commandLine)
      : request(request), settings(request.settings), commandLine(commandLine),
        progress(commandLine) {}

  Error list();
  Error run();

private:
  Error chooseDevice();
  void chooseJudge(const Device &device);
  Error readOps();
  Error checkOutputs() const;
  Error prepare();
  Error tuneOps();
  Expected<Tuning> search(const Op &op);
  Expected<Tuning> searchBy(TimeKind kind, const Op &op);
  Error keep(const Tuning &tuning);
  void addSection(const Op &op, Tuning tuning);
  Error writeOutputs();

  void tried(const Trial &trial, size_t number) override {
    writer->record(subject, trial);
    progress.tried(trial, number);
  }
  void retimed(const Config &config, double seconds) override {
    writer->addSample(subject.entry(config, seconds));
  }
  void disqualified(const Trial &trial) override {
    writer->retract(subject, trial);
    progress.print("  on a second check, dropped: " + trial.config.str() +
                   ": " + trial.outcome.rejection);
  }
  void warn(const llvm::Twine &text) override {
    report.warnings.push_back(text.str());
    progress.note("warning: " + text);
  }
  bool isInterrupted() const override { return wasInterrupted(); }

  TuneRequest &request;
  Settings &settings;
  const CommandLine &commandLine;
  Progress progress;
  Headlines headlines;
  Budget budget{request.trials, request.seconds};

  std::vector<std::unique_ptr<Source>> sources;
  std::vector<Op> ops;
  double slowestSeconds = 0;

  TuneOptions options;
  /// Of the search under way.
  Subject subject;
  std::optional<CacheWriter> writer;
  std::optional<Chat> chat;
  std::unique_ptr<Evaluator> evaluator;
  Report report;
  std::string log;
};
} // namespace

static double shareOf(const Op &op, double seconds) {
  return seconds > 0 ? op.predictedSeconds / seconds : 1;
}

/// Takes no context: some GPUs serve only one process at a time, and that must
/// be the worker.
Error Session::chooseDevice() {
  auto opened = Device::open(request.device);
  if (!opened)
    return opened.takeError();
  const Device &device = **opened;
  if (Error error = settings.defaultTarget(&device))
    return error;
  options.target = settings.target();

  subject.measured =
      !device.emulator() && options.target.describes(device.properties());
  if (!device.emulator() && !subject.measured &&
      request.device == DeviceKind::Cuda)
    return makeError("{0} cannot measure for the target {1}; drop --target, "
                     "or use --device=emulator",
                     device.name(), options.target.str());
  // An emulator that is installed as the driver takes a GPU's path.
  options.runsEach = subject.measured || request.device == DeviceKind::Cuda;
  subject.hardware = settings.hardware();
  if (subject.measured) {
    options.target = options.target.plannedFor(device.properties());
    subject.hardware = Hardware::of(llvm::cantFail(device.target()),
                                    device.name(), device.multiprocessors());
  }
  chooseJudge(device);
  return Error::success();
}

void Session::chooseJudge(const Device &device) {
  if (subject.measured) {
    report.kind = TimeKind::Measured;
    report.method = "measuring on " + device.name().str();
    return;
  }
  std::string obstacle = options.runsEach
                             ? "--device=cuda simulates nothing"
                             : toString(requireSimulator(options.target));
  report.kind = obstacle.empty() ? TimeKind::Simulated : TimeKind::Predicted;
  report.method =
      "checking on the emulator; times for " +
      (obstacle.empty()
           ? options.target.gpu->name.str() + " are simulated, not measured"
           : options.target.str() +
                 " are predicted by the cost model, not measured (" + obstacle +
                 ")");
}

Error Session::readOps() {
  // The writer will speak of a broken cache.
  CompileOptions compileOptions =
      settings.compileOptions([](const llvm::Twine &) {});
  llvm::StringMap<size_t> places;
  for (const std::string &file : request.files) {
    if (Error error =
            Source::read(file, commandLine.warnings(), settings.readOptions())
                .moveInto(sources.emplace_back()))
      return error;
    // Compiling first gives what cannot be tuned an error at its line. Whoever
    // names one op has had that from --list-ops.
    if (!request.op)
      if (Error error = sources.back()->compile(compileOptions).takeError())
        return error;
    auto found = sources.back()->findProblems(compileOptions);
    if (!found)
      return found.takeError();
    for (Problem &problem : *found) {
      auto [place, isNew] =
          places.try_emplace(problem.key + problem.pins.str(), ops.size());
      if (isNew)
        ops.push_back({std::move(problem), ops.size() + 1});
      else
        ops[place->second].problem.uses += problem.uses;
    }
  }

  for (Op &op : ops) {
    if (llvm::any_of(ops, [&](const Op &other) {
          return &other != &op && other.problem.key == op.problem.key;
        }))
      op.label = op.problem.pins.str();
    auto ranked = rankConfigs(op.problem, options.target, op.problem.pins);
    if (!ranked)
      return ranked.takeError();
    op.predictedSeconds = op.problem.uses * ranked->front().predictedSeconds;
    op.spaceSize = ranked->size();
    slowestSeconds = std::max(slowestSeconds, op.predictedSeconds);
  }
  if (request.op > ops.size())
    return makeError("--op={0}, but there are only {1} distinct ops; see "
                     "--list-ops",
                     *request.op, ops.size());
  if (request.op)
    llvm::erase_if(ops, [&](const Op &op) { return op.number != request.op; });
  std::ranges::stable_sort(ops, std::greater(), &Op::predictedSeconds);
  return Error::success();
}

Error Session::list() {
  if (Error error = settings.defaultTarget(nullptr))
    return error;
  options.target = settings.target();
  if (Error error = readOps())
    return error;
  for (const Op &op : ops)
    progress.print(printJson(
        llvm::json::Object{{"op", op.number},
                           {"problem", op.problem.key},
                           {"pins", op.problem.pins},
                           {"uses", op.problem.uses},
                           {"predicted_seconds", op.predictedSeconds}}));
  return Error::success();
}

Error Session::checkOutputs() const {
  std::vector<std::string> outputs;
  for (auto [flag, path] : {std::pair("--report", request.reportPath),
                            {"--log", request.logPath}}) {
    if (path == "-")
      return makeError("{0} needs a file, as the trials go to standard output",
                       flag);
    if (!path.empty())
      outputs.push_back(path);
  }
  if (Error error = requireNoCacheAmong(outputs, settings.cachePath()))
    return error;
  outputs.push_back(settings.cachePath());
  if (Error error = requireSeparateOutputs(outputs, request.files))
    return error;
  for (const std::string &path : llvm::drop_end(outputs))
    if (Error error = OutputFile::open(path).takeError())
      return error;
  return Error::success();
}

Error Session::prepare() {
  if (Error error =
          CacheWriter::open(settings.cachePath(), [this](
                                                      const llvm::Twine &text) {
            warn(text);
          }).moveInto(writer))
    return error;
  options.correction = writer->correction(subject.hardware);
  options.strategy = request.strategy;
  options.seed = request.seed;
  if (!request.llmEndpoint.empty())
    options.chat =
        &chat.emplace(request.llmEndpoint, request.llmModel,
                      request.llmTimeoutSeconds.value_or(kLlmTimeout));
  evaluator =
      createWorker({options.target,
                    options.runsEach ? DeviceKind::Cuda : DeviceKind::Emulator,
                    request.timeoutSeconds.value_or(
                        subject.measured ? kGpuTimeout : kEmulatorTimeout),
                    request.seed});
  if (Error error = findPtxas().takeError())
    warn("spills go unnoticed: " + toString(std::move(error)));
  progress.note(report.method);
  catchInterrupts();
  return Error::success();
}

/// The first that the simulator could not time, if any.
static const Trial *findUntimed(const Tuning &tuning) {
  auto found = llvm::find_if(tuning.trials, [](const Trial &trial) {
    return trial.outcome.finding == Outcome::Finding::Untimed;
  });
  return found == tuning.trials.end() ? nullptr : &*found;
}

Expected<Tuning> Session::search(const Op &op) {
  progress.print(headlines.of(op.problem.key));
  if (std::string shapes = timedShapes(op.problem); !shapes.empty())
    progress.print("  timed at " + shapes);
  subject.problem = op.problem.key;
  subject.label = op.label;
  if (!op.label.empty())
    progress.print("  with the pins " + op.label);
  options.pins = op.problem.pins;
  Expected<Tuning> tuning = searchBy(report.kind, op);
  if (!tuning || tuning->winner || wasInterrupted() || !findUntimed(*tuning))
    return tuning;
  warn("the cost model judges this op, as the simulator timed no candidate (" +
       findUntimed(*tuning)->outcome.rejection + ")");
  return searchBy(TimeKind::Predicted, op);
}

Expected<Tuning> Session::searchBy(TimeKind kind, const Op &op) {
  options.simulates = subject.simulated = kind == TimeKind::Simulated;
  options.trials =
      budget.trialsFor(options, op.spaceSize, shareOf(op, slowestSeconds));
  writer->recall(subject, options);
  if (!options.journal.empty())
    progress.print(
        llvm::formatv("  resuming after {0} trials", options.journal.size()));
  progress.begin(
      llvm::formatv("op {0} of {1}", &op - ops.data() + 1, ops.size()),
      options.trials, options.seconds);
  Expected<Tuning> tuning = tune(op.problem, *evaluator, options, *this);
  if (tuning && !findUntimed(*tuning) && budget.extend(options, *tuning))
    tuning = tune(op.problem, *evaluator, options, *this);
  progress.end();
  return tuning;
}

Error Session::keep(const Tuning &tuning) {
  if (!tuning.advice.empty())
    progress.print("  LLM: " + summarize(tuning.advice));
  if (!tuning.winner)
    return wasInterrupted() ? Error::success() : tuning.takeError();
  const Trial &winner = tuning.trials[*tuning.winner];
  CacheEntry entry = subject.entry(winner.config, winner.seconds());
  bool isStored = writer->store(
      entry, llvm::map_to_vector<0>(tuning.trials, [](const Trial &trial) {
        return trial.config;
      }));
  progress.print("  best, " + describe(entry));
  if (const std::optional<Simulated> &simulated = winner.outcome.simulated)
    progress.print("  bottleneck: " + simulated->bottleneck);
  if (!isStored)
    progress.print("  the cache's entry is no worse; this one serves where "
                   "that does not fit");
  return Error::success();
}

void Session::addSection(const Op &op, Tuning tuning) {
  log += logTrials(op.number, tuning);
  std::string timeline;
  if (options.simulates && tuning.winner && !request.reportPath.empty()) {
    Expected<Outcome> traced = evaluator->run(
        Evaluator::Step::Trace, tuning.trials[*tuning.winner].config);
    if (traced && traced->simulated)
      timeline = drawTimeline(*traced->simulated);
    else
      warn("the winner has no timeline: " +
           (traced ? traced->rejection : toString(traced.takeError())));
  }
  report.sections.push_back({headlines.of(op.problem.key),
                             timedShapes(op.problem), op.problem.uses,
                             std::move(tuning), std::move(timeline)});
}

/// One op's failure does not cost the others their turn. The host's does.
Error Session::tuneOps() {
  auto start = std::chrono::steady_clock::now();
  std::vector<std::string> failures;
  for (const Op &op : ops) {
    if (wasInterrupted())
      break;
    std::chrono::duration<double> spent =
        std::chrono::steady_clock::now() - start;
    double rest = 0;
    for (const Op &other : ArrayRef(ops).drop_front(&op - ops.data()))
      rest += other.predictedSeconds;
    options.seconds = budget.secondsFor(spent.count(), shareOf(op, rest));
    Expected<Tuning> tuning = search(op);
    Error error = tuning ? keep(*tuning) : tuning.takeError();
    if (error.isA<HostError>())
      return error;
    writer->save();
    if (error) {
      failures.push_back(toString(std::move(error)));
      progress.print("  no winner: " + failures.back());
    }
    if (tuning)
      addSection(op, std::move(*tuning));
  }
  if (failures.empty())
    return Error::success();
  return makeError("{0} of {1} ops have no winner: {2}", failures.size(),
                   ops.size(), failures.front());
}

Error Session::writeOutputs() {
  Error error = request.logPath.empty() ? Error::success()
                                        : writeOutput(request.logPath, log);
  if (request.reportPath.empty())
    return error;
  for (StringRef file : request.files)
    report.files.push_back(llvm::sys::path::filename(file).str());
  return llvm::joinErrors(std::move(error),
                          writeOutput(request.reportPath, report.html()));
}

Error Session::run() {
  if (Error error = chooseDevice())
    return error;
  if (Error error = readOps())
    return error;
  if (Error error = checkOutputs())
    return error;
  if (ops.empty()) {
    commandLine.note("no op has anything to tune");
    return Error::success();
  }
  if (Error error = prepare())
    return error;

  Error error = tuneOps();
  // Only now, so that a run which resumes knows which ops are done.
  if (wasInterrupted() || error.isA<HostError>())
    progress.note("run the same command to resume");
  else
    for (const Op &op : ops)
      writer->closeJournal(
          {op.problem.key, subject.hardware, subject.measured, op.label});
  error = llvm::joinErrors(std::move(error), writer->flush());
  return llvm::joinErrors(std::move(error), writeOutputs());
}

Error convopt::tuneFiles(TuneRequest &request, const CommandLine &commandLine) {
  return Session(request, commandLine).run();
}

Error convopt::listOps(TuneRequest &request, const CommandLine &commandLine) {
  return Session(request, commandLine).list();
}
