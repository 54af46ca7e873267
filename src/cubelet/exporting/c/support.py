"""The parts of the output that are the same for all kernels."""

TYPES = """\
#ifndef CUBELET_TYPES
#define CUBELET_TYPES
typedef enum {
  CUBELET_OK,
  CUBELET_REFUSED,     /* no variant serves the call, and nothing ran */
  CUBELET_FAULT,       /* a kernel had a fault, so its outputs are unspecified */
  CUBELET_WRONG_CHIP,  /* this machine cannot run the code */
  CUBELET_DEVICE_ERROR /* the driver failed, or memory ran out */
} cubelet_status;

typedef enum {
  CUBELET_BOOL, CUBELET_I8, CUBELET_I16, CUBELET_I32, CUBELET_I64, CUBELET_U8, CUBELET_U16, CUBELET_U32, CUBELET_U64,
  CUBELET_F16, CUBELET_BF16, CUBELET_TF32, CUBELET_F32, CUBELET_F64, CUBELET_F8E4M3, CUBELET_F8E5M2, CUBELET_F8E8M0,
  CUBELET_F6E2M3, CUBELET_F6E3M2, CUBELET_F4E2M1
} cubelet_type;

typedef struct {
  const void* data; /* the element whose indices are all 0, in the memory of the kernel's device */
  cubelet_type type;
  int rank;
  const int64_t* shape;
  const int64_t* strides; /* in elements, or NULL for a dense array in C's order */
} cubelet_array;
#endif
"""

INCLUDES = "algorithm atomic charconv cmath cstdio cstdlib cstring mutex string thread vector".split()

