// ldmatrix, mma.sync and wgmma. tests/cuda/layout_rules.py states where their operands are.
#include <limits>

#include "tests/cuda/emulator/instructions.h"

namespace tandem::emulator {
namespace {

constexpr int kMaxColumns = 256;

using LeftSide = std::array<std::array<float, 16>, 16>;

int RowOfSum(int lane, int i) { return lane / 4 + i / 2 % 2 * 8; }
int ColumnOfSum(int lane, int i) { return i / 4 * 8 + lane % 4 * 2 + i % 2; }

void SetPair(uint32_t pair, float& first, float& second) {
  first = kernels::Bf16ToFloat(pair);
  second = kernels::Bf16ToFloat(pair >> 16);
}

void SetLeftSide(int lane, const uint32_t* words, LeftSide& a) {
  for (int i = 0; i < 4; ++i) {
    float* at = &a[lane / 4 + i % 2 * 8][i / 2 * 8 + lane % 4 * 2];
    SetPair(words[i], at[0], at[1]);
  }
}

// `b` and `sums` have rows of kColumns.
template <int kColumns>
void AddProduct(const LeftSide& a, const float* __restrict b, float* __restrict sums) {
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < 16; ++k) {
      for (int n = 0; n < kColumns; ++n)
        sums[row * kColumns + n] += a[row][k] * b[k * kColumns + n];
    }
  }
}

// Calls set(line, place, value) for `lines` lines of `length` values behind a descriptor. A line is
// one of the operand's rows, or if it is transposed, one k.
template <typename Set>
void ReadOperand(uint64_t descriptor, int first_line, int lines, int length, Set set) {
  if (descriptor >> 62 != 1) throw Fault("only the 128-byte swizzle is emulated");
  const auto field = [&](int shift) { return static_cast<int>(descriptor >> shift & 0x3FFF) << 4; };
  for (int line = first_line; line < first_line + lines; ++line) {
    for (int place = 0; place < length; place += 8) {
      const int at = field(0) + line / 8 * field(32) + line % 8 * 128 + place / 64 * field(16) +
                     place % 64 * 2;
      uint16_t values[8];
      std::memcpy(values, block.shared().AtForAsyncUnit(Swizzled(at), 16), 16);
      for (int i = 0; i < 8; ++i)
        set(line - first_line, place + i, kernels::Bf16ToFloat(values[i]));
    }
  }
}

// A warp's share of the products between BeginWgmma and WaitWgmma. Its registers are poison
// meanwhile.
struct WarpProducts {
  int columns = 0;
  std::array<float*, 32> registers{};
  std::array<float, 16 * kMaxColumns> sums{};
  std::vector<std::function<void()>> waiting;

  template <typename Visit>
  void ForEachRegister(Visit visit) {
    for (int lane = 0; lane < 32; ++lane) {
      for (int i = 0; i < columns / 2; ++i) {
        visit(registers[lane][i], sums[RowOfSum(lane, i) * columns + ColumnOfSum(lane, i)]);
      }
    }
  }

  void Start(const float* lane_0_registers, std::function<void()> product) {
    if (columns == 0 || registers[0] != lane_0_registers) throw Fault("wgmma lacks its fence");
    if (block.Early()) return product();
    waiting.push_back(std::move(product));
  }
};

std::array<WarpProducts, 32> warp_products;

WarpProducts& OwnProducts() { return warp_products[block.thread() / 32]; }

struct MatrixRow {
  int row;
  uint32_t* out;
};

void LoadFourMatrices(MatrixRow own, bool transposed, const Site& site) {
  block.WithWarp(own, site, [transposed](auto of) {
    uint16_t rows[32][8];
    for (int lane = 0; lane < 32; ++lane) {
      std::memcpy(rows[lane], block.shared().At(of(lane).row, 16, 16), 16);
    }
    for (int i = 0; i < 32 * 4; ++i) {
      const int lane = i / 4;
      const auto value = [&](int column) -> uint32_t {
        return transposed ? rows[i % 4 * 8 + column][lane / 4] : rows[i % 4 * 8 + lane / 4][column];
      };
      of(lane).out[i % 4] = value(lane % 4 * 2) | value(lane % 4 * 2 + 1) << 16;
    }
  });
}

