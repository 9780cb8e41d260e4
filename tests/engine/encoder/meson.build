check_tests += ['engine/encoder/rows']
executable('driver', 'driver.c', meson.project_source_root() / 'app/eval/similarity.c',
           dependencies: core_dep)
