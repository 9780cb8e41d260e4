# The module is plain Python over the library, so one wheel suits every version of Python.
python = import('python').find_installation(pure: true)
python.install_sources(
  'verbatim_engine/__init__.py',
  'verbatim_engine/_checks.py',
  'verbatim_engine/_files.py',
  'verbatim_engine/_library.py',
  'verbatim_engine/_model.py',
  'verbatim_engine/_results.py',
  'verbatim_engine/py.typed',
  subdir: 'verbatim_engine',
)
python.install_sources(
  'verbatim_engine/testing/__init__.py',
  'verbatim_engine/testing/goldens.py',
  'verbatim_engine/testing/plugin.py',
  'verbatim_engine/testing/relay.py',
  'verbatim_engine/testing/server.py',
  'verbatim_engine/testing/tether.py',
  subdir: 'verbatim_engine/testing',
)