COMMON = """\
// An integer with Python's operators. One that overflows or divides by 0 is lost, and so fails any guard.
struct cb_int {
  __int128 n;
  bool lost;
  cb_int(__int128 n, bool lost = false) : n(n), lost(lost || n == (__int128)((unsigned __int128)1 << 127)) {}
  explicit operator bool() const { return n && !lost; }
};
inline cb_int operator""_n(unsigned long long n) { return (__int128)n; }
inline cb_int cb_pick(cb_int test, cb_int a, cb_int b) { return test.lost ? test : test ? a : b; }
#define CB_EXACT(op) \\
  inline cb_int operator op(cb_int a, cb_int b) { return {a.n op b.n, a.lost || b.lost}; }
CB_EXACT(&) CB_EXACT(|) CB_EXACT(^) CB_EXACT(<) CB_EXACT(<=) CB_EXACT(>) CB_EXACT(>=) CB_EXACT(==) CB_EXACT(!=)
#define CB_CHECKED(op, name) \\
  inline cb_int operator op(cb_int a, cb_int b) { \\
    __int128 n; \\
    const bool lost = __builtin_##name##_overflow(a.n, b.n, &n); \\
    return {n, lost || a.lost || b.lost}; \\
  }
CB_CHECKED(+, add) CB_CHECKED(-, sub) CB_CHECKED(*, mul)
inline cb_int operator-(cb_int a) { return 0_n - a; }
inline cb_int operator!(cb_int a) { return a == 0_n; }
inline cb_int operator&&(cb_int a, cb_int b) { return cb_pick(a, b, a); }
inline cb_int operator||(cb_int a, cb_int b) { return cb_pick(a, a, b); }
inline cb_int operator/(cb_int a, cb_int b) {
  if (a.lost || b.lost || !b.n) return {0, true};
  return a.n / b.n - (a.n % b.n && (a.n < 0) != (b.n < 0));
}
inline cb_int operator%(cb_int a, cb_int b) { return a - a / b * b; }
inline cb_int operator<<(cb_int a, cb_int b) {
  return b >= 0_n && b < 127_n ? a * cb_int((__int128)1 << b.n) : cb_int(0, true);
}
inline cb_int operator>>(cb_int a, cb_int b) {
  return b >= 0_n ? cb_int(a.n >> (b.n < 127 ? b.n : 127), a.lost) : cb_int(0, true);
}
inline cb_int cb_min(cb_int a, cb_int b) { return cb_pick(a < b, a, b); }
inline cb_int cb_max(cb_int a, cb_int b) { return cb_pick(a > b, a, b); }
inline cb_int cb_abs(cb_int a) { return cb_max(a, -a); }
inline cb_int cb_bit_length(cb_int a) {
  int bits = 0;
  for (__int128 rest = cb_abs(a).n; rest > 0; rest >>= 1) bits++;
  return {bits, a.lost};
}

inline bool cb_is(const cubelet_array& a, cubelet_type type, int rank) {
  if (a.type != type || a.rank != rank || (rank && !a.shape)) return false;
  const int64_t least = rank ? *std::min_element(a.shape, a.shape + rank) : 1;
  return least == 0 || (least > 0 && a.data);
}
inline cb_int cb_stride(const cubelet_array& a, int size, int axis) {
  cb_int bytes = size;
  if (a.strides) return bytes * a.strides[axis];
  while (++axis < a.rank) bytes = bytes * a.shape[axis];
  return bytes;
}
inline cb_int cb_end(const cubelet_array& a, int size, bool is_upper) {
  cb_int end = cb_int((uintptr_t)a.data) + (is_upper ? size : 0);
  for (int axis = 0; axis < a.rank; axis++) {
    const cb_int reach = cb_max(a.shape[axis] - 1_n, 0) * cb_stride(a, size, axis);
    end = end + (is_upper ? cb_max(reach, 0) : cb_min(reach, 0));
  }
  return end;
}

// The numbers that the host works out for a launch, and whether all of them are in order.
struct cb_numbers {
  bool fit = true;
  uint64_t operator()(cb_int a) {
    fit = fit && !a.lost && INT64_MIN <= a.n && a.n <= (__int128)UINT64_MAX;
    return (uint64_t)a.n;
  }
};
template <class T> uint64_t cb_to_bits(T value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}
template <class T> T cb_from_bits(int64_t bits) {
  T value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}
inline float cb_narrow(int64_t bits, int width, int digits, int bias, double most) {
  if (digits == 1) return (bits & 255) == 255 ? NAN : (float)std::ldexp(1.0, (int)(bits & 255) - bias);
  const int one = 1 << (digits - 1), magnitude = bits & ((1 << (width - 1)) - 1), exponent = magnitude / one;
  double value = std::ldexp((double)(magnitude % one + (exponent ? one : 0)) / one, std::max(exponent, 1) - bias);
  if (value > most) value = magnitude % one ? NAN : INFINITY;
  return (float)(bits >> (width - 1) & 1 ? -value : value);
}

template <class T> std::string cb_show(T value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value ? "True" : "False";
  } else if constexpr (std::is_integral_v<T>) {
    return std::to_string(value);
  } else {
    if (value != value) return "nan";
    const bool is_fixed = !value || (std::abs(value) >= (T)1e-4 && std::abs(value) < (T)1e16);
    const auto form = is_fixed ? std::chars_format::fixed : std::chars_format::scientific;
    char digits[64];
    const std::string text(digits, std::to_chars(digits, digits + sizeof digits, value, form).ptr);
    return is_fixed && text.find('.') == text.npos ? text + ".0" : text;
  }
}
template <class T> std::string cb_format(const char* format, T value) {
  std::string text(std::snprintf(nullptr, 0, format, value), 0);
  std::snprintf(text.data(), text.size() + 1, format, value);
  return text;
}
inline std::string cb_join(std::initializer_list<std::string> parts) {
  std::string text;
  for (const std::string& part : parts) text += part;
  return text;
}

thread_local std::string cb_error;
inline cubelet_status cb_fail(cubelet_status status, const std::string& why) { return cb_error = why, status; }

typedef std::string cb_messages(int64_t number, const int64_t*& words);
struct cb_variant {
  const void* code;
  unsigned units;
  cb_messages *faults, *prints;
  int log;  // its place among the arguments
};
extern const cb_variant cb_variants[];

inline cubelet_status cb_fault(const cb_variant& variant, const int64_t* record) {
  const int64_t* words = record + 1;
  return cb_fail(CUBELET_FAULT, variant.faults(*record, words));
}
inline void cb_print(const cb_variant& variant, const int64_t* log, int64_t count) {
  std::string text;
  for (const int64_t* words = log + 1; words < log + count && *words;) {
    const int64_t number = *words++ - 1;
    text += variant.prints(number, words);
  }
  std::fwrite(text.data(), 1, text.size(), stdout);
  if (*log >= cb_log_words) std::fputs("cubelet: a launch printed too much, and the rest is cut\\n", stderr);
}
"""

