/* The README.txt of every bundle. */
#pragma once

extern const char bundle_readme[];
