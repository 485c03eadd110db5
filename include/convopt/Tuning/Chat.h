// A client of an OpenAI-compatible chat endpoint.

#ifndef CONVOPT_TUNING_CHAT_H
#define CONVOPT_TUNING_CHAT_H

#include "convopt/Support/LLVM.h"
#include "llvm/Support/JSON.h"

#include <functional>

namespace convopt {

class Chat {
public:
  /// Holds the API key, which goes nowhere but into a request's header.
  static constexpr StringRef kKeyVariable = "CONVOPT_LLM_API_KEY";

  /// Takes a server's root, its `/v1`, or its `/v1/chat/completions`.
  static Expected<std::string> endpointOf(StringRef url);

  /// With an empty `model` the server chooses.
  Chat(std::string endpoint, std::string model, double timeoutSeconds);

  struct Question {
    std::string instructions, text;
    /// For the answer. A server that refuses one is asked without.
    llvm::json::Value schema;
    uint64_t seed;
    /// Shortens the timeout.
    double patienceSeconds;
    /// Ends the waiting, with an error.
    std::function<bool()> shouldStop;
  };

  /// The model's answer, or the whole response if none can be found in it. A
  /// server that is busy or failing is asked a few times. Once this has failed
  /// by itself, the chat is broken.
  Expected<std::string> ask(const Question &question);
  bool isBroken() const { return broken; }

  /// A stranger's text, made fit to show: one short line with no control
  /// characters, and no API key.
  std::string quote(StringRef text) const;

private:
  Expected<std::string> exchange(const Question &question);
  std::string bodyOf(const Question &question) const;

  std::string endpoint, model, key;
  double timeoutSeconds;
  bool takesSchema = true, broken = false;
};

} // namespace convopt

#endif // CONVOPT_TUNING_CHAT_H
