#include "Variants.h"

using namespace convopt;

namespace {
/// Where each buffer has gone.
class Moves {
public:
  void add(BufferRef from, BufferRef to) {
    moves.emplace_back(std::move(from), std::move(to));
  }
  void apply(Launch &launch) const {
    for (BufferRef &buffer : launch.buffers)
      if (auto move = std::ranges::find(moves, buffer, &Move::first);
          move != moves.end())
        buffer = move->second;
  }

private:
  using Move = std::pair<BufferRef, BufferRef>;
  std::vector<Move> moves;
};

/// Collects launches that run once, and leaves out those that would only
/// compute a buffer again.
class Recipes {
public:
  /// `place` finds room for a buffer like the one that it is given.
  void add(ArrayRef<Launch> given, Moves &moves,
           llvm::function_ref<BufferRef(const BufferRef &)> place) {
    for (auto [position, last] : llvm::enumerate(given)) {
      ArrayRef<BufferRef> outputs = last.written();
      auto writesThem = [&](const Launch &launch) {
        return launch.written() == outputs;
      };
      if (llvm::any_of(given.drop_front(position + 1), writesThem))
        continue;
      auto unplaced =
          llvm::map_to_vector<0>(outputs, [](const BufferRef &output) {
            return BufferRef{output.kind, 0, 0, output.bytes};
          });
      std::vector<Launch> steps;
      for (const Launch &launch : llvm::make_filter_range(given, writesThem)) {
        moves.apply(steps.emplace_back(launch));
        redirect(steps.back(), unplaced);
      }
      auto recipe = std::ranges::find(known, steps, &Recipe::first);
      if (recipe == known.end()) {
        recipe = known.insert(recipe,
                              {steps, llvm::map_to_vector<0>(outputs, place)});
        for (Launch &step : steps)
          redirect(launches.emplace_back(std::move(step)), recipe->second);
      }
      for (auto [from, to] : llvm::zip_equal(outputs, recipe->second))
        moves.add(from, to);
    }
  }

  std::vector<Launch> launches;

private:
  static void redirect(Launch &launch, ArrayRef<BufferRef> outputs) {
    llvm::copy(outputs, launch.buffers.end() - launch.results);
  }

  using Recipe = std::pair<std::vector<Launch>, SmallVector<BufferRef, 0>>;
  std::vector<Recipe> known;
};
} // namespace

static void shareConstants(Program &program) {
  std::vector<Constant> kept;
  auto keep = [&](const BufferRef &buffer) {
    kept.push_back(program.constants[buffer.index]);
    return BufferRef{buffer.kind, unsigned(kept.size() - 1), 0, buffer.bytes};
  };
  Moves moves;
  std::map<StringRef, BufferRef> known;
  for (auto [index, constant] : llvm::enumerate(program.constants)) {
    if (!constant.data)
      continue;
    BufferRef buffer{BufferRef::Kind::Constant, unsigned(index), 0,
                     constant.bytes};
    auto [entry, isNew] = known.try_emplace(*constant.data);
    if (isNew)
      entry->second = keep(buffer);
    moves.add(buffer, entry->second);
  }
  Recipes setup;
  setup.add(std::exchange(program.setup, {}), moves, keep);
  forEachLaunch(program, [&](Launch &launch) { moves.apply(launch); });
  program.setup = std::move(setup.launches);
  program.constants = std::move(kept);
}

static Function join(ArrayRef<Function> copies) {
  // The last assumes the least of its sizes.
  Function joined = copies.back();
  joined.variants.clear();
  Preparation &preparation = joined.preparation = {};
  auto place = [&](const BufferRef &buffer) {
    return preparation.allocate(*buffer.bytes.constant());
  };

  Recipes recipes;
  for (const Function &copy : copies) {
    Moves moves;
    for (auto [argument, offset, bytes] : copy.preparation.copies) {
      BufferRef buffer{BufferRef::Kind::Packed, 0, offset, bytes};
      auto known = std::ranges::find(preparation.copies, argument,
                                     &WeightCopy::argument);
      if (known == preparation.copies.end())
        known = preparation.copies.insert(
            known, {argument, *place(buffer).offset.constant(), bytes});
      moves.add(buffer, {buffer.kind, 0, known->offset, bytes});
    }
    recipes.add(copy.preparation.launches, moves, place);

    Variant &variant = joined.variants.emplace_back(copy.variants.front());
    for (Launch &launch : variant.launches)
      moves.apply(launch);
    for (auto [size, range] : llvm::zip(joined.sizes, variant.ranges))
      size.range = {std::min(size.range.min, range.min),
                    std::max(size.range.max, range.max)};
  }
  preparation.launches = std::move(recipes.launches);
  return joined;
}

void convopt::joinVariants(Program &program,
                           const llvm::StringMap<std::string> &originals) {
  shareConstants(program);
  std::vector<Function> copies = std::exchange(program.functions, {});
  for (Function &copy : copies)
    copy.name = originals.at(copy.name);
  for (ArrayRef<Function> rest = copies; !rest.empty();) {
    ArrayRef<Function> same = rest.take_while(
        [&](const Function &copy) { return copy.name == rest.front().name; });
    program.functions.push_back(join(same));
    rest = rest.drop_front(same.size());
  }
}
