simd_sources = files(
  'adapt.c',
  'attention.c',
  'codes_packing.c',
  'codes_product.c',
  'codes_row.c',
  'codes_scales.c',
  'cpu.c',
  'delta_net.c',
  'experts.c',
  'fma_product.c',
  'logits.c',
  'matmul.c',
  'peaks.c',
  'rows.c',
  'tensor_product.c',
  'tensor_terms.c',
  'tensor_widening.c',
)

# Under generic tuning, gcc rebuilds vector constants from integer registers inside hot loops.
avx2_args = ['-mavx2', '-mfma', '-mf16c', '-mprfchw', '-mtune=znver2']
simd_sets = {
  'x86_64': {
    'avx2': avx2_args,
    'avx512': avx2_args + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl',
                           # Instrumenting its large tiles takes minutes; AVX2 has the same source.
                           '-fno-sanitize=all'],
  },
  'aarch64': {'neon': []},
}
foreach name, flags : simd_sets.get(host_machine.cpu_family(), {})
  parts += static_library(name, simd_sources, include_directories: root, dependencies: libraries,
                          c_args: source_warnings + flags + ['-DSIMD_' + name.to_upper()])
endforeach
