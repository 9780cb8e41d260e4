/* A model folder for tests in C: one layer, random weights, and a token for each printable ASCII
 * character but the space. Token 0 ends an answer. */
#pragma once

/* Writes it in the test's scratch folder, and returns its path. */
const char *ascii_model_write(void);
