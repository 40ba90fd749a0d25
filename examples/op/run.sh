#!/bin/sh
# `kernscope op` in three ways, on whatever device this machine has.
set -eu
cd "$(dirname "$0")"
out=$(mktemp -d)

# One function on random tensors.
kernscope op --api "from torch import add" \
  --input [10,10] input float32 --input [10,10] other float16 -o "$out"

# A saved tensor, a keyword argument that is a tensor, and defaults from a file.
python -c "import sys, torch; torch.save(torch.randn(64, 256), sys.argv[1])" "$out/x.pth"
kernscope op --api "from torch.nn.functional import layer_norm" --config defaults.yaml \
  --input-mode file --input "$out/x.pth" input -o "$out" --output-file "$out/layer_norm.json" \
  --other-optional-params '{"normalized_shape": [256],
    "weight": {"is_tensor": true, "shape": [256], "dtype": "float32"}}' >/dev/null
echo "Wrote $out/layer_norm.json"

# Two functions, checked and ranked at each of two shapes.
kernscope op --api "from norms import stepwise" --api "from norms import by_norm" \
  --input [64,1024] [1024,1024] x float32 --input [1024] weight float32 -o "$out"
