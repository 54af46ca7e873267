// MFMA and WMMA, compiled after instructions.cpp. The places are those that AMD's matrix instruction calculator gives.
// Each intrinsic takes a list of addresses: its result's, and then its arguments'.

namespace {
using Addresses = void* const*;

// Which lane has a cell, and which item it is in that lane's registers. B[k][j] is where A[j][k] would be.
struct Place {
  int lane, item;
};

template <int K> struct Cdna {
  static constexpr int lanes = 64, depth = K, copies = 1;
  static Place factor(int i, int k, int) { return {16 * (k / (K / 4)) + i, k % (K / 4)}; }
  static Place sum(int i, int j, int bytes) {
    return bytes == 8 ? Place{16 * (i % 4) + j, i / 4} : Place{16 * (i / 4) + j, i % 4};
  }
};

struct Rdna3 {
  static constexpr int lanes = 32, depth = 16, copies = 2;  // lane i + 16 must have what lane i has
  static Place factor(int i, int k, int) { return {i, k}; }
  static Place sum(int i, int j, int) { return {16 * i % 32 + j, i / 2}; }
};

struct Rdna4 {
  static constexpr int lanes = 32, depth = 16, copies = 1;
  static Place factor(int i, int k, int bytes) {
    return bytes == 2 ? Place{16 * (k / 4 % 2) + i, 4 * (k / 8) + k % 4} : Place{16 * (k / 8) + i, k % 8};
  }
  static Place sum(int i, int j, int) { return {16 * (i / 8) + j, i % 8}; }
};

struct Format {
  int bytes;
  double (*read)(const void*);
  bool flushes;  // both its own subnormals and those of the sums
};

template <class T> T at(const void* address) { return *static_cast<const T*>(address); }
#define FORMAT(name, T, value, ...) \
  const Format name{sizeof(T), [](const void* p) -> double { const T x = at<T>(p); return value; }, __VA_ARGS__};
FORMAT(F16, _Float16, x)
FORMAT(BF16, u16, from_bf16(x))
FORMAT(F16_FLUSHED, _Float16, fabsf(x) < 0x1p-14f ? x * 0 : x, true)
FORMAT(BF16_FLUSHED, u16, flushed(from_bf16(x)), true)
FORMAT(XF32, u32, __builtin_bit_cast(float, x >> 13 << 13))
FORMAT(F32, float, x)
FORMAT(F64, double, x)
FORMAT(I8, signed char, x)
FORMAT(U8, unsigned char, x)
FORMAT(FP8, unsigned char, from_f8(x, 3))
FORMAT(BF8, unsigned char, from_f8(x, 2))

float add_product(float sum, double x, double y) { return fma(x, y, double(sum)); }
double add_product(double sum, double x, double y) { return fma(x, y, sum); }
u32 add_product(u32 sum, double x, double y) { return sum + int(x * y); }

// The first lane works for all. One that has left, as after a fault, has poison in its registers.
template <class Chip, class Sum> void multiply(Format left, Format right, void* d, void* a, void* b, void* c) {
  if (grid_self()->plane_size != Chip::lanes) grid_fail("a matrix instruction is for planes of another size");
  struct Registers { void *d, *factors[2], *c; } own{d, {a, b}, c};
  const grid_lanes* met = grid_meet(u64(&own));
  if (grid_self()->lane == __builtin_ctzll(met->active)) {
    Sum poison[8], ignored[8];
    memset(poison, 0xfb, sizeof poison);
    const Registers absent{ignored, {poison, poison}, poison};
    auto of = [&](int lane) { return met->active >> lane & 1 ? *(Registers*)met->values[lane] : absent; };
    double factors[2][16][Chip::depth];
    for (int side = 0; side < 2; side++)
      for (int cell = 0; cell < 16 * Chip::depth; cell++) {
        const Format format = side ? right : left;
        const auto [lane, item] = Chip::factor(cell % 16, cell / 16, format.bytes);
        auto in = [&](int lane) { return (char*)of(lane).factors[side] + item * format.bytes; };
        const bool is_agreed = Chip::copies == 1 || !memcmp(in(lane), in(lane + 16), format.bytes);
        factors[side][cell % 16][cell / 16] = format.read(is_agreed ? in(lane) : (char*)poison);
      }
    for (int cell = 0; cell < 256; cell++) {
      const int i = cell / 16, j = cell % 16;
      const auto [lane, item] = Chip::sum(i, j, sizeof(Sum));
      Sum sum = ((Sum*)of(lane).c)[item];
      for (int k = 0; k < Chip::depth; k++) sum = add_product(sum, factors[0][i][k], factors[1][j][k]);
      ((Sum*)of(lane).d)[item] = left.flushes ? Sum(flushed(sum)) : sum;
    }
  }
  grid_meet(0);
}

template <int K, class Sum> void mfma(Format left, Format right, Addresses x) {
  if (at<u32>(x[4]) || at<u32>(x[5]) || at<u32>(x[6])) grid_fail("the stand-in has no MFMA that moves lanes");
  multiply<Cdna<K>, Sum>(left, right, x[0], x[1], x[2], x[3]);
}

template <class Chip> void wmma(Format left, Format right, Addresses x) {
  multiply<Chip, float>(left, right, x[0], x[1], x[2], x[3]);
}

// Before each factor comes whether it is signed, and after the sums whether they saturate.
template <class Chip> void wmma_of_bytes(Addresses x) {
  if (at<char>(x[6]) & 1) grid_fail("the stand-in has no WMMA that saturates");
  multiply<Chip, u32>(at<char>(x[1]) & 1 ? I8 : U8, at<char>(x[3]) & 1 ? I8 : U8, x[0], x[2], x[4], x[5]);
}
}  // namespace

