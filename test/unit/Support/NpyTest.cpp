#include "convopt/Support/Npy.h"

#include "../Errors.h"

using namespace convopt;
using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;

static Expected<NpyArray> parse(StringRef file) {
  return NpyArray::parse(llvm::MemoryBuffer::getMemBufferCopy(file, "a.npy"));
}

static std::string version1(const std::string &header) {
  return "\x93NUMPY\1\0"s + char(header.size()) + '\0' + header;
}

static std::vector<double> valuesOf(StringRef file) {
  std::vector<double> values;
  must(parse(file)).forEach([&](double value) { values.push_back(value); });
  return values;
}

TEST(Npy, ReadsWhatItWrites) {
  std::string header = npyHeader("<i2", {2, 1});
  EXPECT_EQ(header.size() % 64, 0u);
  std::string file = header + "\xFF\xFF\0\1"s;
  EXPECT_THAT(must(parse(file)).shape(), ElementsAre(2, 1));
  EXPECT_THAT(valuesOf(file), ElementsAre(-1, 256));
}

TEST(Npy, ScalarAndEmpty) {
  EXPECT_THAT(valuesOf(npyHeader(">f2", {}) + "\x3E\0"s), ElementsAre(1.5));
  EXPECT_THAT(valuesOf(npyHeader("<f8", {INT64_MAX, 0})), ElementsAre());
}

TEST(Npy, FortranOrderInAnotherWritersHeader) {
  std::string header =
      R"({"shape":(2L,3L),"fortran_order" : True,"descr":"|u1"})";
  EXPECT_THAT(valuesOf(version1(header) + "\1\4\2\5\3\6"),
              ElementsAre(1, 2, 3, 4, 5, 6));
}

TEST(Npy, Version2HasALongerLength) {
  std::string header = "{'descr':'|b1','fortran_order':False,'shape':(1,)}";
  EXPECT_THAT(valuesOf("\x93NUMPY\2\0"s + char(header.size()) + "\0\0\0"s +
                       header + "\1"),
              ElementsAre(1));
}

TEST(Npy, EveryTruncationIsAnError) {
  std::string file = npyHeader("<f4", {2}) + "12345678";
  for (size_t length = 0; length < file.size(); ++length)
    EXPECT_THAT(errorOf(parse(file.substr(0, length))), HasSubstr("'a.npy'"));
}

TEST(Npy, BadHeaders) {
  EXPECT_THAT(errorOf(parse(npyHeader("<f4", {1L << 32, 1L << 32}))),
              HasSubstr("cut short"));
  EXPECT_THAT(errorOf(parse(npyHeader("<f4", {-1}))), HasSubstr("malformed"));
  EXPECT_THAT(errorOf(parse(npyHeader("|O", {1}))), HasSubstr("'|O'"));
  EXPECT_THAT(errorOf(parse(version1("{'descr': '<f4', 'shape': (1,"))),
              HasSubstr("malformed"));
  EXPECT_THAT(errorOf(parse("\x93NUMPY\7\0\0\0\0\0"s)), HasSubstr("version 7"));
}
