/* `tr report --tui`: browses a profile on the whole terminal. */
#pragma once

#include "cli/common/reading.h"
#include "reader/views/annotate/annotation.h"
#include "reader/views/report/report.h"

/* Loads the traces that the arguments name, and gives the exit status when the user is done. */
int browser_run(struct reading *reading, const struct arguments *arguments,
		const struct report_options *options, const struct annotator_options *annotator);
