executable('driver', 'driver.c', meson.project_source_root() / 'app/eval/similarity.c',
           dependencies: core_dep)
