/* Runs a parsed template. */
#pragma once

#include "text/jinja/syntax.h"

/* The text that `statements` print, given these variables. It lasts as long as the state, the
 * tree and the variables do. */
span jinja_render(jinja_state *s, const jinja_node *statements, const dict *variables);
