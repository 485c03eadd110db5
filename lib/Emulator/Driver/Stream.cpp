// Streams and events.

#include "Driver/Driver.h"

namespace convopt::emulator {

/// Null, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD.
static bool isDefaultStream(const Stream *stream) {
  return reinterpret_cast<uintptr_t>(stream) <= 2;
}

Context &Driver::contextOf(const Stream *stream) {
  Context &context = currentContext();
  if (!isDefaultStream(stream))
    findHandle(context.streams, stream);
  return context;
}

/// The context whose `objects` hold `handle`, whether it is current or not.
template <typename T>
static Context &ownerOf(Driver &driver, std::list<T> Context::*objects,
                        const T *handle) {
  for (Context &context : driver.contexts)
    for (const T &object : context.*objects)
      if (&object == handle)
        return context;
  throw Error{Status::InvalidHandle};
}

static Context &ownerOf(Driver &driver, const Stream *stream) {
  return isDefaultStream(stream) ? driver.currentContext()
                                 : ownerOf(driver, &Context::streams, stream);
}

static Context &ownerOf(Driver &driver, const Event *event) {
  return ownerOf(driver, &Context::events, event);
}

DRIVER_API cuStreamCreate(Stream **stream, unsigned flags) {
  constexpr unsigned NonBlocking = 1;
  return withInitializedDriver([&](Driver &driver) {
    require(stream && flags <= NonBlocking);
    *stream = &driver.currentContext().streams.emplace_back(Stream{flags});
  });
}

DRIVER_API cuStreamCreateWithPriority(Stream **stream, unsigned flags, int) {
  return cuStreamCreate(stream, flags);
}

DRIVER_API cuStreamDestroy_v2(Stream *stream) {
  return withInitializedDriver([&](Driver &driver) {
    std::list<Stream> &streams = ownerOf(driver, stream).streams;
    streams.erase(findHandle(streams, stream));
  });
}
DRIVER_ALIAS(cuStreamDestroy, cuStreamDestroy_v2);

DRIVER_API cuStreamGetFlags(Stream *stream, unsigned *flags) {
  return withInitializedDriver([&](Driver &driver) {
    ownerOf(driver, stream);
    output(flags) = isDefaultStream(stream) ? 0 : stream->flags;
  });
}
DRIVER_ALIAS(cuStreamGetFlags_ptsz, cuStreamGetFlags);

DRIVER_API cuStreamGetCtx_v2(Stream *stream, Context **context,
                             void **greenContext) {
  return withInitializedDriver([&](Driver &driver) {
    output(context) = &ownerOf(driver, stream);
    if (greenContext)
      *greenContext = nullptr;
  });
}
DRIVER_ALIAS(cuStreamGetCtx_v2_ptsz, cuStreamGetCtx_v2);

DRIVER_API cuStreamGetCtx(Stream *stream, Context **context) {
  return cuStreamGetCtx_v2(stream, context, nullptr);
}
DRIVER_ALIAS(cuStreamGetCtx_ptsz, cuStreamGetCtx);

DRIVER_API cuStreamSynchronize(Stream *stream) {
  return withInitializedDriver(
      [&](Driver &driver) { Driver::synchronize(ownerOf(driver, stream)); });
}
DRIVER_ALIAS(cuStreamSynchronize_ptsz, cuStreamSynchronize);
DRIVER_ALIAS(cuStreamQuery, cuStreamSynchronize);
DRIVER_ALIAS(cuStreamQuery_ptsz, cuStreamSynchronize);

DRIVER_API cuStreamWaitEvent(Stream *stream, Event *event, unsigned) {
  return withInitializedDriver([&](Driver &driver) {
    ownerOf(driver, stream);
    ownerOf(driver, event);
  });
}
DRIVER_ALIAS(cuStreamWaitEvent_ptsz, cuStreamWaitEvent);

DRIVER_API cuEventCreate(Event **event, unsigned flags) {
  constexpr unsigned DisableTiming = 2, AllFlags = 7;
  return withInitializedDriver([&](Driver &driver) {
    require(event && flags <= AllFlags);
    *event = &driver.currentContext().events.emplace_back(
        Event{!(flags & DisableTiming), std::nullopt});
  });
}

DRIVER_API cuEventDestroy_v2(Event *event) {
  return withInitializedDriver([&](Driver &driver) {
    std::list<Event> &events = ownerOf(driver, event).events;
    events.erase(findHandle(events, event));
  });
}
DRIVER_ALIAS(cuEventDestroy, cuEventDestroy_v2);

DRIVER_API cuEventRecord(Event *event, Stream *stream) {
  return withInitializedDriver([&](Driver &driver) {
    findHandle(ownerOf(driver, stream).events, event)->recorded =
        std::chrono::steady_clock::now();
  });
}
DRIVER_ALIAS(cuEventRecord_ptsz, cuEventRecord);

DRIVER_API cuEventSynchronize(Event *event) {
  return withInitializedDriver(
      [&](Driver &driver) { Driver::synchronize(ownerOf(driver, event)); });
}
DRIVER_ALIAS(cuEventQuery, cuEventSynchronize);

/// This is the host's time, and says nothing about a GPU's.
DRIVER_API cuEventElapsedTime_v2(float *milliseconds, Event *start,
                                 Event *end) {
  return withInitializedDriver([&](Driver &driver) {
    for (const Event *event : {start, end}) {
      ownerOf(driver, event);
      require(event->isTimed && event->recorded, Status::InvalidHandle);
    }
    output(milliseconds) = std::chrono::duration<float, std::milli>(
                               *end->recorded - *start->recorded)
                               .count();
  });
}
DRIVER_ALIAS(cuEventElapsedTime, cuEventElapsedTime_v2);

} // namespace convopt::emulator
