sources += files(
  'builder.c', 'compile.c', 'dfa.c', 'gbnf.c', 'parts.c', 'regex_dfa.c', 'regex_parse.c',
  'readings.c', 'relax.c', 'scanner.c',
  'schema/cases.c', 'schema/document.c', 'schema/emit.c', 'schema/emit_array.c',
  'schema/emit_braces.c', 'schema/emit_object.c', 'schema/emit_parameters.c',
  'schema/emit_shape.c', 'schema/emitter.c', 'schema/faults.c', 'schema/intersect.c',
  'schema/keywords.c', 'schema/language.c', 'schema/meaning.c', 'schema/numbers.c',
  'schema/shape.c', 'schema/strings.c', 'schema/terms.c', 'schema/waivers.c',
)
