// Ctrl-C, as a request to wind up.

#ifndef CONVOPT_TOOLS_CONVTUNE_INTERRUPT_H
#define CONVOPT_TOOLS_CONVTUNE_INTERRUPT_H

namespace convopt {

/// From here on, the first SIGINT or SIGTERM is only noted. A later one kills.
void catchInterrupts();
bool wasInterrupted();

} // namespace convopt

#endif // CONVOPT_TOOLS_CONVTUNE_INTERRUPT_H
