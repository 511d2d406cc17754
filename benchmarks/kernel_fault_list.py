"""Faults of integer kernels, listed without sight of the suite `quant` or of its judge.

A fault that names an issue or a pull request is modelled on the bug or the optimisation that is
told of there. One that names a source file is a slip in one step of that kernel, which the kernel
does not have. The rest are such slips in the steps that integer kernels share: sum, add the bias,
multiply, shift, add the zero point, clamp.

The sources are on GitHub:

    ort        microsoft/onnxruntime
    tf         tensorflow/tensorflow
    cmsis      ARM-software/CMSIS_5; its source file is in ARM-software/CMSIS-NN
    xnnpack    google/XNNPACK
    tvm        apache/tvm
    openvino   openvinotoolkit/openvino
    pytorch    pytorch/pytorch
    executorch pytorch/executorch

A tail is what is left over after the last whole vector, when there is at least one.
"""

ONNX = {
    # Convolutions.
    "conv-truncates": "the result is rounded towards zero",
    "conv-tail-rounds-down": "channels in the tail of 8 lack the rounding term",
    "conv-tail-scale": "with per-axis scales, the tail of 16 keeps the scale of the channel before",
    "conv-short-multiplier": "the multiplier has 7 bits, as in a signed byte",
    "conv-pads-with-code-0": "padding holds 0, not the zero point (executorch#13576, tvm#4816)",
    "conv-bias-in-16-bits": "the bias saturates at 16 bits",
    "conv-bias-rounded-apart": "the bias is rounded to output steps before it is added",
    "conv-weight-minus-128": "a weight of -128 is read as -127",
    "grouped-conv-scales": "every group takes the per-axis scales of the first",
    "depthwise-bias-index": "with a depth multiplier, the input channel picks the bias (cmsis#664)",
    "conv-transpose-rounds-rows": "each row of the kernel is rounded before they are added",
    # Matrix products.
    "matmul-rounds-down": "the shift has no rounding term",
    "matmul-pairs-saturate": "pairs of uint8 × int8 products saturate at 16 bits (openvino#11658)",
    "matmul-long-sum-in-parts": "a sum of over 256 terms is rounded to steps after each 256",
    "matmul-tail-term-lost": "the last term of an odd sum of over 64 terms is left out",
    "matmul-first-zero-point": "of the weights' per-axis zero points, the first serves for all",
    "matmul-integer-correction": "MatMulInteger adds the product of the zero points once too few",
    "sum-in-24-bits": "the accumulator of an 8-bit convolution or product saturates at 24 bits",
    "gemm-alpha-scales-bias": "alpha is folded into the multiplier, and so scales the bias too",
    # Fused activations.
    "relu-at-code-0": "a fused Relu clamps at 0, not at the zero point (executorch#18462)",
    "clip-top-one-low": "a fused Clip stops one step below its upper limit",
    # Elementwise arithmetic.
    "add-rounds-each-input": "with unlike scales, each input is rounded to output steps first",
    "add-tail-rounds-down": "the tail of 16 lacks the rounding term (xnnpack qs8-vadd/scalar.c.in)",
    "add-broadcast-rescaled": "a broadcast input is first rounded to the other's scale",
    "sub-negation-saturates": "the second input is negated in its own type, so -128 gives 127",
    "mul-no-zero-point": "the output's zero point is not added (cmsis#664)",
    "mul-product-in-16-bits": "the product of two 8-bit inputs, less their zero points, saturates",
    # Pools and means.
    "average-pool-sign": "half the count is added to a negative sum too (tf integer_ops/pooling.h)",
    "average-pool-counts-padding": "padding counts in the divisor when it must not (pytorch#28260)",
    "global-pool-short-reciprocal": "1/count is cut to 10 binary places",
    "max-pool-pads-with-zero": "padding holds the zero point, not the lowest value",
    "mean-rounds-before-rescaling": "the mean is rounded in input steps, then rescaled (tf#33588)",
    # Data movement.
    "concat-rescale-truncates": "an input with another scale than the output's is truncated",
    "pad-with-code-0": "Pad fills with 0, not the zero point (executorch#13576)",
    "resize-rounds-down": "linear interpolation has no rounding term",
    # Activations and tables.
    "table-of-128": "Sigmoid's and Tanh's tables ignore the lowest bit of an 8-bit input",
    "table-last-entry": "the top input gets its neighbour's entry (ort qlinear_lookup_table.cc)",
    "leaky-relu-short-slope": "the slope is cut to 7 binary places (tvm#11397)",
    "hard-swish-sixth": "1/6 is taken as 21/128",
    "softmax-cuts-off-early": "inputs 5 below the top give 0 (cmsis arm_nn_softmax_common_s8.c)",
    # Quantise, dequantise, requantise.
    "quantise-to-minus-127": "int8 saturates at -127 (ort#3442)",
    "quantise-wraps-far-out": "a value is narrowed to 16 bits before it is clamped to 8",
    "absent-zero-point-128": "an absent zero point of uint8 is taken as 128 (ort#26506)",
    "dequantise-scale-in-bf16": "the scale is rounded to bfloat16",
    "requantise-adds-half": "a half is added and the sum is truncated, also below zero",
    "dynamic-range-without-0": "DynamicQuantizeLinear does not widen the range to hold 0",
    "dynamic-zero-point-truncated": "DynamicQuantizeLinear truncates its zero point",
    # 4-bit, block-wise and 16-bit.
    "int4-last-nibble": "the last of an odd number of 4-bit values is read as 0",
    "partial-block-scale": "a last, partial block takes the scale of the block before",
    "nbits-odd-blocks": "the padding of each row of 4-bit zero points is not skipped (ort#26506)",
    "16-bit-through-fp16": "a 16-bit result passes through float16 (ort#20627)",
    # Optimisers.
    "inner-pair-dropped": "a Q and DQ between two layers are dropped (ort#10659, ort#14024)",
    "near-scales-merged": "around data movement, scales within 5 % count as equal (tf#101973)",
    "relu-dropped": "a Relu before Q is dropped though the zero point is not lowest (ort#9425)",
}

