// A recursive-descent parser for PTX modules. Debug information and device
// functions are skipped.

#include "Error.h"
#include "Ptx/Lexer.h"
#include "Ptx/Syntax.h"

#include <bit>
#include <charconv>
#include <utility>

namespace convopt::emulator::syntax {
namespace {

/// Keeps sizes so small that no sum or product of them overflows.
constexpr uint64_t MaxVariableBytes = uint64_t{1} << 31;
constexpr unsigned MaxScopeDepth = 256;

template <typename T, typename... Base>
bool parseWhole(std::string_view text, T &value, Base... base) {
  const char *end = text.data() + text.size();
  auto result = std::from_chars(text.begin(), end, value, base...);
  return result.ec == std::errc() && result.ptr == end;
}

std::optional<Operand> parseNumber(std::string_view text) {
  Operand number;
  number.kind = Operand::Integer;
  char prefix = text.size() > 2 && text[0] == '0' ? char(text[1] | ' ') : '\0';
  bool isValid;
  if (prefix == 'f' || prefix == 'd') {
    number.kind = prefix == 'f' ? Operand::Single : Operand::Double;
    isValid = parseWhole(text.substr(2), number.value, 16);
  } else if (prefix != 'x' && text.find_first_of(".eE") != text.npos) {
    double value = 0;
    isValid = parseWhole(text, value);
    number.kind = Operand::Double;
    number.value = std::bit_cast<uint64_t>(value);
  } else {
    if (text.ends_with('U'))
      text.remove_suffix(1);
    if (prefix == 'x' || prefix == 'b')
      isValid =
          parseWhole(text.substr(2), number.value, prefix == 'x' ? 16 : 2);
    else
      isValid = parseWhole(text, number.value, text[0] == '0' ? 8 : 10);
  }
  return isValid ? std::optional(number) : std::nullopt;
}

std::optional<Space> parseSpace(std::string_view directive) {
  if (directive == ".global")
    return Space::Global;
  if (directive == ".const")
    return Space::Const;
  if (directive == ".shared")
    return Space::Shared;
  if (directive == ".local")
    return Space::Local;
  if (directive == ".param")
    return Space::Param;
  return std::nullopt;
}

class Parser {
public:
  explicit Parser(std::string_view text) : lexer(text) {}

  Module parseModule() {
    Module module;
    parseHeader(module);
    while (lexer.peek().kind != Token::End) {
      if (accept(".visible") || accept(".extern") || accept(".weak") ||
          accept(".common") || skipAnnotation())
        continue;
      if (accept(".entry"))
        module.entries.push_back(parseEntry());
      else if (accept(".func") || accept(".section"))
        skipDefinition();
      else if (parseSpace(lexer.peek().text))
        parseVariables(module.variables);
      else
        unexpected("a kernel or a variable");
    }
    return module;
  }

private:
  [[noreturn]] void unexpected(std::string_view wanted) {
    const Token &token = lexer.peek();
    if (token.kind == Token::End)
      refusePtx(token.line, "expected ", wanted, ", but the text ends");
    refusePtx(token.line, "expected ", wanted, ", not '", token.text, "'");
  }

  bool accept(std::string_view text) {
    if (lexer.peek().text != text)
      return false;
    lexer.take();
    return true;
  }

  void expect(std::string_view text) {
    if (!accept(text))
      unexpected(concat("'", text, "'"));
  }

  std::string_view expect(Token::Kind kind, std::string_view wanted) {
    if (lexer.peek().kind != kind)
      unexpected(wanted);
    return lexer.take().text;
  }

  uint64_t parseCount() {
    std::optional<Operand> number;
    if (lexer.peek().kind == Token::Number)
      number = parseNumber(lexer.peek().text);
    if (!number || number->kind != Operand::Integer ||
        number->value > MaxVariableBytes)
      unexpected("a count of at most 2^31");
    lexer.take();
    return number->value;
  }

  Type parseTypeDirective() {
    std::optional<Type> type;
    if (lexer.peek().kind == Token::Directive)
      type = parseType(lexer.peek().text.substr(1));
    if (!type)
      unexpected("a scalar type");
    lexer.take();
    return *type;
  }

  void parseHeader(Module &module) {
    expect(".version");
    double version = 0;
    if (!parseWhole(lexer.peek().text, version) || !(version < 100))
      unexpected("a version such as 8.0");
    lexer.take();
    module.version = unsigned(version * 10 + 0.01);

    expect(".target");
    module.target = lexer.peek().text;
    if (!module.target.starts_with("sm_"))
      unexpected("a target such as sm_80");
    std::from_chars(module.target.begin() + 3, module.target.end(),
                    module.architecture);
    do
      lexer.take();
    while (accept(","));

    expect(".address_size");
    expect("64");
  }

