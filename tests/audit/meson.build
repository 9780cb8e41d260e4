audit_fixture = declare_dependency(
  link_with: static_library('audit_fixture', 'fixture.c', 'faulty_disk.c',
                            dependencies: support_dep))

check_tests += ['audit/archive_place', 'audit/formats']
foreach name : ['audit/writer', 'audit/select', 'audit/retention', 'audit/store_tampering',
                'audit/bundle', 'audit/crash', 'audit/postings', 'audit/index', 'audit/scale',
                'audit/search', 'audit/content', 'audit/deltas']
  check_tests += name
  check_extras += {name: audit_fixture}
endforeach
full_tests += 'audit/scale'
threaded_tests += ['audit/writer']

executable('audit_bench', 'audit_bench.c', dependencies: core_dep, build_by_default: false)