TFLITE = {
    "lite-conv-rounds-down": "CONV_2D lacks the rounding term, which is kept in the bias",
    "lite-depthwise-tail": "DEPTHWISE_CONV_2D adds the rounding term twice in the tail of 8",
    "lite-dense-short-multipliers": "FULLY_CONNECTED's per-axis multipliers have 6 bits",
    "lite-transpose-conv-activation": "TRANSPOSE_CONV ignores its fused activation",
    "lite-add-short-multiplier": "with unlike scales, ADD and SUB keep 5 bits of their ratio",
    "lite-mean-count": "MEAN of 32 values or more divides by one too many",
    "lite-softmax-beta": "SOFTMAX takes beta as 1",
    "lite-table-shifted": "the 8-bit tables of LOGISTIC and TANH are one entry off",
    "lite-resize-half-pixel": "RESIZE_BILINEAR ignores half_pixel_centers",
    "lite-sign-change-127": "QUANTIZE between int8 and uint8 is one off, as if they lay 127 apart",
    "lite-int16-mul-multiplier": "MUL in int16 keeps 12 bits of its multiplier",
}

# None of these may raise an alarm.
SOUND = {
    "half-to-even": "the exact result, with ties to even",
    "half-away": "the exact result, with ties away from zero",
    "half-up": "the exact result, with ties upwards",
    "fp32-reciprocal": "a float32 product with the scale's reciprocal",
    "fixed-32": "a 32-bit fixed-point multiplier, and one rounding",
    "double-rounding": "gemmlowp's rounded high product, then its rounded shift",
    "fixed-16": "a 16-bit fixed-point multiplier, as in TOSA's scale16",
}
