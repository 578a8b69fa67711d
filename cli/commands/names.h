/*
 * Every command, in the order of help. The catalog finds NAME_command by this list, and the front
 * door keeps these words from coreutils' tr.
 */
#pragma once

/* clang-format off */
#define EACH_COMMAND(X) \
	X(record) X(report) X(annotate) X(script) X(info) X(diff) X(top) X(export) X(import) \
	X(archive) X(merge) X(extract) X(check) X(list) X(cache) X(help) X(version)
/* clang-format on */
