/* The commands of cli/catalog.c, which the front door keeps from coreutils' tr. */
#pragma once

#define COMMAND_WORDS                                                                              \
	"record", "report", "script", "info", "diff", "archive", "export", "list", "cache",        \
		"annotate", "check", "extract", "import", "merge", "top", "help", "version"
