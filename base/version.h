/* Which build this is. */
#pragma once

extern const char product_version[];
extern const char product_commit[]; /* "unknown" outside a git checkout */
