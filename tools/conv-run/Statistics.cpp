#include "Statistics.h"

using namespace convopt;
namespace json = llvm::json;

constexpr int kSectorBytes = 32;

static int64_t count(const json::Object &object, StringRef key) {
  return object.getInteger(key).value_or(0);
}

static std::string roleOf(const json::Object &allocation,
                          const Invocation &invocation) {
  auto holds = [&](DeviceAddress address) {
    return address - count(allocation, "address") <
           uint64_t(count(allocation, "size"));
  };
  for (auto [index, tensor] : llvm::enumerate(invocation.operands().arguments))
    if (holds(tensor.address()))
      return "argument " + std::to_string(index);
  for (auto [index, tensor] : llvm::enumerate(invocation.operands().results))
    if (holds(tensor.address()))
      return "result " + std::to_string(index);
  const Executable &executable = invocation.executable();
  for (size_t index : llvm::seq(executable.program().constants.size()))
    if (holds(executable.constantAddress(index)))
      return "constant " + std::to_string(index);
  if (holds(invocation.packedAddress()))
    return "packed";
  return holds(invocation.workspaceAddress()) ? "workspace" : "other";
}

Expected<json::Value> convopt::collectStatistics(const Invocation &invocation) {
  Expected<json::Value> statistics =
      json::parse(invocation.executable().device().emulator()->statistics());
  if (!statistics)
    return statistics;
  json::Array &launches = *statistics->getAsObject()->getArray("launches");
  for (json::Value &launch : launches) {
    json::Array &allocations = *launch.getAsObject()->getArray("allocations");
    for (json::Value &value : allocations) {
      json::Object &allocation = *value.getAsObject();
      std::string name = roleOf(allocation, invocation);
      allocation["name"] = std::move(name);
      // It differs from run to run.
      allocation.erase("address");
    }
    std::ranges::sort(allocations, {}, [](const json::Value &value) {
      return *value.getAsObject()->getString("name");
    });
  }

  json::Array prepare;
  for (const Launch &launch : invocation.function().preparation.launches) {
    if (launch.blocks == 0)
      continue;
    prepare.push_back(std::move(launches.front()));
    launches.erase(launches.begin());
  }
  (*statistics->getAsObject())["prepare"] = std::move(prepare);
  return statistics;
}

static void printTraffic(raw_ostream &os, StringRef label,
                         const json::Object &traffic) {
  os << llvm::formatv("  {0,-14}", label);
  llvm::ListSeparator separator;
  for (auto [key, verb] : {std::pair("load", "loaded"), {"store", "stored"}}) {
    int64_t bytes = count(traffic, std::string(key) + "_bytes");
    int64_t sectors = count(traffic, std::string(key) + "_sectors");
    if (sectors)
      os << separator
         << llvm::formatv("{0} bytes {1} at {2:p0} sector efficiency", bytes,
                          verb, double(bytes) / (kSectorBytes * sectors));
  }
  os << '\n';
}

static void printShared(raw_ostream &os, const json::Object &launch) {
  int64_t inLoops = 0;
  for (const json::Value &line : *launch.getArray("shared_lines"))
    if (line.getAsObject()->getBoolean("in_loop").value_or(false))
      inLoops += count(*line.getAsObject(), "bank_conflicts");
  const json::Object &shared = *launch.getObject("shared");
  os << llvm::formatv("  {0,-14}{1} accesses, {2} bank conflicts ({3} in "
                      "loops), {4} barriers\n",
                      "shared", count(shared, "accesses"),
                      count(shared, "bank_conflicts"), inLoops,
                      count(launch, "barriers"));
}

static void printInstructions(raw_ostream &os, const json::Object &counts) {
  std::vector<std::pair<int64_t, StringRef>> mix;
  for (const auto &[opcode, number] : counts)
    mix.emplace_back(count(counts, opcode), opcode);
  llvm::sort(mix, std::greater<>());
  os << llvm::formatv("  {0,-14}", "instructions");
  llvm::ListSeparator separator;
  for (auto [number, opcode] : mix)
    os << separator << opcode << ' ' << number;
  os << '\n';
}

static void printLaunches(raw_ostream &os, const json::Array &launches,
                          StringRef remark) {
  for (const json::Value &value : launches) {
    const json::Object &launch = *value.getAsObject();
    os << llvm::formatv(
        "kernel {0}: {1} of {2} blocks run, {3} threads each{4}\n",
        *launch.getString("kernel"), count(launch, "blocks_run"),
        launch.getArray("grid")->front(), launch.getArray("block")->front(),
        remark);
    printTraffic(os, "global", *launch.getObject("global"));
    for (const json::Value &allocation : *launch.getArray("allocations"))
      printTraffic(os,
                   "  " + allocation.getAsObject()->getString("name")->str(),
                   *allocation.getAsObject());
    printShared(os, launch);
    os << llvm::formatv("  {0,-14}{1} multiply-adds\n", "tensor cores",
                        count(launch, "mma_multiply_adds"));
    printInstructions(os, *launch.getObject("instructions"));
  }
}

void convopt::printStatistics(raw_ostream &os, const json::Value &statistics) {
  const json::Object &lists = *statistics.getAsObject();
  printLaunches(os, *lists.getArray("prepare"), "; only when preparing");
  printLaunches(os, *lists.getArray("launches"), "");
}