CPU = """\
struct cb_progress {
  std::atomic<int64_t*> failed{nullptr};
  int (*must_stop)(cb_progress*) = [](cb_progress* progress) -> int { return progress->failed != nullptr; };
  uint64_t (*claim)(cb_progress*) = [](cb_progress* progress) -> uint64_t {
    return progress->failed ? INT64_MAX : progress->next.fetch_add(progress->range);
  };
  std::atomic<uint64_t> next{0};
  int64_t range = 1;
};
typedef int64_t* cb_task(const uint64_t* arguments, int64_t first, int64_t last, cb_progress* progress);

// Threads claim ranges of cubes in order, so a cube may wait for an earlier one.
inline cubelet_status cb_launch(int threads, int number, int64_t cubes, double work, uint64_t* arguments) {
  const cb_variant& variant = cb_variants[number];
  int64_t* log = variant.prints ? (int64_t*)std::calloc(cb_log_words, 8) : nullptr;
  if (variant.prints && !log) return cb_fail(CUBELET_DEVICE_ERROR, "there is no memory for what the kernel prints");
  if (log) arguments[variant.log] = (uintptr_t)log;
  static const int cores = std::thread::hardware_concurrency();
  const double worthwhile = std::min<double>(cubes, work * cubes / (1 << 21));  // for each to repay its start
  threads = (int)std::max(1.0, std::min<double>(threads > 0 ? threads : cores, worthwhile));
  cb_progress progress;
  const int64_t range = progress.range = std::max<int64_t>(1, threads > 1 ? cubes / threads / 32 : cubes);
  std::atomic<int64_t*>& failed = progress.failed;
  const auto claim = [&] {
    for (uint64_t first; (first = progress.claim(&progress)) < (uint64_t)cubes;) {
      const int64_t last = std::min<uint64_t>(first + range, cubes);
      int64_t *record = ((cb_task*)variant.code)(arguments, first, last, &progress), *none = nullptr;
      if (record && !failed.compare_exchange_strong(none, record)) std::free(record);
    }
  };
  std::vector<std::thread> helpers;
  try {
    while ((int)helpers.size() + 1 < threads) helpers.emplace_back(claim);
  } catch (const std::exception&) {  // those that have started do it all
  }
  claim();
  for (std::thread& helper : helpers) helper.join();
  if (log) cb_print(variant, log, std::min(*log + 1, cb_log_words));
  const cubelet_status status = failed ? cb_fault(variant, failed) : CUBELET_OK;
  std::free(failed);
  std::free(log);
  return status;
}
"""

# For HIP, `hip` takes the place of `cuda`, after the `HIP_NAMES`.
GPU = """\
#define CB_CALL(call) \\
  if (const cudaError_t error = call; error != cudaSuccess) \\
    return cb_fail(error == cudaErrorNoKernelImageForDevice ? CUBELET_WRONG_CHIP : CUBELET_DEVICE_ERROR, \\
                   std::string(cb_name) + ": " + cudaGetErrorString(error))

inline int cb_multiprocessors() {
  int device = 0, count = 1;
  if (cudaGetDevice(&device) == cudaSuccess)
    (void)cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device);
  return count;
}

// The first fault claims `cb_faults`, and writes its launch's number, its message's number and its words to the record.
__device__ int64_t cb_record[cb_record_words];
struct cb_fault_words { uint64_t is_claimed; int64_t* record; uint64_t launches[64]; };
__device__ cb_fault_words cb_faults = {0, cb_record, {}};
std::atomic<uint64_t> cb_launches{0};

inline cubelet_status cb_sync(void* stream) {
  uint64_t is_claimed = 0;
  CB_CALL(cudaMemcpyFromSymbolAsync(&is_claimed, cb_faults, 8, 0, cudaMemcpyDeviceToHost, (cudaStream_t)stream));
  CB_CALL(cudaStreamSynchronize((cudaStream_t)stream));
  if (!is_claimed) return CUBELET_OK;
  static std::mutex mutex;
  const std::lock_guard<std::mutex> lock(mutex);
  int64_t record[cb_record_words];
  cb_fault_words words;
  CB_CALL(cudaDeviceSynchronize());
  CB_CALL(cudaMemcpyFromSymbol(&words, cb_faults, sizeof words));
  if (!words.is_claimed) return CUBELET_OK;  // another thread has reported it
  CB_CALL(cudaMemcpyFromSymbol(record, cb_record, sizeof record));
  words = {0, words.record, {}};
  CB_CALL(cudaMemcpyToSymbol(cb_faults, &words, sizeof words));
  CB_CALL(cudaDeviceSynchronize());
  return cb_fault(cb_variants[(record[0] >> 40) - 1], record + 1);
}

struct alignas(64) cb_tensor_map { uint64_t words[16]; };

// `arguments` has two places to spare, for a kernel that can have faults.
template <int count>
cubelet_status cb_launch(void* stream, int number, dim3 cubes, unsigned shared, uint64_t (&arguments)[count],
                         cb_tensor_map* maps = nullptr, int map_count = 0) {
  const cb_variant& variant = cb_variants[number];
  void* places[count + cb_most_maps];
  for (int k = 0; k < map_count; k++) places[k] = maps + k;
  for (int k = 0; k < count; k++) places[map_count + k] = arguments + k;
  if (variant.faults) {
    void* faults;
    CB_CALL(cudaGetSymbolAddress(&faults, cb_faults));
    arguments[count - 2] = (uintptr_t)faults;
    arguments[count - 1] = (uint64_t)(number + 1) << 40 | cb_launches++ % (1ull << 40);
  }
  struct Log {
    int64_t* words = nullptr;
    ~Log() { if (words) (void)cudaFree(words); }
  } log;
  if (variant.prints) {
    CB_CALL(cudaMalloc(&log.words, 8 * cb_log_words));
    CB_CALL(cudaMemsetAsync(log.words, 0, 8 * cb_log_words, (cudaStream_t)stream));
    arguments[variant.log] = (uintptr_t)log.words;
  }
  if (shared) CB_CALL(cb_allow_shared(variant.code));
  CB_CALL(cudaLaunchKernel(variant.code, cubes, dim3(variant.units), places, shared, (cudaStream_t)stream));
  if (variant.prints) {
    std::vector<int64_t> words(1);
    CB_CALL(cudaStreamSynchronize((cudaStream_t)stream));
    CB_CALL(cudaMemcpy(words.data(), log.words, 8, cudaMemcpyDeviceToHost));
    words.resize(std::min(words[0] + 1, cb_log_words));
    CB_CALL(cudaMemcpy(words.data(), log.words, 8 * words.size(), cudaMemcpyDeviceToHost));
    cb_print(variant, words.data(), words.size());
  }
  return CUBELET_OK;
}
"""
HIP_NAMES = {
    "cudaErrorNoKernelImageForDevice": "hipErrorNoBinaryForGpu",
    "cudaDevAttrMultiProcessorCount": "hipDeviceAttributeMultiprocessorCount",
    "cb_allow_shared(variant.code)": "hipSuccess",
}

