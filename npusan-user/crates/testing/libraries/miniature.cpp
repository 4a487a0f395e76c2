// A miniature of libtorch_npu.so: the same names, strings and calls, with the same decoys.
//   EXPORT_HOOKS  the tensor hooks are exported, as in new versions
//   NO_WRAPPER    there is no TensorWrapper overload, as in old ones
//   AMBIGUOUS     several sites have a twin
//   RENAMED       several sites have lost their clue
//   GRAPHS        there are graphs, and private pools for them
//   PADDING=n     n more words lie before each field that releases have moved
//   UNSYNCED_DOWNLOADS  the pinned allocator is that of the releases for CANN 8.3
//   POOL_MOVED    a block's pool is no longer where the probes read it

#define API __attribute__((visibility("default")))
#define KEEP __attribute__((noipa))
#ifdef EXPORT_HOOKS
#define HOOK API KEEP
#else
#define HOOK KEEP
#endif

API void log(const char *function, const char *message);
API void use(const void *);
API __attribute__((cold, noreturn)) void fail(const char *function);
#define LOG(message) log(__func__, message)
// GCC moves the failure, and so one use of the name, into a cold part.
#define CHECK(condition) if (!(condition)) fail(__func__)
#ifndef PADDING
#define PADDING 0
#endif
#define TIMES_4(x) x x x x

namespace torch_npu::toolkit::profiler {
struct API MemoryData {
  virtual void encode();
};
KEEP void report(const long *usage) {
  MemoryData data;
  use(&data);
  use(usage);
}
KEEP void also_builds_one() {
  MemoryData data;
  use(&data);
}
} // namespace torch_npu::toolkit::profiler
using torch_npu::toolkit::profiler::report;

namespace c10_npu {
namespace NPUCachingAllocator {
// As torch's flat hash tables are searched.
template <class Key, class Value> struct Table {
  struct Entry {
    signed char distance;
    Key key;
    Value value;
  } *entries;
  unsigned long slots;
  signed char shift;
  long count;

  Value &find(Key key) {
    Entry *entry = entries + (key.hash() * 11400714819323198485ul >> shift);
    for (signed char distance = 0; entry->distance >= distance; ++distance, ++entry)
      if (entry->key.hash() == key.hash()) return entry->value;
    fail("find");
  }
};
template <int words> struct Id {
  unsigned long word[words];
  unsigned long hash() const { return word[0] ? word[0] : word[words - 1]; }
};
struct PrivatePool {
  long padding[PADDING];
  int use_count, npuMalloc_count;
};
struct BlockPool {
#ifdef POOL_MOVED
  long added;
#endif
  long sets[13];
  PrivatePool *owner;
};
struct Block {
  long before[5];
  long size;
  long between[2];
  BlockPool *pool;
  long requested;
  void *ptr;
  bool allocated;
};
struct Device {
  long before[3 + PADDING];
  Table<Id<1>, Block *> active_blocks;
  long between[PADDING];
  Table<Id<2>, PrivatePool *> graph_pools, graph_pools_freeable;