struct ProductOperands {
  float* sums;
  const uint32_t* a;
  uint32_t b[2];
};

}  // namespace

void ResetWgmma() {
  for (WarpProducts& products : warp_products) {
    products.columns = 0;
    products.waiting.clear();
  }
}

}  // namespace tandem::emulator

namespace tandem::kernels::cuda {

using emulator::LeftSide;
using emulator::ProductOperands;
using emulator::WarpProducts;

void LoadMatrices(int row, uint32_t (&out)[4], Site site) {
  emulator::LoadFourMatrices({row, out}, /*transposed=*/false, site);
}

void LoadMatricesTransposed(int row, uint32_t (&out)[4], Site site) {
  emulator::LoadFourMatrices({row, out}, /*transposed=*/true, site);
}

void Mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1, Site site) {
  ProductOperands own{sums, a, {b0, b1}};
  block.WithWarp(own, site, [](auto of) {
    LeftSide left;
    float right[16][8];
    for (int lane = 0; lane < 32; ++lane) {
      emulator::SetLeftSide(lane, of(lane).a, left);
      for (int i = 0; i < 2; ++i) {
        const int k = i * 8 + lane % 4 * 2;
        emulator::SetPair(of(lane).b[i], right[k][lane / 4], right[k + 1][lane / 4]);
      }
    }
    float product[16 * 8] = {};
    emulator::AddProduct<8>(left, right[0], product);
    for (int lane = 0; lane < 32; ++lane) {
      for (int i = 0; i < 4; ++i) {
        of(lane).sums[i] +=
            product[emulator::RowOfSum(lane, i) * 8 + emulator::ColumnOfSum(lane, i)];
      }
    }
  });
}

void BeginWarpProducts(float* sums, int columns, const Site& site) {
  emulator::RequireSm90();
  block.WithWarp(sums, site, [columns](auto of) {
    WarpProducts& own = emulator::OwnProducts();
    if (own.columns != 0) throw emulator::Fault("earlier wgmma products were not waited for");
    own.columns = columns;
    for (int lane = 0; lane < 32; ++lane) own.registers[lane] = of(lane);
    own.ForEachRegister([](float& held, float& sum) {
      sum = std::exchange(held, std::numeric_limits<float>::quiet_NaN());
    });
  });
}

void WaitWarpProducts(const Site& site) {
  int nothing = 0;
  block.WithWarp(nothing, site, [](auto) {
    WarpProducts& own = emulator::OwnProducts();
    for (const auto& product : std::exchange(own.waiting, {})) product();
    own.ForEachRegister([](float& held, float& sum) { held = sum; });
    own.columns = 0;
  });
}

void Wgmma(float (&sums)[4][4], uint64_t a, uint64_t b, Site site) {
  ProductOperands operands{sums[0]};
  block.WithWarp(operands, site, [=](auto of) {
    WarpProducts& own = emulator::OwnProducts();
    own.Start(of(0).sums, [=, &own, first_row = Thread() / 32 % 4 * 16] {
      LeftSide left;
      float right[16][32];
      emulator::ReadOperand(a, first_row, 16, 16,
                            [&](int row, int k, float x) { left[row][k] = x; });
      emulator::ReadOperand(b, 0, 32, 16, [&](int n, int k, float x) { right[k][n] = x; });
      emulator::AddProduct<32>(left, right[0], own.sums.data());
    });
  });
}

void Wgmma(float (&sums)[32][4], const uint32_t (&a)[4], uint64_t b, Site site) {
  ProductOperands operands{sums[0], a};
  block.WithWarp(operands, site, [=](auto of) {
    WarpProducts& own = emulator::OwnProducts();
    std::array<const uint32_t*, 32> words{};
    for (int lane = 0; lane < 32; ++lane) words[lane] = of(lane).a;
    own.Start(of(0).sums, [=, &own] {
      LeftSide left;
      float right[16][256];
      for (int lane = 0; lane < 32; ++lane) emulator::SetLeftSide(lane, words[lane], left);
      emulator::ReadOperand(b, 0, 16, 256, [&](int k, int n, float x) { right[k][n] = x; });
      emulator::AddProduct<256>(left, right[0], own.sums.data());
    });
  });
}

}  // namespace tandem::kernels::cuda
