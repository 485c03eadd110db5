#include "Model.h"

#include "convopt/Support/Files.h"

#include <filesystem>

using namespace convopt;
using namespace convopt::onnx;
namespace fs = std::filesystem;

/// As many links as Linux follows.
constexpr int kMaxLinks = 40;

static bool isWithin(const fs::path &path, const fs::path &folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// Where `file` is, and then where each link leads, with no link among the
/// folders.
static std::vector<fs::path> followLinks(fs::path file) {
  std::vector<fs::path> hops;
  std::error_code failed;
  for (file = fs::absolute(file, failed); !failed && hops.size() < kMaxLinks;) {
    fs::path folder = resolvePath(file.parent_path().string());
    hops.push_back(folder / file.filename());
    file = folder / fs::read_symlink(hops.back(), failed);
  }
  return hops;
}

/// A model must not get to read any file that it names. But in a Hugging Face
/// cache the model and its data are both links, into one folder of blobs. So
/// the data may be a link to wherever the model's own links lead.
static std::string pathOfData(StringRef model, const TensorProto &tensor) {
  fs::path location = fs::path(tensor.location.str()).lexically_normal();
  std::vector<fs::path> own = followLinks(model.str()),
                        data =
                            followLinks(own.front().parent_path() / location);
  auto isNearModel = [&](const fs::path &path) {
    return llvm::any_of(own, [&](const fs::path &hop) {
      return isWithin(path, hop.parent_path());
    });
  };
  if (location.is_absolute() || llvm::is_contained(location, "..") ||
      tensor.location.contains('\0') || !isNearModel(data.front()) ||
      !isNearModel(data.back()))
    refuse(
        "the data of '{0}' is in '{1}', which is outside the model's folder; "
        "move it there, or save the model again",
        tensor.name, tensor.location);
  return data.front();
}

SharedBytes Weights::external(const TensorProto &tensor, uint64_t bytes) {
  uint64_t offset = 0, length = bytes;
  if (tensor.location.empty() ||
      (!tensor.offset.empty() && tensor.offset.getAsInteger(10, offset)) ||
      (!tensor.length.empty() && tensor.length.getAsInteger(10, length)))
    refuse("the external data of '{0}' needs a location, and numbers for its "
           "offset and length",
           tensor.name);
  std::shared_ptr<const llvm::MemoryBuffer> &file = files[tensor.location];
  if (!file) {
    StringRef own = model->getBufferIdentifier();
    if (!llvm::sys::fs::is_regular_file(own))
      refuse("the data of '{0}' is in '{1}', beside the model, but '{2}' is no "
             "file; give the model by its path",
             tensor.name, tensor.location, own);
    std::string path = pathOfData(own, tensor);
    if (!llvm::sys::fs::is_regular_file(path))
      refuse("the data of '{0}' is in '{1}', but there is no such file; keep "
             "it beside the model",
             tensor.name, path);
    auto read = readBytes(path);
    if (!read)
      refuse("{0}", toString(read.takeError()));
    file = std::move(*read);
  }
  StringRef all = file->getBuffer();
  if (offset > all.size() || length > all.size() - offset)
    refuse("the data of '{0}' is {1} bytes from offset {2} of '{3}', but that "
           "has only {4}; export or download it again",
           tensor.name, length, offset, tensor.location, all.size());
  return shareBytes(all.substr(offset, length), file);
}

SharedBytes Weights::bytesOf(const TensorProto &tensor, int64_t count,
                             unsigned width) {
  SharedBytes bytes;
  if (tensor.isExternal) {
    bytes = external(tensor, count * width);
  } else if (tensor.runs.size() == 1 && tensor.integers.empty()) {
    bytes = shareBytes(tensor.runs.front(), model);
  } else {
    std::string joined = llvm::join(tensor.runs, "");
    joined.reserve(joined.size() + tensor.integers.size() * width);
    for (const uint64_t &bits : tensor.integers)
      joined.append(reinterpret_cast<const char *>(&bits), width);
    bytes = shareBytes(std::move(joined));
  }
  if (int64_t(bytes->size()) != count * width)
    refuse("'{0}' has {1} elements of {2}, which take {3} bytes, but its data "
           "has {4}; export the model again",
           tensor.name, count, nameOf(tensor.type), count * width,
           bytes->size());
  return bytes;
}
