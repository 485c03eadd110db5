#include "convopt/Support/Files.h"

#include "../Errors.h"
#include "../ScratchFolder.h"

using namespace convopt;
using namespace std::string_literals;
namespace fs = llvm::sys::fs;

static std::string normalized(StringRef text) {
  return must(normalizeText({text, "text"}))->getBuffer().str();
}

static std::string contentsOf(StringRef path) {
  return must(readBytes(path))->getBuffer().str();
}

TEST(Text, LosesItsMarkAndCarriageReturns) {
  EXPECT_EQ(normalized("\xEF\xBB\xBFx\r\ny\rz\r"), "x\ny\nz\n");
  EXPECT_EQ(normalized("\xFF\xFEx\0\r\0\n\0"s), "x\n");
  EXPECT_EQ(normalized("\xFE\xFF\0x"s), "x");
}

TEST(Text, BytecodeStaysAsItIs) {
  EXPECT_EQ(normalized("ML\xEFR\r\n"), "ML\xEFR\r\n");
}

TEST(OutputFile, AppearsOnlyWhenCommitted) {
  ScratchFolder folder;
  auto file = must(OutputFile::open(folder / "out"));
  must(file->write("new"));
  EXPECT_FALSE(fs::exists(folder / "out"));
  must(file->commit());
  EXPECT_EQ(contentsOf(folder / "out"), "new");
}

TEST(OutputFile, AbandonedKeepsTheOldFile) {
  ScratchFolder folder;
  must(writeOutput(folder / "out", "old"));
  must(must(OutputFile::open(folder / "out"))->write("new"));
  EXPECT_EQ(contentsOf(folder / "out"), "old");
}

TEST(OutputFile, WritesThroughALink) {
  ScratchFolder folder;
  must(writeOutput(folder / "real", "old"));
  ASSERT_FALSE(fs::create_link(folder / "real", folder / "link"));
  must(writeOutput(folder / "link", "new"));
  EXPECT_EQ(contentsOf(folder / "real"), "new");
}
