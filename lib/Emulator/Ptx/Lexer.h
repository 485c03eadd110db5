#ifndef CONVOPT_EMULATOR_PTX_LEXER_H
#define CONVOPT_EMULATOR_PTX_LEXER_H

#include <string_view>

namespace convopt::emulator {

struct Token {
  enum Kind {
    Word,      ///< `%r1`, `%tid.x`, or an opcode with all of its modifiers
    Directive, ///< `.reg`; `.reg.b32` is two
    Number,
    String,
    Punctuation,
    End,
  };
  Kind kind;
  std::string_view text;
  unsigned line;
};

/// Splits PTX into tokens, with one of look-ahead.
class Lexer {
public:
  explicit Lexer(std::string_view text) : rest(text) { take(); }

  const Token &peek() const { return next; }
  Token take();

private:
  void skipSpaceAndComments();
  size_t wordLength(bool stopAtDot) const;
  size_t numberLength() const;
  size_t stringLength() const;
  std::string_view consume(size_t length);

  std::string_view rest;
  unsigned line = 1;
  Token next{};
};

} // namespace convopt::emulator

#endif // CONVOPT_EMULATOR_PTX_LEXER_H
