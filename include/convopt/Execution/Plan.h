// A Program in the plain form that the launch core reads.

#ifndef CONVOPT_EXECUTION_PLAN_H
#define CONVOPT_EXECUTION_PLAN_H

#include "convopt/Compiler/Program.h"
#include "convopt/Runtime/Launch.h"
#include "llvm/Support/Allocator.h"

namespace convopt {

/// Owns all that its ConvOptRtPlan points to.
class Plan {
public:
  /// `cubin` may be empty.
  explicit Plan(const Program &program, StringRef cubin = {});
  Plan(const Plan &) = delete;

  const ConvOptRtPlan &data() const { return plan; }

  /// Fails if a call would refuse `sizes`.
  Expected<uint64_t> workspaceBytes(unsigned function,
                                    ArrayRef<int64_t> sizes) const;

private:
  const char *keep(const llvm::Twine &text);
  template <typename T>
  const T *keep(const std::vector<T> &items);

  ConvOptRtExpr node(ConvOptRtNode node);
  ConvOptRtExpr lower(const Size &size);
  ConvOptRtExpr lower(const Size::Term &term);
  ConvOptRtLaunch lower(const Launch &launch, const Function &function);
  ConvOptRtFunction lower(const Function &function);

  llvm::BumpPtrAllocator memory;
  std::vector<ConvOptRtNode> nodes;
  ConvOptRtPlan plan{};
};

/// A call's sizes or pointers were wrong, and nothing was launched.
struct RefusedCall : llvm::ErrorInfo<RefusedCall, llvm::StringError> {
  explicit RefusedCall(const llvm::Twine &reason)
      : ErrorInfo(reason, llvm::inconvertibleErrorCode()) {}
  static inline char ID;
};

/// Words a status of the launch core for the user.
Error toError(ConvOptRtStatus status, const ConvOptRtFailure &failure);

} // namespace convopt

#endif // CONVOPT_EXECUTION_PLAN_H
