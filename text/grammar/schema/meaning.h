/* What each keyword of JSON Schema means, in the algebra of shapes. */
#pragma once

#include "text/grammar/schema/shape.h"

/* The values that all the keywords of the object `schema` leave. */
shape schema_shape(algebra *a, const json_t *schema);
