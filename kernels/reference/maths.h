// The reference's formulas, on one row at a time.
#pragma once

#include <vector>

#include "kernels/kv_format.h"
#include "kernels/ops/linear.h"

namespace tandem::kernels::reference {

using Vector = std::vector<double>;

// The reference keeps matrices as checkpoints do.
inline HostMatrix AsHost(const Matrix& m) { return {m.format, m.rows, m.cols, m.data, m.scales}; }

Vector MatVec(const Matrix& matrix, const Vector& x);
Vector ApplyMlp(const Mlp& mlp, const Vector& x);

// softmax(scale · query · keys) · values, over the first `count` of them.
Vector Attention(const Vector& query, const std::vector<Vector>& keys,
                 const std::vector<Vector>& values, int count, double scale);

// What one token has stored.
Vector ReadKey(const KvLayer& kv, int page, int token, int head);
Vector ReadValue(const KvLayer& kv, int page, int token, int head);
Vector ReadMlaRow(const KvLayer& kv, int page, int token);

}  // namespace tandem::kernels::reference