  KEEP void release_block(Block *block) {
    LOG("npuMalloc_count > 0 INTERNAL ASSERT FAILED");
    use(block->ptr);
    if (block->pool->owner) block->pool->owner->npuMalloc_count--;
  }
  KEEP PrivatePool *get_private_pool(Id<2> id) { return graph_pools.find(id); }
  KEEP void releasePool(Id<2> id) {
    if (--get_private_pool(id)->use_count < 0) LOG("uc >= 0 INTERNAL ASSERT FAILED");
    graph_pools_freeable.find(id)->npuMalloc_count = 0;
    release_block(active_blocks.find({id.hash()}));
  }
};

KEEP Block *alloc_found_block(Device *device, Block *block) {
  LOG("allocating");
  device->active_blocks.find({reinterpret_cast<unsigned long>(block)}) = block;
  report(&block->size);
#ifdef AMBIGUOUS
  report(block->before);
#endif
  return block;
}
namespace host {
KEEP void alloc_found_block() { LOG("the pinned allocator's, which reports nothing"); }
} // namespace host
KEEP void free_block(Block *block) { report(&block->size); }
KEEP void free(void *, Block *block) {
  LOG("PTA CachingAllocator free: free = %zu");
  block->allocated = false;
  free_block(block);
  report(&block->size);
}
#ifdef AMBIGUOUS
KEEP void free_clone(Block *block) {
  log("free", "PTA CachingAllocator free: free = %zu");
  report(&block->size);
}
#endif

API void FreeBlock(void *handle) {
  CHECK(handle);
  torch_npu::toolkit::profiler::also_builds_one();
  free(nullptr, static_cast<Block *>(handle));
}
API void *GetBlockPtr(const void *handle) {
  CHECK(handle);
  return static_cast<const Block *>(handle)->ptr;
}
API long GetBlockSize(const void *handle) {
  CHECK(handle);
#ifdef RENAMED
  return static_cast<const Block *>(handle)->size * 512;
#else
  return static_cast<const Block *>(handle)->size;
#endif
}

struct API Allocator {
  virtual void imported();
};
struct NpuCachingAllocator : Allocator {
  long before[1 + PADDING];
  Device **device_allocator;
  virtual void releasePool(signed char device, Id<2> id) { device_allocator[device]->releasePool(id); }
  virtual void recordStream(void *, long) { LOG("the overload for c10::Stream"); }
  virtual void recordStream(void *, void *) { LOG("No allocated block can be found"); }
#ifdef RENAMED
  virtual void forgetStream(void *, void *) { LOG("invalid device pointer"); }
#else
  virtual void eraseStream(void *, void *) { LOG("invalid device pointer"); }
#endif
  virtual void eraseStreamWithBlockPtr(void *) { LOG("No allocated block can be found"); }
};
struct PluggableAllocator : NpuCachingAllocator {
  void recordStream(void *, void *) { LOG("No allocated block can be found, in a plug-in"); }
};
NpuCachingAllocator native;
PluggableAllocator pluggable;
API Allocator *allocator = &native;
} // namespace NPUCachingAllocator

#ifdef GRAPHS
struct API NPUGraph {
  void *model;
  bool captured;
  long padding[PADDING];
  NPUCachingAllocator::Id<2> id;
  void replay();
  NPUCachingAllocator::Id<2> pool();
};
void NPUGraph::replay() { use(model); }
NPUCachingAllocator::Id<2> NPUGraph::pool() {
  CHECK(captured);
  return id;
}
#endif

struct Repository {
  virtual void Dequeue() { LOG("[PTA]:Task queue is not initialized, shouldn't call Dequeue(). !!"); }
  virtual void Enqueue(void *) { LOG("[PTA]:Task queue is not initialized, shouldn't call Enqueue(). !!"); }
} repository;
} // namespace c10_npu

#ifdef UNSYNCED_DOWNLOADS
enum aclrtMemcpyKind { UPLOAD = 1, DOWNLOAD };
namespace c10_npu { struct NPUStream { long id; }; }
namespace at_npu::native {
KEEP void look_for_function() { LOG("Successfully to find function aclrtMemcpyAsyncWithCondition"); }
KEEP bool condition_exist() {
  look_for_function();
  return true;
}
KEEP bool is_pinned(void *pointer) { return pointer; }
KEEP void recordEvent(void *pointer, aclrtMemcpyKind kind) {
  if (!is_pinned(pointer) && !(condition_exist() && kind == DOWNLOAD)) LOG("syncing");
}
API void CachingHostAllocator_recordEvent(void *pointer, aclrtMemcpyKind kind, c10_npu::NPUStream) {
  recordEvent(pointer, kind);
}
} // namespace at_npu::native
#endif

KEEP int ExecFunc(long *task) {
  LOG("running");
  CHECK(*task);
  return 0;
}
KEEP int ExecFuncOpApi(long *task) {
  LOG("running");
  CHECK(*task);
  return 1;
}
// Its name ends in the other's, so the linker may store the two as one.
KEEP int AsncExecFunc(long *) {
  LOG("dispatching");
  return 2;
}
namespace never_in_a_table {
KEEP void ExecFunc() { LOG("a namesake"); }
} // namespace never_in_a_table
// One handler's address is taken by code, and the other's by a relocation.
KEEP void register_handlers() {
  use(reinterpret_cast<void *>(ExecFunc));
  use(reinterpret_cast<void *>(AsncExecFunc));
#ifdef AMBIGUOUS
  use(reinterpret_cast<void *>(never_in_a_table::ExecFunc));
#endif
}
int (*handlers[])(long *) = {ExecFuncOpApi};

namespace at { struct Tensor; }
namespace std { template <class T> struct shared_ptr { T *pointer; }; }
struct TensorWrapper;
struct TensorStruct;
#ifndef NO_WRAPPER
HOOK void add_param_to_buf(const TensorWrapper &) { LOG("wrapper"); }
#endif
HOOK void add_param_to_buf(const at::Tensor &) { LOG("tensor"); }
HOOK void add_param_to_buf_v2(std::shared_ptr<TensorStruct>) { LOG("struct"); }

KEEP void operators(const at::Tensor &tensor, const TensorWrapper &wrapper) {
#ifndef RENAMED
  TIMES_4(TIMES_4(TIMES_4(TIMES_4(add_param_to_buf(tensor);))))
#endif
#ifndef NO_WRAPPER
  add_param_to_buf(wrapper);
#endif
#ifdef AMBIGUOUS
  TIMES_4(TIMES_4(TIMES_4(TIMES_4(add_param_to_buf(wrapper);))))
#endif
  add_param_to_buf_v2({});
  use(&tensor);
}
