#include "Ptx/Lexer.h"

#include "Error.h"

#include <algorithm>
#include <utility>

namespace convopt::emulator {

static bool isDigit(char c) { return c >= '0' && c <= '9'; }

static bool isWordCharacter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || isDigit(c) ||
         c == '_' || c == '$' || c == '%';
}

std::string_view Lexer::consume(size_t length) {
  std::string_view taken = rest.substr(0, length);
  rest.remove_prefix(taken.size());
  line += std::count(taken.begin(), taken.end(), '\n');
  return taken;
}

void Lexer::skipSpaceAndComments() {
  for (;;) {
    consume(rest.find_first_not_of(" \t\r\n"));
    if (rest.starts_with("//")) {
      consume(rest.find('\n'));
    } else if (rest.starts_with("/*")) {
      size_t end = rest.find("*/", 2);
      if (end == std::string_view::npos)
        refusePtx(line, "this comment is never closed");
      consume(end + 2);
    } else {
      return;
    }
  }
}

size_t Lexer::wordLength(bool stopAtDot) const {
  size_t length = 1;
  while (length < rest.size()) {
    if (isWordCharacter(rest[length]) || (rest[length] == '.' && !stopAtDot))
      ++length;
    else if (rest.substr(length, 2) == "::")
      length += 2;
    else
      break;
  }
  return length;
}

size_t Lexer::numberLength() const {
  size_t length = wordLength(/*stopAtDot=*/false);
  // The sign of a decimal exponent belongs to the number: 1.5e-3.
  bool endsInExponent = rest.find_first_not_of("0123456789.") == length - 1 &&
                        (rest[length - 1] == 'e' || rest[length - 1] == 'E');
  if (endsInExponent)
    return rest.find_first_not_of("0123456789", length + 1);
  return length;
}

size_t Lexer::stringLength() const {
  size_t end = rest.find('"', 1);
  if (end == std::string_view::npos)
    refusePtx(line, "this string is never closed");
  return end + 1;
}

Token Lexer::take() {
  skipSpaceAndComments();
  Token token{Token::Punctuation, {}, line};
  size_t length = 1;
  if (rest.empty()) {
    token.kind = Token::End;
  } else if (isDigit(rest[0])) {
    token.kind = Token::Number;
    length = numberLength();
  } else if (rest[0] == '"') {
    token.kind = Token::String;
    length = stringLength();
  } else if (rest[0] == '.' || isWordCharacter(rest[0])) {
    token.kind = rest[0] == '.' ? Token::Directive : Token::Word;
    length = wordLength(/*stopAtDot=*/rest[0] == '.');
  }
  token.text = consume(length);
  return std::exchange(next, token);
}

} // namespace convopt::emulator
