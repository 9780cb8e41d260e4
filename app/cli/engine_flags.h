#pragma once

#include "pipeline/options/engine_flags.h"
