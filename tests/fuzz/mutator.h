/* Mutations that keep JSON well formed. jansson reports no coverage, so changing bytes alone would
 * seldom get past it. libFuzzer finds the mutator by its name. */
#pragma once

/* A JSON list of the words that the target's parsers look for, to use as keys and as values. */
void mutator_read_words(const char *path);