  /// Skips a directive that has no bearing on what a kernel computes.
  bool skipAnnotation() {
    unsigned line = lexer.peek().line;
    if (accept(".loc") || accept(".file")) {
      while (lexer.peek().kind != Token::End && lexer.peek().line == line)
        lexer.take();
      return true;
    }
    if (!accept(".pragma"))
      return false;
    do
      expect(Token::String, "a string");
    while (accept(","));
    expect(";");
    return true;
  }

  /// Skips to the end of a prototype, or of a body in braces.
  void skipDefinition() {
    for (int depth = 0;;) {
      if (lexer.peek().kind == Token::End)
        unexpected("'}'");
      std::string_view text = lexer.take().text;
      depth += (text == "{") - (text == "}");
      if (depth == 0 && (text == "}" || text == ";"))
        return;
    }
  }

  /// Parses what precedes a variable's name.
  Variable parseVariableType() {
    Variable variable{};
    variable.line = lexer.peek().line;
    variable.space = *parseSpace(lexer.take().text);
    if (accept(".align"))
      variable.alignment = parseCount();
    if (!std::has_single_bit(variable.alignment))
      refusePtx(variable.line, "an alignment must be a power of two");
    unsigned elements = accept(".v2") ? 2 : accept(".v4") ? 4 : 1;
    variable.type = parseTypeDirective();
    variable.size = variable.type.bytes() * elements;
    if (variable.size == 0)
      refusePtx(variable.line, "a predicate can only be a register");
    variable.alignment = std::max(variable.alignment, variable.size);
    // What follows `.ptr` describes the memory pointed to, not the parameter.
    if (accept(".ptr")) {
      if (parseSpace(lexer.peek().text))
        lexer.take();
      if (accept(".align"))
        parseCount();
    }
    return variable;
  }

  Variable parseDeclarator(Variable variable) {
    variable.name = expect(Token::Word, "a name");
    while (accept("[")) {
      if (lexer.peek().text == "]")
        variable.isUnsized = true;
      else
        variable.size *= parseCount();
      if (variable.size > MaxVariableBytes)
        refusePtx(variable.line, "'", variable.name, "' exceeds 2 GiB");
      expect("]");
    }
    if (accept("="))
      parseInitializer(variable);
    return variable;
  }

  void parseInitializer(Variable &variable) {
    int depth = 0;
    do {
      while (accept("{"))
        ++depth;
      variable.initializer.push_back(parseScalar());
      while (depth > 0 && accept("}"))
        --depth;
    } while (depth > 0 && accept(","));
    uint64_t size = variable.initializer.size() * variable.type.bytes();
    if (std::exchange(variable.isUnsized, false))
      variable.size = size;
    if (depth > 0 || size > variable.size)
      refusePtx(variable.line, "the initialiser does not fit '", variable.name,
                "'");
  }

  void parseVariables(std::vector<Variable> &variables) {
    Variable common = parseVariableType();
    do
      variables.push_back(parseDeclarator(common));
    while (accept(","));
    expect(";");
  }

  void parseRegisters(Scope &scope) {
    Type type = parseTypeDirective();
    do {
      std::string_view name = expect(Token::Word, "a register's name");
      uint64_t count = 0;
      if (accept("<")) {
        count = parseCount();
        expect(">");
      }
      scope.registers[name] = {type, count};
    } while (accept(","));
    expect(";");
  }

  std::array<uint32_t, 3> parseExtents() {
    std::array<uint32_t, 3> extents = {1, 1, 1};
    unsigned axis = 0;
    do
      extents[axis++] = parseCount();
    while (axis < 3 && accept(","));
    return extents;
  }

  Entry parseEntry() {
    Entry entry{};
    entry.line = lexer.peek().line;
    entry.name = expect(Token::Word, "the kernel's name");
    if (accept("(") && !accept(")")) {
      do {
        if (lexer.peek().text != ".param")
          unexpected("'.param'");
        entry.parameters.push_back(parseDeclarator(parseVariableType()));
      } while (accept(","));
      expect(")");
    }
    while (!accept("{")) {
      if (accept(".reqntid"))
        entry.requiredBlock = parseExtents();
      else if (accept(".maxntid"))
        entry.maximumBlock = parseExtents();
      else if (accept(".minnctapersm"))
        entry.minimumBlocks = parseCount();
      else if (accept(".maxnreg"))
        entry.maximumRegisters = parseCount();
      else if (accept(".reqnctapercluster"))
        entry.requiredCluster = parseExtents();
      else if (accept(".maxclusterrank"))
        entry.maximumClusterBlocks = parseCount();
      else if (accept(".explicitcluster"))
        entry.needsCluster = true;
      else if (!skipAnnotation())
        unexpected("the kernel's body");
    }
    parseScope(entry, std::nullopt, 0);
    return entry;
  }

