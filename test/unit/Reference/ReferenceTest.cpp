// The reference against answers worked out on paper. Ops are written in the
// generic form, since the reference knows no dialect.

#include "../Errors.h"
#include "convopt/Reference/Interpreter.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/Parser/Parser.h"

#include <cmath>

using namespace convopt;
using namespace convopt::reference;
using testing::DoubleEq;
using testing::ElementsAre;

namespace {
/// A tensor's type, as in "2x3xf32", and its values, which repeat as needed. By
/// default they count from 1.
struct Operand {
  std::string type;
  std::vector<double> values = {};
};
} // namespace

/// Interprets `body`, which reads %0, %1, ... and defines %y.
static Expected<Interpretation> interpretBody(ArrayRef<Operand> operands,
                                              const std::string &body,
                                              const std::string &resultType) {
  std::string text = "\"test.function\"() ({ ^entry(";
  for (auto [i, operand] : llvm::enumerate(operands))
    text +=
        llvm::formatv("{0}%{1}: tensor<{2}>", i ? ", " : "", i, operand.type);
  text += "): " + body + " \"test.return\"(%y) : (tensor<" + resultType +
          ">) -> () }) : () -> ()";
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.allowUnregisteredDialects();
  auto module = mlir::parseSourceString<mlir::ModuleOp>(text, &context);
  if (!module)
    return makeError("cannot parse {0}", text);

  mlir::Operation *function = &module->getBody()->front();
  std::vector<TensorRef> arguments;
  for (auto [operand, type] :
       llvm::zip_equal(operands, function->getRegion(0).getArgumentTypes()))
    arguments.push_back(std::make_shared<Tensor>(
        Shape(llvm::cast<mlir::ShapedType>(type).getShape()), 0,
        [values = operand.values](int64_t i) {
          return Estimate{values.empty() ? i + 1.0 : values[i % values.size()]};
        }));
  return interpret(function, arguments);
}

static TensorRef evaluate(const std::string &op, ArrayRef<Operand> operands,
                          const std::string &attributes,
                          const std::string &resultType) {
  std::vector<std::string> names, types;
  for (auto [i, operand] : llvm::enumerate(operands)) {
    names.push_back("%" + std::to_string(i));
    types.push_back("tensor<" + operand.type + ">");
  }
  std::string body = "%y = \"" + op + "\"(" + llvm::join(names, ", ") + ") {" +
                     attributes + "} : (" + llvm::join(types, ", ") +
                     ") -> tensor<" + resultType + ">";
  TensorRef result = must(interpretBody(operands, body, resultType)).results[0];
  EXPECT_TRUE(StringRef(resultType)
                  .starts_with(llvm::formatv("{0:$[x]}x", llvm::iterator_range(
                                                              result->shape()))
                                   .str()));
  return result;
}

static std::vector<double> valuesOf(const TensorRef &tensor) {
  std::vector<double> values;
  for (int64_t i = 0; i < tensor->size(); ++i)
    values.push_back((*tensor)[i].value);
  return values;
}

TEST(Conv, StridesPadsAndBias) {
  EXPECT_THAT(
      valuesOf(evaluate(
          "convopt.conv", {{"1x1x3x3xf32"}, {"1x1x2x2xf32"}, {"1xf32", {100}}},
          "strides = [2, 1], pads = [1, 0, 0, 0]", "1x1x2x2xf32")),
      ElementsAre(111, 118, 167, 177));
}

TEST(Conv, DilationAndCropping) {
  EXPECT_THAT(
      valuesOf(evaluate("convopt.conv", {{"1x1x6xf32"}, {"1x1x2xf32", {1, 10}}},
                        "dilations = [3], pads = [-1, 1]", "1x1x3xf32")),
      ElementsAre(52, 63, 4));
}

