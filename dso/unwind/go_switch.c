#include "dso/unwind/go_switch.h"

/* The frame of runtime.newstack is no larger. */
#define LARGEST_FRAME KIB

static bool callee_of(const struct frame_site *caller, struct frame_site *callee)
{
	*callee = *caller;
	callee->exact = true;
	return caller->code.table &&
	       unwind_table_callee(caller->code.table, caller->offset, &callee->offset);
}

/* An interrupted function that is still on its caller's stack has the call to it in its frame. */
static bool has_yet_to_switch(struct unwinder *walker)
{
	const struct frame_site *site = &walker->site;
	struct unwind_state state = walker->state;
	struct frame_site caller = *site, callee;

	return site->exact && rule_apply(site->rule, &state) == OUTCOME_DONE &&
	       walker_find_site(walker, state.registers.value[walker->arch->pc], false, &caller) &&
	       callee_of(&caller, &callee) && callee.code.table == site->code.table &&
	       site->offset - callee.offset < LARGEST_FRAME;
}

enum go_role go_role_now(const struct unwinder *walker)
{
	const struct arch *arch = walker->arch;
	const struct rule *rule = walker->site.rule;
	uint64_t sp = vec_last(walker->frames)->sp;

	if (rule->go_role == GO_KEEPS_RECORD && walker->site.exact && sp &&
	    sp + rule->cfa.offset != walker_register(walker, arch->fp) + UINT64_C(2) * arch->word)
		return GO_FRAMELESS;
	return rule->go_role;
}

const struct rule *go_switch_rule(struct unwinder *walker, union rule_draft *draft)
{
	const struct rule *own = walker->site.rule;

	if (has_yet_to_switch(walker)) {
		memcpy(draft, own, rule_size(own));
		draft->rule.go_role = GO_KEEPS_RECORD;
		return &draft->rule;
	}
	/* Since Go 1.22 the runtime clears it. */
	if (go_switch_is_final(walker) ||
	    (own->go_role == GO_GROWS_STACK && !walker_register(walker, walker->arch->fp)))
		return NULL;
	rule_from_frame_pointer(&draft->rule, walker->arch);
	draft->rule.go_role = own->go_role;
	return &draft->rule;
}

/*
 * runtime.newstack has in its frame the stack pointer and the return address of the call that
 * needs more stack. They are known by their leading to the frame pointer.
 */
static bool find_growing_call(struct unwinder *walker, uint64_t fp, struct frame_site *call)
{
	const struct walked_frames *frames = walker->frames;
	uint64_t word = walker->arch->word, end = vec_last(frames)->sp, sp, pc;

	for (uint64_t at = end - LARGEST_FRAME; end && frames->len > 1 && at < end; at += word)
		if (at >= frames->at[frames->len - 2].sp &&
		    unwind_state_read(&walker->state, at, &sp) && fp - sp < MIB &&
		    unwind_state_read(&walker->state, at + word, &pc) &&
		    walker_find_site(walker, pc, false, call) && site_follows_call(call) &&
		    call->rule->go_role && sp + call->rule->cfa.offset == fp + 2 * word)
			return true;
	return false;
}

/* Of the function that has the frame record: the current site called it, or it made the closure. */
static bool find_owner(const struct unwinder *walker, const struct frame_site *from,
		       struct frame_site *owner)
{
	const struct walked_frames *frames = walker->frames;
	const struct walked_frame *closure = frames->len > 1 ? &frames->at[frames->len - 2] : NULL;

	if (walker->site.rule->kind != RULE_ROOT && callee_of(&walker->site, owner))
		return true;
	*owner = *from;
	owner->exact = true;
	return from->rule->go_role == GO_SKIPS_CALLER && closure &&
	       closure->owner == from->code.owner &&
	       unwind_table_closure_parent(from->code.table, closure->offset - !closure->exact,
					   &owner->offset);
}

/* A function that cannot be told gets a frame with no name, lest its caller seem to call on. */
static bool add(struct unwinder *walker, bool is_known, const struct frame_site *site)
{
	struct frame_site unknown = { .exact = true, .rule = walker->site.rule };

	return walker_add_frame(walker, is_known ? site : &unknown, 0);
}

bool go_switch_add_skipped(struct unwinder *walker, const struct frame_site *from, uint64_t fp)
{
	struct frame_site owner = *from, growing;
	bool is_known;

	if (from->rule->go_role != GO_GROWS_STACK)
		return add(walker, find_owner(walker, from, &owner), &owner);
	is_known = find_growing_call(walker, fp, &owner);
	return add(walker, is_known && callee_of(&owner, &growing), &growing) &&
	       add(walker, is_known || callee_of(&walker->site, &owner), &owner);
}

bool go_switch_pass_low_record(const struct unwinder *walker, uint64_t *record)
{
	const struct walked_frames *frames = walker->frames;
	uint64_t word = walker->arch->word, below = frames->at[0].sp - *record;
	size_t caller = below == word ? 2 : 1; /* of the function that made it */

	if (!walker->site.rule->go_role || (below != word && below != 2 * word) ||
	    caller >= frames->len)
		return false;
	*record = frames->at[caller].sp - 2 * word;
	return true;
}