  void parseScope(Entry &entry, std::optional<unsigned> parent,
                  unsigned depth) {
    if (depth > MaxScopeDepth)
      refusePtx(lexer.peek().line, "braces nest too deeply");
    unsigned scope = entry.scopes.size();
    entry.scopes.emplace_back().parent = parent;
    while (!accept("}")) {
      if (accept("{"))
        parseScope(entry, scope, depth + 1);
      else if (accept(".reg"))
        parseRegisters(entry.scopes[scope]);
      else if (parseSpace(lexer.peek().text))
        parseVariables(entry.scopes[scope].variables);
      else if (!accept(";") && !skipAnnotation())
        parseLabelOrStatement(entry, scope);
    }
  }

  void parseBranchTargets(std::vector<std::string_view> &labels) {
    do
      labels.push_back(expect(Token::Word, "a label"));
    while (accept(","));
    expect(";");
  }

  void parseLabelOrStatement(Entry &entry, unsigned scope) {
    Statement statement{};
    statement.line = lexer.peek().line;
    statement.scope = scope;
    if (accept("@"))
      statement.guard = parseScalar();
    std::string_view word = expect(Token::Word, "an instruction");
    if (!statement.guard && accept(":")) {
      if (accept(".branchtargets"))
        return parseBranchTargets(entry.scopes[scope].branchTargets[word]);
      auto &labels = entry.scopes[scope].labels;
      if (!labels.emplace(word, entry.statements.size()).second)
        refusePtx(statement.line, "label '", word, "' is defined twice");
      return;
    }

    statement.opcode = word.substr(0, word.find('.'));

    while (word.find('.') != word.npos) {
      word.remove_prefix(word.find('.') + 1);
      statement.modifiers.push_back(word.substr(0, word.find('.')));
    }
    while (lexer.peek().kind == Token::Directive)
      statement.modifiers.push_back(lexer.take().text.substr(1));

    if (!accept(";")) {
      do
        statement.operands.push_back(parseOperand());
      while (accept(","));
      expect(";");
    }
    entry.statements.push_back(std::move(statement));
  }

  Operand parseLiteral() {
    bool isNegative = accept("-");
    std::optional<Operand> number;
    if (lexer.peek().kind == Token::Number)
      number = parseNumber(lexer.peek().text);
    if (!number)
      unexpected("an operand");
    lexer.take();
    if (isNegative && number->kind == Operand::Integer)
      number->value = -number->value;
    else if (isNegative)
      number->value ^= uint64_t{1}
                       << (number->kind == Operand::Single ? 31 : 63);
    return *number;
  }

  Operand parseScalar() {
    Operand operand;
    operand.isNegated = accept("!");
    if (operand.isNegated || lexer.peek().kind == Token::Word)
      operand.name = expect(Token::Word, "a predicate");
    else
      operand = parseLiteral();
    while (accept("+") || lexer.peek().text == "-")
      operand.value += parseLiteral().value;
    return operand;
  }

  /// An address is a list too, as a tensor copy's `[map, {x, y}]` shows.
  Operand parseList(Operand::Kind kind, std::string_view closer) {
    Operand list;
    list.kind = kind;
    if (kind == Operand::Arguments && accept(closer))
      return list;
    do {
      bool isNested = kind == Operand::Address && accept("{");
      list.elements.push_back(isNested ? parseList(Operand::Vector, "}")
                                       : parseScalar());
    } while (accept(","));
    expect(closer);
    return list;
  }

  Operand parseOperand() {
    if (accept("["))
      return parseList(Operand::Address, "]");
    if (accept("{"))
      return parseList(Operand::Vector, "}");
    if (accept("("))
      return parseList(Operand::Arguments, ")");
    Operand first = parseScalar();
    if (!accept("|"))
      return first;
    Operand pair;
    pair.kind = Operand::Pair;
    pair.elements = {first, parseScalar()};
    return pair;
  }

  Lexer lexer;
};

} // namespace

Module parse(std::string_view text) { return Parser(text).parseModule(); }

} // namespace convopt::emulator::syntax
