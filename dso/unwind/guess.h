/* Rules for frames that no table describes, each checked against the call that it leads to. */
#pragma once

#include "dso/unwind/walker.h"

/* For the current frame, which has no rule or one from its code. NULL if none is borne out. */
const struct rule *guess_rule(struct unwinder *walker, union rule_draft *draft);
/* For the current frame, whose CFI has led nowhere. NULL if its code gives no other. */
const struct rule *guess_again(struct unwinder *walker);
/* Works out the registers that the rule needs and the state lacks. False if it cannot. */
bool guess_registers(struct unwinder *walker, const struct rule *rule);
/* Whether the function at a return address has set its frame pointer. */
bool guess_has_frame_record(const struct unwinder *walker, uint64_t address);
