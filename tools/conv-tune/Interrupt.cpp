#include "Interrupt.h"

#include <atomic>
#include <chrono>
#include <csignal>
#include <string_view>
#include <tuple>
#include <unistd.h>

using Clock = std::chrono::steady_clock;

/// timeout(1) signals its child, and then its whole group. That counts as once.
constexpr std::chrono::milliseconds kEcho(300);

static std::atomic<bool> interrupted;
static std::atomic<Clock::time_point> firstTime;
static bool ignoresHangups;

static void onInterrupt(int number) {
  if (!interrupted.exchange(true)) {
    firstTime = Clock::now();
    constexpr std::string_view kText =
        "\nconv-tune: interrupted; checking the best so far. Ctrl-C again "
        "quits at once\n";
    std::ignore = write(STDERR_FILENO, kText.data(), kText.size());
  } else if (Clock::now() - firstTime.load() > kEcho) {
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
}

void convopt::noteIgnoredHangups() {
  struct sigaction inherited = {};
  sigaction(SIGHUP, nullptr, &inherited);
  ignoresHangups = inherited.sa_handler == SIG_IGN;
}

void convopt::catchInterrupts() {
  struct sigaction action = {};
  action.sa_handler = onInterrupt;
  action.sa_flags = SA_RESTART;
  sigfillset(&action.sa_mask);
  for (int number : {SIGINT, SIGTERM})
    sigaction(number, &action, nullptr);
  if (ignoresHangups)
    action.sa_handler = SIG_IGN;
  sigaction(SIGHUP, &action, nullptr);
}

bool convopt::wasInterrupted() { return interrupted; }
