#ifndef CONVOPT_TEST_UNIT_SCRATCHFOLDER_H
#define CONVOPT_TEST_UNIT_SCRATCHFOLDER_H

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"

#include <gtest/gtest.h>

namespace convopt {

/// A temporary folder that goes with the test.
class ScratchFolder {
public:
  ScratchFolder() {
    EXPECT_FALSE(llvm::sys::fs::createUniqueDirectory("convopt-test", folder));
  }
  ~ScratchFolder() { EXPECT_FALSE(llvm::sys::fs::remove_directories(folder)); }

  std::string operator/(llvm::StringRef name) const {
    return (folder + "/" + name).str();
  }

private:
  llvm::SmallString<128> folder;
};

} // namespace convopt

#endif // CONVOPT_TEST_UNIT_SCRATCHFOLDER_H
