check_tests += ['pipeline/run/pipeline']
threaded_tests += ['pipeline/run/pipeline']
check_extras += {'pipeline/run/pipeline': declare_dependency(sources: files('ascii_model.c'))}

executable('forge', 'forge.c', dependencies: core_dep)
