/*
 * Makes probes to save from "[[GROUP:]NAME=]FUNCTION[+OFFSET|%return] [ARG=OPERAND[:TYPE]]...".
 * All that can be checked without putting the probe in place is checked here.
 */
#pragma once

#include "probe/cache/saved.h"

/* FUNCTION may be a glob, or a C++ name. */
bool uprobes_define(const char *path, const struct strings *specs, struct saved_probes *out,
		    struct error *err);
/* `module` is NULL for the kernel itself. */
bool kprobes_define(const char *module, const struct strings *specs, struct saved_probes *out,
		    const struct listener *listener, struct error *err);
