// Ctrl-C, as a request to wind up.

#ifndef CONVOPT_TOOLS_CONVTUNE_INTERRUPT_H
#define CONVOPT_TOOLS_CONVTUNE_INTERRUPT_H

namespace convopt {

/// Under nohup a hangup must stay ignored. Call this first, as LLVM's handlers
/// hide how the process was started.
void noteIgnoredHangups();
/// From here on, the first SIGINT, SIGTERM or SIGHUP is only noted. A later one
/// kills.
void catchInterrupts();
bool wasInterrupted();

} // namespace convopt

#endif // CONVOPT_TOOLS_CONVTUNE_INTERRUPT_H
