project('verbatim', 'c', version: '0.1.0', license: 'Apache-2.0', meson_version: '>=0.61',
        default_options: ['c_std=c11', 'warning_level=2', 'optimization=2', 'debug=false'])

cc = meson.get_compiler('c')

# Bits must not depend on the compiler: every fused multiply-add is written out.
add_project_arguments('-D_GNU_SOURCE', '-ffp-contract=off', '-fno-math-errno', language: 'c')
source_warnings = ['-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla']
if get_option('strict')
  source_warnings += '-Werror'
endif

libraries = [dependency('threads'), cc.find_library('m')]
app_libraries = []
missing = []
# Each one's least version, its package on Debian and Ubuntu, and whether only the program needs it.
foreach name, need : {
  'jansson': ['2.14', 'libjansson-dev', false],
  'libcrypto': ['3.0', 'libssl-dev', false],
  'libcurl': ['7.68', 'libcurl4-openssl-dev', false],
  'libevent': ['2.1.8', 'libevent-dev', true],
  'libevent_openssl': ['2.1.8', 'libevent-dev', true],
  'libsodium': ['1.0.18', 'libsodium-dev', false],
  'libssl': ['3.0', 'libssl-dev', true],
  'libutf8proc': ['2.3', 'libutf8proc-dev', false],
  'libxxhash': ['0.8', 'libxxhash-dev', false],
  'libzstd': ['1.4', 'libzstd-dev', false],
  'p11-kit-1': ['0.23.14', 'libp11-kit-dev', false],
  'sqlite3': ['3.31', 'libsqlite3-dev', false],
  'yaml-0.1': ['0.2.2', 'libyaml-dev', true],
}
  found = dependency(name, version: '>=' + need[0], include_type: 'system', required: false)
  if not found.found()
    missing += [[name + ' >=' + need[0], need[1]]]
  elif need[2]
    app_libraries += found
  else
    libraries += found
  endif
endforeach
if missing.length() > 0
  names = []
  packages = []
  foreach each : missing
    names += each[0]
    packages += each[1] in packages ? [] : [each[1]]
  endforeach
  error('pkg-config finds no ' + ', '.join(names) + '. Install the development files and try again;',
        'on Debian or Ubuntu: sudo apt-get install pkg-config ' + ' '.join(packages))
endif

# Each folder adds its files to `sources`, or a library with flags of its own to `parts`.
root = include_directories('.')
sources = []
parts = []
core_args = []
subdir('base')
subdir('kernels_invariant')
subdir('kernels_fast')
subdir('engine')
subdir('audit')
subdir('text')
subdir('request')
subdir('service')
subdir('replay')
subdir('library/flags')

core = static_library('core', sources, c_args: source_warnings + core_args, link_whole: parts,
                      dependencies: libraries)
core_dep = declare_dependency(link_with: core, include_directories: root, dependencies: libraries)

subdir('library')
subdir('app')
program = executable('verbatim', app_sources, c_args: source_warnings,
                     dependencies: [core_dep, app_libraries], install: true)
subdir('app/man')
install_data('LICENSE', 'base/unicode/tables/LICENSE.unicode',
             install_dir: get_option('datadir') / 'doc/verbatim')
if get_option('python')
  subdir('library/python')
endif
meson.add_dist_script('tools/stamp-commit')

if get_option('tests')
  subdir('tests')
endif
