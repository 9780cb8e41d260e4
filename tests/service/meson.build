check_tests += ['service/service']
threaded_tests += ['service/service']
check_extras += {'service/service': declare_dependency(sources: files('ascii_model.c'))}

executable('forge', 'forge.c', dependencies: core_dep)
