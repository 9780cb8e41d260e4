/* An architecture as JSON, as version 2 of the job has it (docs/spec/jobs.md). */
#pragma once

#include "engine/job/value_encoding.h"

extern const codec arch_codec, block_codec, rope_version1_codec;