TEST(Conv, GroupsAndLayouts) {
  EXPECT_THAT(
      valuesOf(evaluate("convopt.conv",
                        {{"1x2x4xf32"}, {"1x2x2xf32", {1, 100, 10, 1e3}}},
                        R"(layout = "nwc", filter_layout = "wio",
                                   result_layout = "ncw", groups = 2)",
                        "1x2x2xf32")),
      ElementsAre(21, 65, 4300, 8700));
}

TEST(Conv, ThreeAxes) {
  EXPECT_THAT(valuesOf(evaluate("convopt.conv",
                                {{"1x1x2x2x2xf32"}, {"1x1x2x1x1xf32", {1, 10}}},
                                "", "1x1x1x2x2xf32")),
              ElementsAre(51, 62, 73, 84));
}

TEST(Conv, AnElementOfAHugeProblemIsCheap) {
  TensorRef y = evaluate("convopt.conv",
                         {{"4096x8x1024x1024xf32", {1}}, {"2x8x3x3xf32", {1}}},
                         "pads = [1, 1, 1, 1]", "4096x2x1024x1024xf32");
  EXPECT_EQ((*y)[y->size() - 1].value, 8 * 4);
}

TEST(ConvTranspose, StridesPadsAndOutputPadding) {
  EXPECT_THAT(
      valuesOf(evaluate(
          "convopt.conv_transpose",
          {{"1x1x2xf32"}, {"1x1x3xf32", {1, 10, 100}}, {"1xf32", {0.5}}},
          "strides = [2], pads = [1, 0]", "1x1x5xf32")),
      ElementsAre(10.5, 102.5, 20.5, 200.5, 0.5));
}

TEST(ConvTranspose, Groups) {
  EXPECT_THAT(
      valuesOf(evaluate("convopt.conv_transpose",
                        {{"1x1x4xf32"}, {"4x1x1xf32", {1, 10, 100, 1e3}}},
                        R"(layout = "nwc", groups = 2)", "1x1x2xf32")),
      ElementsAre(21, 4300));
}

TEST(ConvFilterGrad, SumsOverTheBatchAndTheWindows) {
  EXPECT_THAT(
      valuesOf(evaluate("convopt.conv_filter_grad",
                        {{"2x1x3xf32"}, {"2x1x2xf32", {1, 10, 100, 1e3}}},
                        "strides = [2], pads = [1, 0]", "1x1x2xf32")),
      ElementsAre(5020, 6431));
  EXPECT_THAT(
      valuesOf(evaluate("convopt.conv_filter_grad",
                        {{"1x4x1xf32"}, {"1x2x1xf32", {1, 10}}},
                        R"(filter_layout = "wio", groups = 2)", "1x2x2xf32")),
      ElementsAre(1, 30, 2, 40));
}

TEST(Im2win, ItsThreeForms) {
  EXPECT_THAT(valuesOf(evaluate("convopt.im2win", {{"1x1x3x3xf32"}},
                                "kernel = [2, 2]", "1x1x2x6xf32")),
              ElementsAre(1, 4, 2, 5, 3, 6, 4, 7, 5, 8, 6, 9));
  EXPECT_THAT(valuesOf(evaluate("convopt.im2win", {{"1x2x2x1xf32"}},
                                R"(kernel = [2, 1], pads = [0, 1, 0, 0],
                                   result_layout = "nhwc")",
                                "1x1x4x2xf32")),
              ElementsAre(0, 0, 0, 0, 1, 3, 2, 4));
  EXPECT_THAT(valuesOf(evaluate("convopt.im2win", {{"1x2x2x1xf32"}},
                                "kernel = [2, 1], column = 6", "1x1x1x6xf32")),
              ElementsAre(1, 3, 2, 4, 0, 0));
}

TEST(Matmul, BroadcastsAndTransposes) {
  EXPECT_THAT(
      valuesOf(evaluate(
          "convopt.matmul",
          {{"2x2x1xf32"}, {"2x2xf32", {1, 10, 100, 1e3}}, {"2xf32", {0.5, 0}}},
          "transpose_a, transpose_b", "2x1x2xf32")),
      ElementsAre(21.5, 2100, 43.5, 4300));
}

