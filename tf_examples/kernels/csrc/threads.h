// Shares a loop among TensorFlow's threads. Waking a thread takes as long as many an op, so the caller never waits for
// one to wake, and a helper stays awake for a moment in case another loop follows.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#ifdef __linux__
#include <sched.h>
#endif

#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/threadpool.h"

// Named, so that all libraries have the same helpers.
namespace tf_examples {

struct Loop {
  int64_t count, stretch;
  int callers_cpu;
  std::function<void(int64_t)> work;
  std::atomic<int64_t> next{0}, done{0};
  std::mutex mutex;
  std::condition_variable ended;
};

struct Helpers {
  std::mutex mutex;
  std::shared_ptr<Loop> latest;
  std::atomic<int64_t> loops{0};
  int64_t awake = 0;
};

// Never destroyed, since a helper may be awake while the process ends.
inline Helpers* const helpers = new Helpers;

// A loop inside a shared loop has only its own thread.
inline thread_local bool is_serving = false;

}  // namespace tf_examples

namespace {

using tf_examples::is_serving;

inline int Threads(tensorflow::OpKernelContext* context) {
  return is_serving ? 1 : context->device()->tensorflow_cpu_worker_threads()->num_threads;
}

// Threads take the next stretch as they finish, so one that is interrupted by the input pipeline delays nobody.
inline void Serve(tf_examples::Loop& loop) {
  for (int64_t from; (from = loop.next.fetch_add(loop.stretch)) < loop.count;) {
    const int64_t end = std::min(loop.count, from + loop.stretch);
    is_serving = true;
    for (int64_t i = from; i < end; ++i) loop.work(i);
    is_serving = false;
    if ((loop.done += end - from) < loop.count) continue;
    const std::lock_guard<std::mutex> lock(loop.mutex);
    loop.ended.notify_one();
  }
}

// Returns whether the condition came true within a moment. Any longer, and TensorFlow's own ops would miss the thread.
template <typename Condition>
bool ComesSoon(Condition condition) {
  using Clock = std::chrono::steady_clock;
  for (const auto end = Clock::now() + std::chrono::microseconds(100); Clock::now() < end; std::this_thread::yield()) {
    if (condition()) return true;
  }
  return false;
}

// A long wait is spent asleep. A thread that the input pipeline has interrupted can then move to this core.
inline void WaitForEnd(tf_examples::Loop& loop) {
  const auto has_ended = [&] { return loop.done == loop.count; };
  if (ComesSoon(has_ended)) return;
  std::unique_lock<std::mutex> lock(loop.mutex);
  loop.ended.wait(lock, has_ended);
}

#ifdef __linux__
inline int CurrentCpu() { return sched_getcpu(); }

// Linux often wakes a thread on the core of the one that woke it, and takes milliseconds to move it to an idle one.
inline void LeaveCpu(int cpu) {
  cpu_set_t allowed;
  if (cpu < 0 || CurrentCpu() != cpu || sched_getaffinity(0, sizeof allowed, &allowed)) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (!sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
inline int CurrentCpu() { return -1; }
inline void LeaveCpu(int) {}
#endif

inline void Help() {
  tf_examples::Helpers& helpers = *tf_examples::helpers;
  for (int64_t served = 0;;) {
    std::unique_lock<std::mutex> lock(helpers.mutex);
    if (helpers.loops == served) {
      --helpers.awake;
      return;
    }
    served = helpers.loops;
    const std::shared_ptr<tf_examples::Loop> loop = helpers.latest;
    lock.unlock();
    LeaveCpu(loop->callers_cpu);
    Serve(*loop);
    ComesSoon([&] { return helpers.loops != served; });
  }
}

// Runs work(i) for i in [0, count); `floats` is about how many each call touches.
inline void ParallelFor(tensorflow::OpKernelContext* context, int64_t count, int64_t floats, std::function<void(int64_t)> work) {
  constexpr int64_t kWorthAThread = 1 << 14;
  const int64_t threads = std::min<int64_t>({Threads(context), count, count * floats / kWorthAThread});
  if (threads <= 1) {
    for (int64_t i = 0; i < count; ++i) work(i);
    return;
  }
  const auto loop = std::make_shared<tf_examples::Loop>();
  loop->count = count;
  loop->stretch = std::max<int64_t>(1, count / (32 * threads));
  loop->callers_cpu = CurrentCpu();
  loop->work = std::ref(work);

  tf_examples::Helpers& helpers = *tf_examples::helpers;
  std::unique_lock<std::mutex> lock(helpers.mutex);
  helpers.latest = loop;
  ++helpers.loops;
  const int64_t missing = std::max<int64_t>(0, threads - 1 - helpers.awake);
  helpers.awake += missing;
  lock.unlock();
  for (int64_t i = 0; i < missing; ++i) context->device()->tensorflow_cpu_worker_threads()->workers->Schedule(Help);
  // A helper that woke on this core can only leave it by running.
  if (missing) std::this_thread::yield();

  Serve(*loop);
  WaitForEnd(*loop);
}

}  // namespace
