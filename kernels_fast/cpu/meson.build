fast_simd_sources = files('attention.c', 'matmul.c', 'split_product.c', 'table.c')

foreach name, flags : simd_sets.get(host_machine.cpu_family(), {})
  parts += static_library('fast_' + name, fast_simd_sources,
                          include_directories: root, dependencies: libraries,
                          c_args: source_warnings + flags + ['-DSIMD_' + name.to_upper()])
endforeach