TEST(Views, SliceAndReshape) {
  EXPECT_THAT(valuesOf(evaluate("tensor.extract_slice", {{"3x4xf32"}},
                                "static_offsets = array<i64: 2, 1>, "
                                "static_sizes = array<i64: 1, 2>, "
                                "static_strides = array<i64: 1, 2>",
                                "2xf32")),
              ElementsAre(10, 12));
  EXPECT_THAT(valuesOf(evaluate("tensor.collapse_shape", {{"2x1x2xf32"}},
                                "reassociation = [[0], [1, 2]]", "2x2xf32")),
              ElementsAre(1, 2, 3, 4));
}

TEST(Views, TransposeAndBroadcast) {
  EXPECT_THAT(
      valuesOf(evaluate("linalg.transpose", {{"1x2x3xf32"}, {"3x1x2xf32"}},
                        "permutation = array<i64: 2, 0, 1>", "3x1x2xf32")),
      ElementsAre(1, 4, 2, 5, 3, 6));
  EXPECT_THAT(valuesOf(evaluate("linalg.broadcast", {{"2xf32"}, {"2x2x2xf32"}},
                                "dimensions = array<i64: 0, 2>", "2x2x2xf32")),
              ElementsAre(1, 1, 2, 2, 1, 1, 2, 2));
}

TEST(Elementwise, ComparesAndKeepsNaNs) {
  Operand a = {"4xf32", {1, 2, 3, NAN}}, b = {"4xf32", {2}};
  auto compare = [&](int predicate) {
    return valuesOf(evaluate("arith.cmpf", {a, b},
                             "predicate = " + std::to_string(predicate),
                             "4xi1"));
  };
  EXPECT_THAT(compare(/*oge*/ 3), ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(compare(/*ult*/ 11), ElementsAre(1, 0, 0, 1));
  EXPECT_THAT(compare(/*une*/ 13), ElementsAre(1, 0, 1, 1));
  EXPECT_THAT(compare(/*uno*/ 14), ElementsAre(0, 0, 0, 1));
  EXPECT_THAT(valuesOf(evaluate("arith.maximumf", {a, b}, "", "4xf32")),
              ElementsAre(2, 2, 3, testing::IsNan()));
  EXPECT_THAT(valuesOf(evaluate("arith.minnumf", {a, b}, "", "4xf32")),
              ElementsAre(1, 2, 2, 2));
}

TEST(Elementwise, ACastMustRound) {
  TensorRef cast =
      evaluate("arith.truncf", {{"2xf32", {2049, 65520}}}, "", "2xf16");
  EXPECT_THAT(valuesOf(cast), ElementsAre(2048, INFINITY));
  EXPECT_FALSE((*cast)[0].admits(2049));
}

TEST(Elementwise, WholeNumbersWrapAndMayBeUndefined) {
  Operand a = {"3xi32", {-7, 2147483647, 1}}, b = {"3xi32", {2, 1, 0}};
  EXPECT_THAT(valuesOf(evaluate("arith.addi", {a, b}, "", "3xi32")),
              ElementsAre(-5, -2147483648, 1));
  EXPECT_THAT(valuesOf(evaluate("arith.cmpi", {a, b}, "predicate = 6", "3xi1")),
              ElementsAre(0, 0, 0));
  TensorRef quotient = evaluate("arith.divsi", {a, b}, "", "3xi32");
  EXPECT_TRUE((*quotient)[0].admits(-3) && (*quotient)[2].admits(99));
  EXPECT_FALSE((*quotient)[0].admits(-4));
}

TEST(Elementwise, AGenericPermutesBroadcastsAndCaptures) {
  Interpretation function =
      must(interpretBody({{"2x3xf32"}, {"1x3xf32", {10, 20, 30}}}, R"(
    %half = "arith.constant"() {value = 0.5 : f32} : () -> f32
    %out = "tensor.empty"() : () -> tensor<3x2xf32>
    %y = "linalg.generic"(%0, %1, %out) ({ ^body(%a: f32, %b: f32, %c: f32):
      %p = "math.fma"(%a, %half, %b) : (f32, f32, f32) -> f32
      "linalg.yield"(%p) : (f32) -> ()
    }) {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (0, j)>,
                         affine_map<(i, j) -> (j, i)>]}
        : (tensor<2x3xf32>, tensor<1x3xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  )",
                         "3x2xf32"));
  EXPECT_THAT(valuesOf(function.results[0]),
              ElementsAre(10.5, 12, 21, 22.5, 31.5, 33));
}

