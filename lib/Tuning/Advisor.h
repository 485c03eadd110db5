// Takes an LLM's proposals. Its answers are data: all that comes of one is a
// configuration that the space itself has found legal.

#ifndef CONVOPT_LIB_TUNING_ADVISOR_H
#define CONVOPT_LIB_TUNING_ADVISOR_H

#include "Prompt.h"

namespace convopt {

class Advisor {
public:
  /// `options` must have a chat.
  Advisor(const Problem &problem, const TuneOptions &options,
          ArrayRef<Candidate> space, Listener &listener)
      : problem(problem), options(options), listener(listener),
        prompt(problem, options.target, space) {}

  /// No longer, once it has failed or keeps proposing nothing of use.
  bool isWorthAsking() const;
  /// Up to `count` legal configurations that are not among the trials. All that
  /// the LLM says is added to the tuning's advice.
  std::vector<Config> propose(Tuning &soFar, size_t count,
                              std::function<bool()> shouldStop);

private:
  /// The legal configurations that have the values of `proposal`, best first.
  Expected<std::vector<Candidate>>
  complete(const llvm::json::Value &proposal) const;
  Advice judge(const llvm::json::Value &proposal, ArrayRef<Trial> trials,
               std::vector<Config> &accepted) const;

  const Problem &problem;
  const TuneOptions &options;
  Listener &listener;
  Prompt prompt;
  int round = 0, fruitlessRounds = 0;
};

} // namespace convopt

#endif // CONVOPT_LIB_TUNING_ADVISOR_H
