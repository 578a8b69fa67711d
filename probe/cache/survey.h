/* The places where a system keeps its programs and libraries. */
#pragma once

#include "probe/cache/index.h"

/* Wants each file in PATH and the library directories, and each that the index has already. */
bool survey_system(struct sdt_index *index, struct error *err);
