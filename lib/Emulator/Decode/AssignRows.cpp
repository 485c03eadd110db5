// A linear scan over live intervals. Lanes never share a row's bytes, so what
// is right for one thread is right however the warp diverges; for the same
// reason a row of 32-bit lanes is never reused for 64-bit lanes.

#include "Decode/Draft.h"

#include <algorithm>

namespace convopt::emulator {
namespace {

struct BasicBlock {
  uint32_t first, last;
  std::vector<uint32_t> predecessors;
};

struct Interval {
  uint32_t first = UINT32_MAX, last = 0;
  bool isWide = false;
  /// The basic blocks that read it before they write it, and those that write
  /// it in every lane that runs them.
  std::vector<uint32_t> exposedIn, killedIn;

  void cover(uint32_t position) {
    first = std::min(first, position);
    last = std::max(last, position);
  }
};

std::vector<BasicBlock> findBasicBlocks(const std::vector<Draft> &drafts) {
  std::vector<bool> isLeader(drafts.size() + 1);
  isLeader[0] = true;
  for (size_t position = 0; position < drafts.size(); ++position) {
    const Instruction &instruction = drafts[position].instruction;
    if (instruction.flow == Flow::Branch)
      isLeader[instruction.immediate] = true;
    if (instruction.flow == Flow::Branch || instruction.flow == Flow::Exit)
      isLeader[position + 1] = true;
  }

  std::vector<BasicBlock> blocks;
  std::vector<uint32_t> blockAt;
  for (uint32_t position = 0; position < drafts.size(); ++position) {
    if (isLeader[position])
      blocks.push_back({position, position, {}});
    blocks.back().last = position;
    blockAt.push_back(blocks.size() - 1);
  }

  for (uint32_t block = 0; block < blocks.size(); ++block) {
    const Instruction &end = drafts[blocks[block].last].instruction;
    if (end.flow == Flow::Branch)
      blocks[blockAt[end.immediate]].predecessors.push_back(block);
    if (end.guard != Guard::None ||
        (end.flow != Flow::Branch && end.flow != Flow::Exit))
      blocks[block + 1].predecessors.push_back(block);
  }
  return blocks;
}

void noteMentions(const Draft &draft, uint32_t position, uint32_t block,
                  std::vector<Interval> &intervals) {
  auto note = [&](Value value, bool isRead) {
    if (!value.needsRow())
      return;
    Interval &interval = intervals[value.index];
    interval.isWide = value.isWide;
    interval.cover(position);
    if (value.kind == Value::Temporary || (!isRead && draft.predicate) ||
        (!interval.killedIn.empty() && interval.killedIn.back() == block))
      return;
    (isRead ? interval.exposedIn : interval.killedIn).push_back(block);
  };
  if (draft.predicate)
    note(*draft.predicate, true);
  for (Value input : draft.inputs)
    note(input, true);
  for (Value result : draft.results)
    note(result, false);
}

std::vector<Interval> findIntervals(const std::vector<Draft> &drafts,
                                    uint32_t count) {
  std::vector<BasicBlock> blocks = findBasicBlocks(drafts);
  std::vector<Interval> intervals(count);
  for (uint32_t block = 0; block < blocks.size(); ++block)
    for (uint32_t at = blocks[block].first; at <= blocks[block].last; ++at)
      noteMentions(drafts[at], at, block, intervals);

  // Walk back from each exposed read to the writes that reach it.
  std::vector<const Interval *> visitor(blocks.size());
  for (Interval &interval : intervals) {
    std::vector<uint32_t> &pending = interval.exposedIn;
    while (!pending.empty()) {
      uint32_t block = pending.back();
      pending.pop_back();
      if (visitor[block] == &interval)
        continue;
      visitor[block] = &interval;
      interval.cover(blocks[block].first);
      for (uint32_t predecessor : blocks[block].predecessors) {
        interval.cover(blocks[predecessor].last);
        if (!std::ranges::binary_search(interval.killedIn, predecessor))
          pending.push_back(predecessor);
      }
    }
  }
  return intervals;
}

/// Returns each register's row.
std::vector<uint32_t> scan(const std::vector<Interval> &intervals,
                           size_t length, uint32_t &rowCount) {
  std::vector<std::vector<uint32_t>> starting(length), ending(length);
  for (uint32_t index = 0; index < intervals.size(); ++index) {
    if (intervals[index].first > intervals[index].last)
      continue;
    starting[intervals[index].first].push_back(index);
    ending[intervals[index].last].push_back(index);
  }

  std::vector<uint32_t> rows(intervals.size()), freeRows[2];
  rowCount = SpecialRowCount;
  for (size_t position = 0; position < length; ++position) {
    for (uint32_t index : starting[position]) {
      bool isWide = intervals[index].isWide;
      if (freeRows[isWide].empty()) {
        rows[index] = rowCount;
        rowCount += isWide ? 2 : 1;
      } else {
        rows[index] = freeRows[isWide].back();
        freeRows[isWide].pop_back();
      }
    }
    for (uint32_t index : ending[position])
      freeRows[intervals[index].isWide].push_back(rows[index]);
  }
  return rows;
}

} // namespace

void assignRows(const std::vector<Draft> &drafts, uint32_t count,
                Kernel &kernel) {
  std::vector<uint32_t> rows =
      scan(findIntervals(drafts, count), drafts.size(), kernel.registerRows);
  auto operandOf = [&](Value value) {
    return Operand{value.kind == Value::Constant,
                   value.needsRow() ? rows[value.index] : value.index};
  };

  for (const Draft &draft : drafts) {
    for (Value result : draft.results)
      kernel.operands.push_back(operandOf(result));
    for (Value input : draft.inputs)
      kernel.operands.push_back(operandOf(input));
  }
  const Operand *operands = kernel.operands.data();
  for (const Draft &draft : drafts) {
    Instruction &instruction = kernel.code.emplace_back(draft.instruction);
    instruction.operands = operands;
    instruction.operandCount = draft.results.size() + draft.inputs.size();
    operands += instruction.operandCount;
    if (draft.predicate)
      instruction.predicate = operandOf(*draft.predicate);
    kernel.origins.push_back(draft.origin);
  }
}

} // namespace convopt::emulator
