# The core's objects are position-independent already, so the library and the program share them.
# It stays loaded after dlclose, since OpenSSL and CUDA leave handlers for the process's exit.
exports = meson.current_source_dir() / 'exports.map'
library = shared_library(
  'verbatim',
  files('call.c', 'checks.c', 'model.c', 'request.c'),
  c_args: source_warnings,
  dependencies: core_dep,
  link_args: ['-Wl,--version-script=' + exports, '-Wl,-z,nodelete'],
  link_depends: exports,
  soversion: '1',
  install: true,
)
install_headers('verbatim.h')
import('pkgconfig').generate(library, description: 'Reproducible, signed language model inference')
