/* What `tr annotate` and the browser of `tr report --tui` have in common. */
#pragma once

#include "cli/common/options.h"

/* For a struct annotator_options. */
extern const struct option annotator_options[];