CUDA = """\
// It always asks for all that the device has, so that threads which launch at once cannot undo each other.
inline cudaError_t cb_allow_shared(const void* code) {
  int device = 0, most = 0;
  cudaFuncAttributes now;
  cudaError_t error = cudaGetDevice(&device);
  if (!error) error = cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  if (!error) error = cudaFuncGetAttributes(&now, code);
  if (error || now.maxDynamicSharedSizeBytes == (most -= now.sharedSizeBytes)) return error;
  return cudaFuncSetAttribute(code, cudaFuncAttributeMaxDynamicSharedMemorySize, most);
}
"""

TENSOR_MAPS = """\
// Every list has the last axis first. The driver's functions are looked up, so that a program need not link to it.
struct cb_map_layout {
  int size, type, swizzle, rank;
  uint64_t address;
  cuuint64_t extents[5], strides[5];
  cuuint32_t box[5], steps[5];
  bool is_im2col;
  int lower[3], upper[3];
};
inline void* cb_driver_function(const char* name) {
  void* found = nullptr;
  cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault);
  return found;
}
inline cubelet_status cb_encode(cb_tensor_map& map, const cb_map_layout& a) {
  static const auto tiled = (decltype(&cuTensorMapEncodeTiled))cb_driver_function("cuTensorMapEncodeTiled");
  static const auto im2col = (decltype(&cuTensorMapEncodeIm2col))cb_driver_function("cuTensorMapEncodeIm2col");
  int device = 0, version = 0;
  CB_CALL(cudaGetDevice(&device));
  CB_CALL(cudaSetDevice(device));  // which gives a new thread its context
  CB_CALL(cudaDriverGetVersion(&version));
  if (!tiled || !im2col) return cb_fail(CUBELET_DEVICE_ERROR, std::string(cb_name) + ": the driver has no tensor maps");
  CUtensorMap made;
  const auto encode = [&](auto function, auto... box) {
    return function(&made, (CUtensorMapDataType)a.type, a.rank, (void*)a.address, a.extents, a.strides, box..., a.steps,
                    CU_TENSOR_MAP_INTERLEAVE_NONE, (CUtensorMapSwizzle)a.swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                    CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  if (const int error = a.is_im2col ? encode(im2col, a.lower, a.upper, a.box[0], a.box[1]) : encode(tiled, a.box))
    return cb_fail(CUBELET_DEVICE_ERROR, std::string(cb_name) + ": the driver refused a tensor map: " + cb_show(error));
  std::memcpy(&map, &made, sizeof map);
  uint64_t span = a.size;
  for (int axis = 0; axis < a.rank; axis++) span += (a.extents[axis] - 1) * (axis ? a.strides[axis - 1] : a.size);
  if (span < cb_small_array && version <= cb_last_faulty_driver) map.words[1] &= ~cb_faulty_bit;
  return CUBELET_OK;
}
"""
