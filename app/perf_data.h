/* Lets the reader open perf.data, by putting it through the recorder's importer first. */
#pragma once

#include "reader/trace/input.h"

/* For `convert` in struct read_options. */
input_converter perf_data_convert;
