/* Evaluates the DWARF expressions of call frame information, which libdw only decodes. */
#pragma once

#include <elfutils/libdw.h>

#include "dso/unwind/state.h"

enum outcome {
	OUTCOME_DONE,
	OUTCOME_OFF_STACK, /* it needs memory that is not in the copy of the stack */
	OUTCOME_INVALID,
};

struct cfi_expression {
	const Dwarf_Op *ops;
	size_t count;
};

enum outcome expression_evaluate(struct cfi_expression expression, const struct unwind_state *state,
				 uint64_t cfa, uint64_t *result);