#define INSTRUCTION(name, ...) extern "C" void matrix_##name(Addresses x) { __VA_ARGS__; }
INSTRUCTION(mfma_f32_16x16x16f16, mfma<16, float>(F16, F16, x))
INSTRUCTION(mfma_f32_16x16x8bf16, mfma<8, float>(BF16, BF16, x))
INSTRUCTION(mfma_f32_16x16x16bf16_1k, mfma<16, float>(BF16, BF16, x))
INSTRUCTION(mfma_f32_16x16x16f16_gfx90a, mfma<16, float>(F16_FLUSHED, F16_FLUSHED, x))
INSTRUCTION(mfma_f32_16x16x16bf16_1k_gfx90a, mfma<16, float>(BF16_FLUSHED, BF16_FLUSHED, x))
INSTRUCTION(mfma_f32_16x16x8_xf32, mfma<8, float>(XF32, XF32, x))
INSTRUCTION(mfma_f32_16x16x4f32, mfma<4, float>(F32, F32, x))
INSTRUCTION(mfma_f64_16x16x4f64, mfma<4, double>(F64, F64, x))
INSTRUCTION(mfma_i32_16x16x16i8, mfma<16, u32>(I8, I8, x))
INSTRUCTION(mfma_i32_16x16x32_i8, mfma<32, u32>(I8, I8, x))
INSTRUCTION(wmma_f32_16x16x16_f16_v8f32_v16f16, wmma<Rdna3>(F16, F16, x))
INSTRUCTION(wmma_f32_16x16x16_bf16_v8f32_v16i16, wmma<Rdna3>(BF16, BF16, x))
INSTRUCTION(wmma_i32_16x16x16_iu8_v8i32_v4i32, wmma_of_bytes<Rdna3>(x))
INSTRUCTION(wmma_f32_16x16x16_f16_v8f32_v8f16, wmma<Rdna4>(F16, F16, x))
INSTRUCTION(wmma_f32_16x16x16_bf16_v8f32_v8i16, wmma<Rdna4>(BF16, BF16, x))
INSTRUCTION(wmma_i32_16x16x16_iu8_v8i32_v2i32, wmma_of_bytes<Rdna4>(x))

// The MFMA is gfx950's, whose formats are OCP's.
#define OF_BYTE_FLOATS(types, left, right) \
  INSTRUCTION(mfma_f32_16x16x32_##types, mfma<32, float>(left, right, x)) \
  INSTRUCTION(wmma_f32_16x16x16_##types##_v8f32_v2i32, wmma<Rdna4>(left, right, x))
OF_BYTE_FLOATS(fp8_fp8, FP8, FP8)
OF_BYTE_FLOATS(fp8_bf8, FP8, BF8)
OF_BYTE_FLOATS(bf8_fp8, BF8, FP8)
OF_BYTE_FLOATS(bf8_bf8, BF8, BF8)