/// `attributes`, and the one that says which optional operands there are.
static std::string withOperands(const std::string &attributes, bool hasMask,
                                bool hasLengths) {
  return attributes + (attributes.empty() ? "" : ", ") +
         "operandSegmentSizes = array<i32: 1, 1, 1, " +
         (hasMask ? "1, " : "0, ") + (hasLengths ? "1" : "0") + ", 0, 0, 0, 0>";
}

/// Two queries whose scores are all equal, so each gives the mean of the values
/// 1, 2, 3, 4 that it sees.
static std::vector<double> means(const std::string &attributes,
                                 std::vector<Operand> more = {}) {
  bool hasLengths = !more.empty() && more.back().type.ends_with("i32");
  std::string all =
      withOperands(attributes, !more.empty() && !hasLengths, hasLengths);
  more.insert(more.begin(),
              {{"1x1x2x1xf32", {0}}, {"1x1x4x1xf32"}, {"1x1x4x1xf32"}});
  return valuesOf(evaluate("convopt.attention", more, all, "1x1x2x1xf32"));
}

TEST(Attention, HidesKeys) {
  EXPECT_THAT(means(""), ElementsAre(2.5, 2.5));
  EXPECT_THAT(means(R"(causal = "top_left")"), ElementsAre(1, 1.5));
  EXPECT_THAT(means(R"(causal = "bottom_right", window = [1, 0])"),
              ElementsAre(2.5, 3.5));
  EXPECT_THAT(means(R"(causal = "bottom_right")", {{"1xi32", {1}}}),
              ElementsAre(0, 1));
  EXPECT_THAT(means("", {{"1x1x1x4xi1", {0, 1, 0, 1}}}), ElementsAre(3, 3));
  EXPECT_THAT(means("", {{"1x1x2x4xf32", {-INFINITY}}}), ElementsAre(0, 0));
}

TEST(Attention, ScalesThenCapsAndSharesKeyHeads) {
  double weight = 1 / (1 + std::exp(-2 * std::tanh(3.0 / 2)));
  EXPECT_THAT(
      valuesOf(evaluate(
          "convopt.attention",
          {{"1x1x2x1xf32", {6, 0}},
           {"1x2x1x1xf32", {1, 0}},
           {"1x2x1x1xf32", {1, 0}}},
          withOperands(
              R"(layout = "blhd", scale = 0.5 : f32, softcap = 2.0 : f32)",
              false, false),
          "1x1x2x1xf32")),
      ElementsAre(DoubleEq(weight), 0.5));
}

static Estimate dot(const std::string &type, const std::string &attributes) {
  return (*evaluate("convopt.matmul",
                    {{"1x64x" + type, {1}}, {"64x1x" + type, {1}}}, attributes,
                    "1x1x" + type))[0];
}

TEST(Tolerance, AllowsOneRoundingAndTF32OnlyOnRequest) {
  EXPECT_TRUE(dot("f16", "").admits(64 + 0x1p-4));
  EXPECT_FALSE(dot("f16", "").admits(64 + 0x1p-3));
  EXPECT_FALSE(dot("f32", "").admits(64 + 0x1p-11));
  EXPECT_TRUE(dot("f32", R"(precision = "tf32")").admits(64 + 0x1p-4));
}

