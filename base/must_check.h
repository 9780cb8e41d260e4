#pragma once

/* Marks a function that verifies something. To ignore its result is a warning. */
#define MUST_CHECK __attribute__((warn_unused_result))
