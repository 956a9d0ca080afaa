// Notes the ids that torch pushes for its ops and labels, and later finds the one that a runtime call was made in.
#pragma once

#include <ITraceActivity.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "clocks.h"

namespace kinetrace {

struct Mark {
  enum What : uint32_t { kOpBegins, kOpEnds, kLabelBegins };

  int64_t monotonic_ns;  // torch's own times are estimates, too rough to tell short ops apart
  int32_t id;            // as wide as Kineto's
  What what;
};

class Pushes {
 public:
  void add(Mark::What what, uint64_t id) try {
    thread_local std::shared_ptr<Thread> own;
    if (!own || own->serial != serial_) {
      own = std::make_shared<Thread>(serial_);
      const std::lock_guard lock(mutex_);
      threads_.push_back(own);
    }
    const int64_t monotonic_ns = now_ns(CLOCK_MONOTONIC);
    const std::lock_guard lock(own->mutex);
    own->marks.push_back({monotonic_ns, static_cast<int32_t>(id), what});
  } catch (const std::bad_alloc&) {
  }

  // Of all threads that have had this id, which is in order of time.
  std::deque<Mark> take(int32_t tid) {
    std::deque<Mark> all;
    const std::lock_guard lock(mutex_);
    for (const auto& thread : threads_) {
      if (thread->tid != tid) continue;
      const std::lock_guard marks_lock(thread->mutex);
      auto marks = std::exchange(thread->marks, {});
      if (all.empty()) {
        all = std::move(marks);
      } else {
        all.insert(all.end(), marks.begin(), marks.end());
      }
    }
    return all;
  }

  ~Pushes() {
    for (const auto& thread : threads_) {                            // each thread holds on to its own
      const std::unique_lock lock(thread->mutex, std::try_to_lock);  // after a fork, it may be locked for good
      if (lock) thread->marks.clear();
    }
  }

 private:
  struct Thread {
    explicit Thread(uint64_t serial) : serial(serial) {}
    const uint64_t serial;
    const int32_t tid = syscall(SYS_gettid);
    std::mutex mutex;
    std::deque<Mark> marks;
  };

  static inline std::atomic<uint64_t> made_{0};
  const uint64_t serial_ = ++made_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Thread>> threads_;
};

// Walks one thread's marks forward in time.
class Replay {
 public:
  using Range = const libkineto::ITraceActivity*;
  using Find = std::function<Range(int32_t)>;

  Replay(std::deque<Mark> marks, Find find, int64_t unix_offset_ns)
      : marks_(std::move(marks)), find_(std::move(find)), unix_offset_ns_(unix_offset_ns) {}

  Range innermost_at(int64_t unix_ns) {
    for (; !marks_.empty() && marks_.front().monotonic_ns + unix_offset_ns_ <= unix_ns; marks_.pop_front()) {
      const Mark& mark = marks_.front();
      if (mark.what != Mark::kOpEnds) {
        (mark.what == Mark::kOpBegins ? ops_ : labels_).push_back(mark);
      } else if (!ops_.empty()) {
        ops_.pop_back();
      }
    }
    // Labels end in any order and on any thread, so their pops say nothing.
    while (!labels_.empty() && has_ended(find_(labels_.back().id), unix_ns)) labels_.pop_back();
    const bool in_label = !labels_.empty() && (ops_.empty() || ops_.back().monotonic_ns < labels_.back().monotonic_ns);
    return in_label ? find_(labels_.back().id) : ops_.empty() ? nullptr : find_(ops_.back().id);
  }

 private:
  static bool has_ended(Range range, int64_t unix_ns) {
    return !range || range->timestamp() + range->duration() < unix_ns;
  }

  std::deque<Mark> marks_;
  Find find_;
  int64_t unix_offset_ns_;
  std::vector<Mark> ops_, labels_;
};

}  // namespace kinetrace