TEST(Tolerance, NonFiniteValuesMatchOnlyThemselves) {
  EXPECT_TRUE((Estimate{NAN, NAN}.admits(NAN)));
  EXPECT_FALSE((Estimate{NAN, NAN}.admits(0)));
  EXPECT_FALSE((Estimate{0, 1}.admits(NAN)));
  EXPECT_FALSE((Estimate{INFINITY, INFINITY}.admits(1)));
}

TEST(Tolerance, StaysUsefulOverAChain) {
  std::vector<double> noise;
  for (int i = 0; i < 1009; ++i)
    noise.push_back(std::sin(i * i) / 8);
  std::string type = " : (tensor<64x64xf16>, tensor<64x64xf16>) -> "
                     "tensor<64x64xf16>\n";
  Interpretation chain =
      must(interpretBody({{"64x64xf16", noise}},
                         "%a = \"convopt.matmul\"(%0, %0)" + type +
                             "%b = \"convopt.matmul\"(%a, %0)" + type +
                             "%y = \"convopt.matmul\"(%b, %0)" + type,
                         "64x64xf16"));
  Estimate lazily = (*chain.results[0])[77];
  chain.materialize();
  const Tensor &y = *chain.results[0];
  EXPECT_EQ(y[77].value, lazily.value);
  double values = 0, errors = 0;
  for (int64_t i = 0; i < y.size(); ++i) {
    values += std::abs(y[i].value);
    errors += y[i].error;
  }
  EXPECT_GT(errors / values, 0x1p-9);
  EXPECT_LT(errors / values, 0.02);
}

/// Runs lines such as `%y = "math.exp"(%0)`, whose values are all one f16, but
/// for %c, a truth value.
static Estimate chain(std::vector<double> arguments,
                      ArrayRef<StringRef> lines) {
  std::vector<Operand> operands;
  for (double argument : arguments)
    operands.push_back({"1xf16", {argument}});
  auto typeOf = [](StringRef value) {
    return value.starts_with("c") ? "tensor<1xi1>" : "tensor<1xf16>";
  };
  std::string body;
  for (StringRef line : lines) {
    auto values =
        llvm::map_to_vector(llvm::split(line.drop_front(), '%'), typeOf);
    body += line.str() + " : (" + llvm::join(llvm::drop_begin(values), ", ") +
            ") -> " + values.front() + "\n";
  }
  return (*must(interpretBody(operands, body, "1xf16")).results[0])[0];
}

TEST(Tolerance, AdmitsFusedAndRoundedChains) {
  Estimate y = chain({2048, 1}, {R"(%a = "arith.addf"(%0, %1))",
                                 R"(%y = "arith.subf"(%a, %0))"});
  EXPECT_TRUE(y.admits(1) && y.admits(0));
  EXPECT_FALSE(y.admits(3));
}

TEST(Tolerance, AdmitsEitherSideOfACloseComparison) {
  auto choose = [](double step) {
    return chain({2048, step, 7},
                 {R"(%a = "arith.addf"(%0, %1))",
                  R"(%c = "arith.cmpf"(%a, %0) {predicate = 2})",
                  R"(%y = "arith.select"(%c, %1, %2))"});
  };
  EXPECT_TRUE(choose(1).admits(1) && choose(1).admits(7));
  EXPECT_FALSE(choose(4).admits(7));
}

TEST(Tolerance, AdmitsAnOverflowInBetween) {
  Estimate sigmoid =
      chain({12, 1}, {R"(%e = "math.exp"(%0))", R"(%s = "arith.addf"(%e, %1))",
                      R"(%y = "arith.divf"(%1, %s))"});
  EXPECT_TRUE(sigmoid.admits(0) && sigmoid.admits(1 / (1 + std::exp(12))));
  EXPECT_FALSE(sigmoid.admits(1e-4));
}

TEST(Interpreter, NamesAnOpThatItDoesNotKnow) {
  EXPECT_THAT(errorOf(interpretBody({{"1xf32"}},
                                    "%y = \"other.op\"() : () -> tensor<1xf32>",
                                    "1xf32")),
              testing::HasSubstr("'other.op'"));
}
