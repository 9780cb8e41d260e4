executable('mask_bench', 'mask_bench.c', dependencies: core_dep, build_by_default: false)
